"""A file of uncompressed frames, which gives back exactly the planes and colour tags that went in.

It holds a checksum of its table, the table with a row for each frame, and then the frames' planes.
"""

import os
import pathlib
import zlib
from collections.abc import Iterator

import av
import numpy as np

from vidjax.data.media.frame_source import NumberedFrames
from vidjax.storage import staged
from vidjax.storage.budget import CacheGroup

VERSION = 2  # Raise it when the layout changes, or the pixels that shrinking gives.

_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")
_ROW = np.dtype(
    [
        ("offset", "<u8"),
        ("length", "<u8"),
        ("checksum", "<u8"),
        ("width", "<u4"),
        ("height", "<u4"),
        ("format", "S16"),
        ("tags", "<u2", len(_TAGS)),
    ]
)
_CRC_BYTES = 4


class NoRoom(OSError):
    """The frames would exceed the budget."""


class DamagedCopy(OSError):
    """The file is not as it was written, as after a power cut."""


def write_frames(path: pathlib.Path, members: np.ndarray, frames: NumberedFrames, group: CacheGroup) -> None:
    """Writes the frames that are numbered `members`, ascending. The file appears whole or not at all."""
    table = np.zeros(len(members), _ROW)
    position = _CRC_BYTES + table.nbytes
    reserved = 0
    try:
        with staged(path) as partial, partial.open("wb") as file:
            partial.chmod(0o600)
            for count, (index, frame) in enumerate(frames):
                data = _pack(frame)
                if position + len(data) > reserved:
                    expected = position + len(data) * max(1, len(members) - count)
                    if not group.reserve(expected - reserved):
                        raise NoRoom
                    reserved = expected
                    file.truncate(reserved)  # So that a job that starts now counts all of it.
                tags = [getattr(frame, tag) for tag in _TAGS]
                row = (
                    position,
                    len(data),
                    _checksum(data),
                    frame.width,
                    frame.height,
                    frame.format.name,
                    tags,
                )
                table[np.searchsorted(members, index)] = row
                file.seek(position)
                position += file.write(data.data)
            file.seek(0)
            file.write(zlib.crc32(table.tobytes()).to_bytes(_CRC_BYTES) + table.tobytes())
    except Exception as error:
        # What the disk refused stays counted, so that a run over its quota soon stops trying.
        was_refused = isinstance(error, OSError) and not isinstance(error, NoRoom)
        if reserved and not was_refused:
            group.release(reserved)
        raise


def read_frames(path: pathlib.Path, members: np.ndarray, indices: np.ndarray) -> NumberedFrames:
    """Some of the frames that `write_frames` wrote for `members`."""
    with path.open("rb", buffering=0) as file:
        head = file.read(_CRC_BYTES + len(members) * _ROW.itemsize)
        stored = head[_CRC_BYTES:]
        if len(stored) != len(members) * _ROW.itemsize or zlib.crc32(stored) != int.from_bytes(
            head[:_CRC_BYTES]
        ):
            raise DamagedCopy
        rows = np.frombuffer(stored, _ROW)[np.searchsorted(members, indices)].tolist()
        for index, (offset, length, checksum, width, height, name, tags) in zip(indices, rows, strict=True):
            data = np.frombuffer(os.pread(file.fileno(), length, offset), np.uint8)
            if len(data) != length or _checksum(data) != checksum:
                raise DamagedCopy
            frame = av.VideoFrame(width, height, name.decode())
            for plane, packed in _planes_and_places(frame, data):
                plane[...] = packed
            for tag, value in zip(_TAGS, tags.tolist(), strict=True):
                setattr(frame, tag, value)
            yield int(index), frame


def _pack(frame: av.VideoFrame) -> np.ndarray:
    """uint8: the planes without their rows' padding, filled up to a multiple of 8 bytes."""
    length = sum(plane.size for plane in _planes(frame))
    data = np.empty(length + -length % 8, np.uint8)
    data[length:] = 0
    for plane, packed in _planes_and_places(frame, data):
        packed[...] = plane
    return data


def _planes(frame: av.VideoFrame) -> Iterator[np.ndarray]:
    """Views [rows, bytes] of a frame that is planar or rgb24."""
    pixel_bytes = 3 if frame.format.name == "rgb24" else (frame.format.components[0].bits + 7) // 8
    for plane in frame.planes:
        shape = (plane.height, plane.width * pixel_bytes)
        yield np.ndarray(shape, np.uint8, memoryview(plane), strides=(plane.line_size, 1))


def _planes_and_places(frame: av.VideoFrame, data: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each plane, and the part of `data` that holds it."""
    start = 0
    for plane in _planes(frame):
        yield plane, data[start : start + plane.size].reshape(plane.shape)
        start += plane.size


def _checksum(data: np.ndarray) -> int:
    """A plain sum finds lost blocks and flipped bits. A CRC would take as long as the rest of a clip."""
    return int(data.view("<u8").sum())
