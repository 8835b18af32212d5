"""Moves files between a bucket and this machine, for libraries that know only local paths."""

import hashlib
import pathlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from vidjax.errors import StorageError
from vidjax.storage.buckets import BucketPath
from vidjax.storage.paths import Path
from vidjax.storage.writing import cache_folder, staged

_PARALLEL_TRANSFERS = 8


def download_folder(source: BucketPath, target: pathlib.Path, names: Iterable[str] | None = None) -> None:
    """`names` are paths relative to `source`. Unset, they are all the files below it."""

    def download(name: str) -> None:
        if ".." in name.split("/") or name.startswith("/"):  # A key is any text.
            raise StorageError(f"{source / name} has a name that leads outside its folder.")
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).download(target / name)

    _for_each(download, source.files_below() if names is None else names)


def upload_folder(source: pathlib.Path, target: BucketPath) -> None:
    def upload(file: pathlib.Path) -> None:
        (target / file.relative_to(source).as_posix()).upload(file)

    _for_each(upload, [path for path in source.rglob("*") if path.is_file()])


def remove_folder(folder: BucketPath, *, keep_as: BucketPath | None = None) -> None:
    """With `keep_as`, its files move there."""

    def remove(name: str) -> None:
        if keep_as is not None:
            (folder / name).copy_to(keep_as / name)
        (folder / name).unlink(missing_ok=True)

    _for_each(remove, folder.files_below())


def local_copy(path: Path) -> pathlib.Path:
    """A local file as it is. One in a bucket is downloaded to the cache, once for each of its versions."""
    import filelock

    if not isinstance(path, BucketPath):
        return path
    key = hashlib.blake2b(f"{path}:{path.status()}".encode(), digest_size=8).hexdigest()
    copy = cache_folder() / "downloads" / key / path.name
    if not copy.exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(copy.parent / ".lock"):  # Many workers may want it at once.
            if not copy.exists():
                with staged(copy) as partial:
                    path.download(partial)
    return copy


def _for_each[Item](action: Callable[[Item], None], items: Iterable[Item]) -> None:
    with ThreadPoolExecutor(_PARALLEL_TRANSFERS) as pool:
        list(pool.map(action, items))
