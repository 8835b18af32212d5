"""Remembers what a pass over a whole file or folder found, in bounded memory."""

import os
import threading
from collections.abc import Callable, Hashable

import cachetools

from vidjax.data.media.files import MediaFile


class SharedCache[Value]:
    """An LRU cache for the threads of a process. Nothing is kept under the key None."""

    def __init__(self, *, num_bytes: Callable[[Value], int], max_bytes: int):
        self._values: cachetools.LRUCache[Hashable, Value] = cachetools.LRUCache(max_bytes, num_bytes)
        self._lock = threading.Lock()
        # A child forked while another thread held the lock would wait for ever.
        os.register_at_fork(
            before=self._lock.acquire, after_in_parent=self._lock.release, after_in_child=self._lock.release
        )

    def find(self, key: Hashable | None) -> Value | None:
        with self._lock:
            return self._values.get(key)

    def find_or_compute(self, key: Hashable | None, compute: Callable[[], Value]) -> Value:
        with self._lock:
            if key in self._values:
                return self._values[key]
        value = compute()  # Outside the lock, so that threads index files side by side.
        if key is not None and self._values.getsizeof(value) <= self._values.maxsize:
            with self._lock:
                self._values[key] = value
        return value

    def clear(self) -> None:
        with self._lock:
            self._values.clear()


class FileCache[Value](SharedCache[Value]):
    """Calls `compute` once for each version of a file."""

    def __init__(
        self, compute: Callable[[MediaFile], Value], *, num_bytes: Callable[[Value], int], max_bytes: int
    ):
        super().__init__(num_bytes=num_bytes, max_bytes=max_bytes)
        self._compute = compute

    def get(self, file: MediaFile) -> Value:
        return self.find_or_compute(file.identity, lambda: self._compute(file))
