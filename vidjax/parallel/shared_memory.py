"""Arrays that workers fill in place, so that no clip crosses a socket, in memory that is recycled.

For processes it is one file that has no name. So nothing is left of it after `kill -9`, and the size of
/dev/shm does not limit it. Its owner maps it, and workers inherit the descriptor and write to it.

A block is reused only when the last reference to its array, or to a view of that, is gone. That is the rule
of NumPy's own memory, and the one that JAX relies on: it holds an array for as long as a CPU buffer aliases
it, or a copy to a device is under way.
"""

import contextlib
import dataclasses
import math
import mmap
import os
import sys
import tempfile
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt


@dataclasses.dataclass(frozen=True)
class SharedRows:
    """Rows of an array in shared memory. A process that is sent them can `write`, but has no `values`."""

    values: np.ndarray = dataclasses.field(repr=False)
    descriptor: int | None
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "values"}

    def __len__(self) -> int:
        return self.shape[0]

    def part(self, start: int, stop: int) -> "SharedRows":
        values = self.values[start:stop]
        offset = self.offset + start * self._row_bytes
        return SharedRows(values, self.descriptor, offset, values.shape, self.dtype)

    def write(self, rows: Sequence[np.ndarray]) -> None:
        """Fills the first `len(rows)` rows."""
        if len(rows) > len(self):
            raise ValueError(f"There is room for {len(self)} rows, not for {len(rows)}.")
        for number, row in enumerate(rows):
            if row.shape != self.shape[1:] or not np.can_cast(row.dtype, self.dtype, "same_kind"):
                raise ValueError(
                    f"Expected an array of {self.dtype} {self.shape[1:]}, but got {row.dtype} {row.shape}."
                )
            if self.descriptor is None:
                self.values[number] = row
            else:
                offset = self.offset + number * self._row_bytes
                _write_at(self.descriptor, offset, np.ascontiguousarray(row, self.dtype))

    @property
    def _row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize


class _Block(NamedTuple):
    mapping: mmap.mmap
    offset_in_mapping: int
    offset_in_file: int


class SharedMemory:
    """Grows as needed, so asking for an array never waits for another to be given up.

    Without `across_processes` only threads share it, and there is no file.
    """

    def __init__(self, *, across_processes: bool):
        self.descriptor: int | None = None
        if across_processes:
            self.descriptor = _open_nameless_file()
            # Not at exit, when a thread may still be writing and the number could pass to another file.
            weakref.finalize(self, os.close, self.descriptor).atexit = False
        self._lock = threading.Lock()
        self._file_size = 0
        # Both by the size of a block.
        self._free: defaultdict[int, list[_Block]] = defaultdict(list)
        self._num_blocks: Counter[int] = Counter()

    def empty(self, shape: tuple[int, ...], dtype: npt.DTypeLike) -> SharedRows:
        """As with `np.empty`, the values are whatever was there before."""
        dtype = np.dtype(dtype)
        count = math.prod(shape)
        num_pages = max(1, math.ceil(count * dtype.itemsize / mmap.ALLOCATIONGRANULARITY))
        size = num_pages * mmap.ALLOCATIONGRANULARITY
        with self._lock:
            if not self._free[size]:
                self._grow(size)
            block = self._free[size].pop()
        # Every view, however it was derived, has this array as its base.
        base = np.frombuffer(block.mapping, dtype, count, block.offset_in_mapping)
        weakref.finalize(base, self._give_back, size, block).atexit = False
        return SharedRows(base.reshape(shape), self.descriptor, block.offset_in_file, shape, dtype)

    def release_unused(self) -> None:
        """Returns the pages of free blocks to the system, on Linux. Elsewhere they wait to be reused."""
        if sys.platform == "linux":
            advice = mmap.MADV_DONTNEED if self.descriptor is None else mmap.MADV_REMOVE
            with self._lock, contextlib.suppress(OSError):  # A sandbox may lack the call.
                for size, blocks in self._free.items():
                    for block in list(blocks):
                        block.mapping.madvise(advice, block.offset_in_mapping, size)

    def _give_back(self, size: int, block: _Block) -> None:
        """Takes no lock: the garbage collector may call it in a thread that holds one."""
        self._free[size].append(block)

    def _grow(self, size: int) -> None:
        """Doubles the blocks, since each mapping costs a descriptor, and an unused block costs nothing."""
        count = max(1, self._num_blocks[size])
        start = self._file_size
        mapping = self._map(start, count * size)
        self._file_size += count * size
        self._num_blocks[size] += count
        self._free[size].extend(_Block(mapping, index * size, start + index * size) for index in range(count))

    def _map(self, start: int, length: int) -> mmap.mmap:
        if self.descriptor is None:
            return mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE)
        try:
            os.ftruncate(self.descriptor, start + length)
        except OSError as error:
            raise OSError(
                f"The memory that worker processes share could not grow to {(start + length) / 1e6:.0f} MB: "
                f"{error.strerror}. It is a file, so `ulimit -f` must allow that size."
            ) from error
        return mmap.mmap(self.descriptor, length, offset=start)


def _write_at(descriptor: int, offset: int, array: np.ndarray) -> None:
    data = array.reshape(-1).view(np.uint8)
    num_written = 0
    while num_written < len(data):
        num_written += os.pwrite(descriptor, data[num_written:].data, offset + num_written)


def _open_nameless_file() -> int:
    if "memfd_create" in vars(os):  # Not on macOS, nor in a Python that was built for an old glibc.
        return os.memfd_create("vidjax")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
