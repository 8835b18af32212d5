"""A private cache folder that any number of processes fill, up to a shared budget. It is safe to delete.

The cache is divided into groups, one for each kind of job. A group never evicts its own files: a job that
reads more than fits would replace each file before its next use. It evicts whole groups that lie idle.
"""

import contextlib
import dataclasses
import os
import pathlib
import shutil
import time
from collections.abc import Collection, Iterator

IDLE_SECONDS = 600
_LEDGER = "bytes"  # In each group: its size, with what writers have reserved.
_LOCK_SECONDS = 30


@contextlib.contextmanager
def locked(path: pathlib.Path) -> Iterator[None]:
    """Waits for other threads and processes, or raises `TimeoutError`. A killed holder frees the lock."""
    import filelock

    with filelock.FileLock(path, timeout=_LOCK_SECONDS, poll_interval=0.01):
        yield


@dataclasses.dataclass(frozen=True)
class CacheGroup:
    """A subfolder of the cache. `budget` is in bytes, for all groups together. Methods raise `OSError`."""

    folder: pathlib.Path
    budget: int

    def create(self) -> None:
        """Only the user may enter the cache, whoever may read the folders around it."""
        self._root.mkdir(parents=True, exist_ok=True)
        self._root.chmod(0o700)  # Also if a writer has made it again, after a deletion.
        self.folder.mkdir(mode=0o700, exist_ok=True)

    def mark_used(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self.folder)

    def limit(self) -> int:
        """The budget, or half of the space that the disk would have without the cache if that is less."""
        return min(self.budget, (shutil.disk_usage(self._root).free + self._total()) // 2)

    def tidy(self, subfolders: Collection[str]) -> None:
        """Removes all but these subfolders, what killed writers left, and what exceeds the budget."""
        self.create()
        with locked(self._root / "lock"):
            self.mark_used()
            sizes = {}
            for path in self.folder.iterdir():
                if path.name in subfolders:
                    sizes[path] = _size_without_leftovers(path)
                elif path.is_dir():
                    shutil.rmtree(path, ignore_errors=True)
            self._record(sum(sizes.values()))
            self._evict_for(0)
            excess = self._total() - self.limit()
            while excess > 0 and sizes:
                path, size = sizes.popitem()
                shutil.rmtree(path, ignore_errors=True)
                excess -= size
            self._record(sum(sizes.values()))

    def may_fit(self, num_bytes: int) -> bool:
        """Whether `reserve` is likely to succeed. It takes no lock."""
        self.create()
        evictable = sum(map(_recorded_size, self._idle_groups()))
        return self._total() - evictable + num_bytes <= self.limit()

    def reserve(self, num_bytes: int) -> bool:
        """Counts bytes that are about to be written, if they fit."""
        with locked(self._root / "lock"):
            if not (self.may_fit(num_bytes) and self._evict_for(num_bytes)):
                return False
            self._record(_recorded_size(self.folder) + num_bytes)
        return True

    def release(self, num_bytes: int) -> None:
        with locked(self._root / "lock"):
            self._record(max(0, _recorded_size(self.folder) - num_bytes))

    @property
    def _root(self) -> pathlib.Path:
        return self.folder.parent

    def _groups(self) -> list[pathlib.Path]:
        return [path for path in self._root.iterdir() if path.is_dir()]

    def _idle_groups(self) -> list[pathlib.Path]:
        """The longest idle first."""
        idle = [path for path in self._groups() if path != self.folder and _is_idle(path)]
        return sorted(idle, key=lambda path: path.stat().st_mtime)

    def _total(self) -> int:
        return sum(map(_recorded_size, self._groups()))

    def _evict_for(self, num_bytes: int) -> bool:
        idle = self._idle_groups()
        while self._total() + num_bytes > self.limit():
            if not idle:
                return False
            shutil.rmtree(idle.pop(0), ignore_errors=True)
        return True

    def _record(self, num_bytes: int) -> None:
        # In place and at a fixed length: renaming over a file makes some file systems flush it.
        descriptor = os.open(self.folder / _LEDGER, os.O_WRONLY | os.O_CREAT, 0o600)
        with os.fdopen(descriptor, "wb") as file:
            file.write(num_bytes.to_bytes(8))


def _recorded_size(group: pathlib.Path) -> int:
    try:
        return int.from_bytes((group / _LEDGER).read_bytes())
    except FileNotFoundError:
        return 0


def _is_idle(path: pathlib.Path) -> bool:
    return time.time() - path.stat().st_mtime > IDLE_SECONDS


def _size_without_leftovers(folder: pathlib.Path) -> int:
    """Hidden files are still being written, unless they lie idle."""
    total = 0
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):  # A writer has just renamed it.
            if path.name.startswith(".") and _is_idle(path):
                path.unlink()
            else:
                total += path.stat().st_size
    return total
