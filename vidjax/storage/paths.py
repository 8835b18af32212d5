"""Turns what users type into a local path or a bucket's, and reads either in the same way."""

import contextlib
import os
import pathlib
import posixpath
import re
import stat
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, cast

from vidjax.errors import UserError
from vidjax.storage.buckets import BucketPath, Status
from vidjax.storage.ranges import RangeReader
from vidjax.storage.requests import DRIVERS

type Path = pathlib.Path | BucketPath
type PathLike = str | os.PathLike[str] | BucketPath

_PROTOCOLS = {**{name: name for name in DRIVERS}, "s3a": "s3", "gcs": "gs", "abfs": "az"}
# One slash is what is left of a URL that has been through `pathlib`.
_BUCKET_URL = re.compile(rf"({'|'.join(_PROTOCOLS)})://?(.*)", re.IGNORECASE | re.DOTALL)
_ANY_URL = re.compile(r"([a-z][a-z0-9+]+)://", re.IGNORECASE)
_PARALLEL_REQUESTS = 16
_FEW_FILES = 4  # Asking about each of these is cheaper than listing a folder that may be large.


def is_url(path: PathLike) -> bool:
    return _BUCKET_URL.match(str(path)) is not None


def path_text(path: PathLike) -> str:
    """The path as it was given. An `etils.epath.Path` spells a bucket as a URL only through `str`."""
    return str(path) if isinstance(path, BucketPath) or is_url(path) else os.fspath(path)


def as_path(path: PathLike) -> Path:
    """Contacts nothing. An unknown kind of URL is refused, where `pathlib` would take it for a folder."""
    text = path_text(path)
    if url := _BUCKET_URL.match(text):
        key = posixpath.normpath(url[2]).strip("/")
        if key in ("", "."):
            raise UserError(f"{text} names no bucket.")
        return BucketPath(_PROTOCOLS[url[1].lower()], key)
    text = text.removeprefix("file://")
    if other := _ANY_URL.match(text):
        known = ", ".join(f"{protocol}://" for protocol in DRIVERS)
        raise UserError(f"{text}: {other[0]} URLs are not opened. Give a local path, or one of {known}.")
    return pathlib.Path(os.path.expanduser(text))  # noqa: PTH111 - `Path.expanduser` raises for "~draft.mp4".


def absolute(path: Path) -> Path:
    """Without `..`, and with links left as they are."""
    return path if isinstance(path, BucketPath) else pathlib.Path(os.path.abspath(path))  # noqa: PTH100


def status_of(path: PathLike) -> Status:
    """Raises `FileNotFoundError` if there is nothing at `path`."""
    if isinstance(path, BucketPath) or is_url(path):
        return cast(BucketPath, as_path(path)).status()
    return _local_status(path)


def _local_status(path: str | os.PathLike[str]) -> Status:
    found = os.stat(path)  # noqa: PTH116 - Making a path object takes as long, and datasets are large.
    return Status(stat.S_ISDIR(found.st_mode), found.st_size, f"{found.st_mtime_ns}:{found.st_ctime_ns}")


def statuses_of(paths: Sequence[str]) -> dict[str, Status]:
    """Of those that exist. In a bucket, each folder is listed once, with no request for each file."""
    found: dict[str, Status] = {}
    by_folder: dict[str, list[str]] = defaultdict(list)
    for path in dict.fromkeys(paths):
        if _BUCKET_URL.match(path):
            by_folder[path.rpartition("/")[0]].append(path)
            continue
        try:  # noqa: SIM105 - A context manager would take as long as the call.
            found[path] = _local_status(path)
        except OSError:
            pass
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        for statuses in pool.map(_statuses_in_one_folder, by_folder.values()):
            found |= statuses
    return found


def _statuses_in_one_folder(urls: list[str]) -> dict[str, Status]:
    if len(urls) <= _FEW_FILES:
        return _statuses_one_by_one(urls)
    try:
        children = cast(BucketPath, as_path(urls[0])).parent.children()
    except FileNotFoundError:
        return {}
    return {url: children[name] for url in urls if (name := url.rpartition("/")[2]) in children}


def _statuses_one_by_one(paths: list[str]) -> dict[str, Status]:
    found = {}
    for path in paths:
        with contextlib.suppress(OSError):
            found[path] = status_of(path)
    return found


def read_range(path: PathLike, start: int, length: int) -> bytes:
    """Up to `length` bytes; fewer at the end of the file."""
    file = as_path(path)
    if isinstance(file, BucketPath):
        return file.read_range(start, length)
    with file.open("rb") as stream:
        stream.seek(start)
        return stream.read(length)


def open_for_reading(path: PathLike, *, size: int | None = None, read_ahead: int = 2**19) -> IO[bytes]:
    """A seekable stream. In a bucket, a known `size` saves a request, and each fetches `read_ahead` bytes."""
    file = as_path(path)
    if isinstance(file, BucketPath):
        return cast(IO[bytes], RangeReader(file, file.status().size if size is None else size, read_ahead))
    return file.open("rb")
