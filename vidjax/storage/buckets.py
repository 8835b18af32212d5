"""Paths in a bucket, with the part of `pathlib.Path`'s interface that an object store can honour."""

import dataclasses
import pathlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from vidjax.errors import StorageError
from vidjax.storage.requests import store_for


class Status(NamedTuple):
    """`version` changes whenever a file's bytes do."""

    is_folder: bool
    size: int
    version: str


@dataclasses.dataclass(frozen=True, order=True)
class BucketPath:
    """`key` starts with the bucket's name. A folder exists while some file lies below it.

    It is not `os.PathLike`, so that handing one to a library for local files fails loudly.
    """

    protocol: str
    key: str

    def __str__(self) -> str:
        return f"{self.protocol}://{self.key}"

    def __truediv__(self, name: str) -> "BucketPath":
        return BucketPath(self.protocol, f"{self.key}/{name}")

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def stem(self) -> str:
        return pathlib.PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return pathlib.PurePosixPath(self.name).suffix

    @property
    def parent(self) -> "BucketPath":
        """A bucket is its own parent, as a disk's root is."""
        return BucketPath(self.protocol, self.key.rpartition("/")[0] or self.key)

    def with_name(self, name: str) -> "BucketPath":
        return self.parent / name

    def status(self) -> Status:
        return _status(self._request("info", self.key))

    def exists(self) -> bool:
        return self._status_if_present() is not None

    def is_dir(self) -> bool:
        status = self._status_if_present()
        return status is not None and status.is_folder

    def is_file(self) -> bool:
        status = self._status_if_present()
        return status is not None and not status.is_folder

    def children(self) -> dict[str, Status]:
        """By name, in one request for each thousand."""
        return self._by_relative_name(self._request("ls", self.key, detail=True))

    def iterdir(self) -> Iterator["BucketPath"]:
        return (self / name for name in self.children())

    def files_below(self) -> dict[str, Status]:
        """By relative path, at any depth, in one request for each thousand."""
        found = self._by_relative_name(self._request("find", self.key, detail=True).values())
        return {name: status for name, status in found.items() if not status.is_folder}

    def read_bytes(self) -> bytes:
        return self._request("cat_file", self.key)

    def read_range(self, start: int, length: int) -> bytes:
        """Up to `length` bytes; fewer at the end of the file."""
        if length <= 0:
            return b""
        try:
            return self._request("cat_file", self.key, start=start, end=start + length)
        except StorageError as error:
            # A store refuses a range that starts past the end.
            if "range" in str(error.__cause__).lower() and start >= self.status().size:
                return b""
            raise

    def write_bytes(self, data: bytes) -> None:
        """An object appears whole or not at all."""
        self._request("pipe_file", self.key, data)

    def upload(self, source: pathlib.Path) -> None:
        self._request("put_file", str(source), self.key)

    def download(self, target: pathlib.Path) -> None:
        self._request("get_file", self.key, str(target))

    def copy_to(self, target: "BucketPath") -> None:
        self._request("cp_file", self.key, target.key)

    def mkdir(self, *, parents: bool = False, exist_ok: bool = False) -> None:
        """A bucket has no folders to make."""

    def unlink(self, *, missing_ok: bool = False) -> None:
        try:
            self._request("rm_file", self.key)
        except FileNotFoundError:
            if not missing_ok:
                raise

    def _status_if_present(self) -> Status | None:
        try:
            return self.status()
        except FileNotFoundError:
            return None

    def _by_relative_name(self, entries: Any) -> dict[str, Status]:
        prefix = f"{self.key}/"
        found = {}
        for entry in entries:
            name = entry["name"].removeprefix(prefix).rstrip("/")
            # Consoles mark a folder with an empty object of the folder's own name.
            if entry["name"].startswith(prefix) and name:
                found[name] = _status(entry)
        return found

    def _request(self, method: str, *arguments: Any, **options: Any) -> Any:
        return store_for(self.protocol).request(str(self), method, *arguments, **options)


def _status(entry: dict[str, Any]) -> Status:
    is_folder = entry["type"] != "file" or entry["name"].endswith("/")
    version = entry.get("ETag") or entry.get("generation") or entry.get("etag") or ""
    return Status(is_folder, entry.get("size") or 0, str(version))
