"""Random access to TFRecord files, through an index that is built once and cached."""

import contextlib
import dataclasses
import functools
import json
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import google_crc32c
from etils import epath

from vidjax.console import progress_bar
from vidjax.data.names import digest
from vidjax.data.storage import Storage
from vidjax.errors import MediaError, UserError, naming
from vidjax.files import cache_folder, write_whole

_HEADER = struct.Struct(
    "<QI"
)  # The length of the data, and that length's checksum. The data's follows the data.
_INDEX_VERSION = 1

# (offset, length, summary) for each record of a file.
Index = list[tuple[int, int, Any]]


@dataclasses.dataclass(frozen=True, slots=True)
class Record(Storage):
    """An example that is `length` bytes at `offset` of a record file. Subclasses say what the bytes mean."""

    file: str
    offset: int
    length: int

    def data(self, path: str) -> bytes:
        if ".array_record" in self.file.rpartition("/")[2]:  # There `offset` counts records.
            return _array_record(self.file).read([self.offset])[0]
        with naming(path), epath.Path(self.file).open("rb") as file:
            file.seek(self.offset)
            data, checksum = file.read(self.length), file.read(4)
        if checksum != struct.pack("<I", _masked_checksum(data)):
            raise MediaError(f"{path}: the record is damaged: its checksum is wrong")
        return data

    def content(self, path: str) -> Iterator[bytes]:
        yield self.data(path)

    def signature(self, path: str, name: str) -> str:
        return digest(f"{name}:{self.length}")


def protos() -> Any:
    """`Example` and `SequenceExample`, from a copy that does not import TensorFlow."""
    from tensorflow_datasets.proto import tf_example_generated_pb2

    return tf_example_generated_pb2


def is_tfrecord(path: epath.Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _length(file.read(_HEADER.size)) is not None


def index_records(
    files: Sequence[epath.Path], purpose: str, summarise: Callable[[Callable[[int], bytes], int], Any]
) -> list[Index]:
    """Indexes the files in parallel.

    `summarise` takes a function that reads the first n bytes of a record, and the record's length. `purpose`
    names what it extracts, so that an index cached for another purpose is not used.
    """

    def load(path: epath.Path) -> Index:
        status = path.stat()
        changed = status.mtime if "://" in str(path) else os.stat(path).st_mtime_ns  # noqa: PTH116
        cached = (
            cache_folder()
            / "indexes"
            / f"{digest(f'{_INDEX_VERSION}:{purpose}:{path.resolve()}:{status.length}:{changed}')}.json"
        )
        with contextlib.suppress(OSError, ValueError):
            return json.loads(cached.read_bytes())
        index = list(_scan(path, status.length, summarise))
        with contextlib.suppress(OSError):  # A read-only home costs only time.
            cached.parent.mkdir(parents=True, exist_ok=True)
            write_whole(epath.Path(cached), json.dumps(index))
        return index

    with ThreadPoolExecutor(16) as pool, progress_bar() as progress:
        bar = progress.add_task("index", total=len(files), status="")
        return list(progress.track(pool.map(load, files), total=len(files), task_id=bar))


def _scan(
    path: epath.Path, size: int, summarise: Callable[[Callable[[int], bytes], int], Any]
) -> Iterator[tuple[int, int, Any]]:
    if ".array_record" in path.name:
        reader = _array_record(str(path))
        for number in range(reader.num_records()):
            data = reader.read([number])[0]
            yield number, len(data), summarise(lambda count, data=data: data[:count], len(data))  # type: ignore[misc]
        return
    with path.open("rb") as file:
        position = 0
        while position < size:
            length = _length(_read_at(file, position, _HEADER.size))
            if length is None or position + _HEADER.size + length + 4 > size:
                raise UserError(
                    f"{path} is damaged or cut short at byte {position}, or it is not an uncompressed "
                    "TFRecord file."
                )
            position += _HEADER.size
            yield position, length, summarise(functools.partial(_read_at, file, position), length)
            position += length + 4


def _read_at(file: IO[bytes], position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)


def _length(header: bytes) -> int | None:
    if len(header) < _HEADER.size:
        return None
    length, checksum = _HEADER.unpack(header)
    return length if checksum == _masked_checksum(header[:8]) else None


def _masked_checksum(data: bytes) -> int:
    checksum = google_crc32c.value(data)
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _array_record(file: str) -> Any:
    from array_record.python.array_record_module import ArrayRecordReader

    return ArrayRecordReader(file, options="readahead_buffer_size:0")
