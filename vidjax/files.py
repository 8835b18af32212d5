"""Writing files safely, and where caches go."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from vidjax.errors import UserError

if TYPE_CHECKING:
    from etils import epath


def cache_folder() -> Path:
    """For what can be computed again: compiled programs and indexes of record files."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vidjax"


def write_whole(path: "epath.Path", content: str | bytes | bytearray) -> None:
    """After a crash, the file holds either all of `content` or what it held before."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(
            content.encode(errors="surrogateescape") if isinstance(content, str) else bytes(content)
        )
    except OSError:
        partial.unlink(missing_ok=True)
        raise
    partial.replace(path)


@contextlib.contextmanager
def exclusively(folder: "epath.Path", busy_message: str) -> Iterator[None]:
    """Makes `folder` and keeps other processes out. The system frees the lock when its process dies.

    If nothing is written, nothing is left behind. Buckets have no locks.
    """
    import filelock

    if "://" in str(folder):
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
