"""Keeps the indexes of long recordings on disk, where all processes share them. It is safe to delete.

An entry is a line of JSON and then some arrays. Those are mapped into memory, so a reader pays only for the
pages that it touches. A cache that is read-only, full or cut short costs only time.
"""

import contextlib
import json
import mmap
import pathlib
from collections.abc import Hashable
from typing import Any, NamedTuple

import av
import numpy as np

from vidjax.data.names import digest
from vidjax.storage import cache_folder, write_whole

MAX_BYTES = 16 * 2**30  # The indexes of 475 million frames.

_VERSION = 1  # Raise it when the meaning of any entry changes.
_ALIGNMENT = 8
_NUM_FOLDERS = 256  # Each is trimmed on its own, so that a write never lists the whole cache.


class Entry(NamedTuple):
    """`fields` can be written as JSON, and each array has one axis."""

    fields: dict[str, Any]
    arrays: dict[str, np.ndarray]


def load(kind: str, identity: Hashable | None) -> Entry | None:
    """The entry of this kind for a version of a file, with read-only arrays."""
    if identity is None:
        return None
    try:
        with _path(kind, identity).open("rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        fields, layout = json.loads(data.readline())
        position = data.tell()
        arrays = {}
        for name, dtype, length in layout:
            position += -position % _ALIGNMENT
            arrays[name] = np.frombuffer(data, dtype, length, position)
            position += arrays[name].nbytes
    except (OSError, ValueError):
        return None
    return Entry(fields, arrays)


def save(kind: str, identity: Hashable | None, entry: Entry) -> None:
    if identity is None:
        return
    layout = [(name, array.dtype.str, len(array)) for name, array in entry.arrays.items()]
    data = bytearray(json.dumps([entry.fields, layout]).encode() + b"\n")
    for array in entry.arrays.values():
        data += bytes(-len(data) % _ALIGNMENT)
        data += array.tobytes()
    path = _path(kind, identity)
    with contextlib.suppress(OSError):
        write_whole(path, data)
        _remove_oldest(path.parent, keep=path)


def _path(kind: str, identity: Hashable) -> pathlib.Path:
    name = digest(repr((_VERSION, av.__version__, kind, identity)))
    return cache_folder() / "indexes" / f"{int(name, 16) % _NUM_FOLDERS:02x}" / name


def _remove_oldest(folder: pathlib.Path, *, keep: pathlib.Path) -> None:
    statuses = {path: path.stat() for path in folder.iterdir()}
    num_bytes = 0
    for path in sorted(statuses, key=lambda path: statuses[path].st_mtime_ns, reverse=True):
        num_bytes += statuses[path].st_size
        if num_bytes > MAX_BYTES // _NUM_FOLDERS and path != keep:
            path.unlink(missing_ok=True)
