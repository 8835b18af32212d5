"""Remembers what a pass over a whole file found, in bounded memory."""

import collections
import os
import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from vidjax.data.media.files import MediaFile

Value = TypeVar("Value")


class FileCache(Generic[Value]):
    """Calls `compute` once for each version of a file, and forgets the least recently used first."""

    def __init__(
        self, compute: Callable[[MediaFile], Value], *, num_bytes: Callable[[Value], int], max_bytes: int
    ):
        self._compute = compute
        self._num_bytes = num_bytes
        self._max_bytes = max_bytes
        self._values: collections.OrderedDict[Hashable, Value] = collections.OrderedDict()
        self._used_bytes = 0
        self._lock = threading.Lock()
        # A child forked while another thread held the lock would wait for ever.
        os.register_at_fork(
            before=self._lock.acquire, after_in_parent=self._lock.release, after_in_child=self._lock.release
        )

    def get(self, file: MediaFile) -> Value:
        if file.identity is None:
            return self._compute(file)
        with self._lock:
            if file.identity in self._values:
                self._values.move_to_end(file.identity)
                return self._values[file.identity]
        value = self._compute(file)  # Outside the lock, so that threads index files side by side.
        with self._lock:
            if file.identity not in self._values:
                self._values[file.identity] = value
                self._used_bytes += self._num_bytes(value)
            while self._used_bytes > self._max_bytes:
                self._used_bytes -= self._num_bytes(self._values.popitem(last=False)[1])
        return value

    def clear(self) -> None:
        with self._lock:
            self._values.clear()
            self._used_bytes = 0
