"""A file in a bucket as a seekable stream that fetches only the byte ranges that are read."""

import io
import os
from collections import deque
from typing import Any

from vidjax.storage.buckets import BucketPath

_MAX_READ_AHEAD = 16 * 2**20
# A demuxer goes back and forth between a file's header, its index at the end, and its packets.
_NUM_WINDOWS = 4


class RangeReader(io.RawIOBase):
    """Each request fetches `read_ahead` bytes or more. That doubles while reading is sequential."""

    def __init__(self, path: BucketPath, size: int, read_ahead: int):
        self._path = path
        self._size = size
        self._least_read_ahead = read_ahead
        self._read_ahead = read_ahead
        self._position = 0
        self._windows: deque[tuple[int, bytes]] = deque(maxlen=_NUM_WINDOWS)  # (offset, bytes)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        self._position = origin + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        wanted = min(len(target), self._size - self._position)
        filled = 0
        while filled < wanted:
            piece = self._from_position(wanted - filled)
            if not piece:  # The file has shrunk since it was opened.
                break
            target[filled : filled + len(piece)] = piece
            filled += len(piece)
            self._position += len(piece)
        return filled

    def _from_position(self, length: int) -> memoryview:
        for offset, data in self._windows:
            if offset <= self._position < offset + len(data):
                return memoryview(data)[self._position - offset :][:length]
        is_sequential = any(self._position == offset + len(data) for offset, data in self._windows)
        if is_sequential:
            self._read_ahead = min(2 * self._read_ahead, _MAX_READ_AHEAD)
        else:
            self._read_ahead = self._least_read_ahead
        data = self._path.read_range(self._position, max(length, self._read_ahead))
        self._windows.append((self._position, data))
        return memoryview(data)[:length]
