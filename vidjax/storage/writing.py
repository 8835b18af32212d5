"""Writing files so that they appear whole, locking folders, and where caches go."""

import contextlib
import os
import pathlib
import tempfile
import uuid
from collections.abc import Iterator

from vidjax.errors import UserError
from vidjax.storage.buckets import BucketPath
from vidjax.storage.paths import Path


def cache_folder() -> pathlib.Path:
    """For what can be computed or fetched again, such as compiled programs and indexes of record files."""
    return pathlib.Path(os.environ.get("XDG_CACHE_HOME") or pathlib.Path.home() / ".cache") / "vidjax"


@contextlib.contextmanager
def staged(path: Path) -> Iterator[pathlib.Path]:
    """A local file with the same suffix, which takes the place of `path` if the block succeeds."""
    if isinstance(path, BucketPath):
        with tempfile.TemporaryDirectory(prefix="vidjax-") as folder:
            local = pathlib.Path(folder, path.name)
            yield local
            path.upload(local)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, content: str | bytes | bytearray) -> None:
    """After a crash, the file holds either all of `content` or what it held before."""
    data = content.encode(errors="surrogateescape") if isinstance(content, str) else bytes(content)
    if isinstance(path, BucketPath):
        path.write_bytes(data)
        return
    with staged(path) as partial:
        partial.write_bytes(data)


@contextlib.contextmanager
def exclusively(folder: Path, busy_message: str) -> Iterator[None]:
    """Makes `folder` and keeps other processes out. The system frees the lock when its process dies.

    If nothing is written, nothing is left behind. Buckets have no locks.
    """
    import filelock

    if isinstance(folder, BucketPath):
        yield
        return
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UserError(busy_message) from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            if [path.name for path in folder.iterdir()] == [".lock"]:
                (folder / ".lock").unlink()
                for path in created:
                    path.rmdir()
        lock.release()
