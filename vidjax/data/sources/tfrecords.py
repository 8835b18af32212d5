"""Random access to TFRecord files, through an index that is built once and cached."""

import contextlib
import dataclasses
import functools
import json
import struct
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import google_crc32c

from vidjax.console import progress_bar
from vidjax.data.names import digest
from vidjax.data.storage import Storage
from vidjax.errors import MediaError, UserError, naming
from vidjax.storage import (
    Path,
    absolute,
    as_path,
    cache_folder,
    is_url,
    local_copy,
    open_for_reading,
    read_range,
    status_of,
    write_whole,
)

_HEADER = struct.Struct(
    "<QI"
)  # The length of the data, and that length's checksum. The data's follows the data.
_INDEX_VERSION = 1

# (offset, length, summary) for each record of a file.
type Index = list[tuple[int, int, Any]]


@dataclasses.dataclass(frozen=True, slots=True)
class Record(Storage):
    """An example that is `length` bytes at `offset` of a record file. Subclasses say what the bytes mean."""

    file: str
    offset: int
    length: int
    preloaded: bytes | None = dataclasses.field(default=None, kw_only=True, repr=False, compare=False)

    def is_remote(self, path: str) -> bool:
        return is_url(self.file) and not _is_array_record(self.file)

    def preload(self, path: str) -> "Record":
        return dataclasses.replace(self, preloaded=self._stored_bytes(path))

    def data(self, path: str) -> bytes:
        if _is_array_record(self.file):  # There `offset` counts records.
            return _array_record(self.file).read([self.offset])[0]
        stored = self._stored_bytes(path) if self.preloaded is None else self.preloaded
        data = stored[: self.length]
        checksum = stored[self.length :]
        if checksum != struct.pack("<I", _masked_checksum(data)):
            raise MediaError(f"{path}: the record is damaged: its checksum is wrong")
        return data

    def place(self, path: str) -> tuple[str, str]:
        return self.file, f"{type(self).__name__} {self.offset}"

    def content(self, path: str) -> Iterator[bytes]:
        """A TFRecord's length and checksum stand for its bytes, which then need not be read."""
        if _is_array_record(self.file):
            yield self.data(path)
        else:
            yield str(self.length).encode() + read_range(self.file, self.offset + self.length, 4)

    def signature(self, path: str, name: str) -> str:
        return digest(f"{name}:{self.length}")

    def _stored_bytes(self, path: str) -> bytes:
        """The data, and then its checksum."""
        with naming(path):
            return read_range(self.file, self.offset, self.length + 4)


def protos() -> Any:
    """`Example` and `SequenceExample`, from a copy that does not import TensorFlow."""
    from tensorflow_datasets.proto import tf_example_generated_pb2

    return tf_example_generated_pb2


def is_tfrecord(path: Path) -> bool:
    return path.is_file() and _length(read_range(path, 0, _HEADER.size)) is not None


def index_records(
    files: Sequence[Path], purpose: str, summarise: Callable[[Callable[[int], bytes], int], Any]
) -> list[Index]:
    """Indexes the files in parallel.

    `summarise` takes a function that reads the first n bytes of a record, and the record's length. `purpose`
    names what it extracts, so that an index cached for another purpose is not used.
    """

    def load(path: Path) -> Index:
        status = status_of(path)
        cached = (
            cache_folder()
            / "indexes"
            / f"{digest(f'{_INDEX_VERSION}:{purpose}:{absolute(path)}:{status.size}:{status.version}')}.json"
        )
        with contextlib.suppress(OSError, ValueError):
            return json.loads(cached.read_bytes())
        index = list(_scan(path, status.size, summarise))
        with contextlib.suppress(OSError):  # A read-only home costs only time.
            write_whole(cached, json.dumps(index))
        return index

    with ThreadPoolExecutor(16) as pool, progress_bar() as progress:
        bar = progress.add_task("index", total=len(files), status="")
        return list(progress.track(pool.map(load, files), total=len(files), task_id=bar))


def _scan(
    path: Path, size: int, summarise: Callable[[Callable[[int], bytes], int], Any]
) -> Iterator[tuple[int, int, Any]]:
    if _is_array_record(path.name):
        reader = _array_record(str(path))
        for number in range(reader.num_records()):
            data = reader.read([number])[0]
            yield number, len(data), summarise(lambda count, data=data: data[:count], len(data))  # type: ignore[misc]
        return
    with open_for_reading(path, size=size, read_ahead=2**14) as file:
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


def _is_array_record(file: str) -> bool:
    return ".array_record" in file.rpartition("/")[2]


def _array_record(file: str) -> Any:
    """Its reader takes only a path, so a file in a bucket is copied to the cache."""
    from array_record.python.array_record_module import ArrayRecordReader

    return ArrayRecordReader(str(local_copy(as_path(file))), options="readahead_buffer_size:0")
