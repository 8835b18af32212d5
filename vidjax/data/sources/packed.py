"""Video re-encoded for random access: how one example is written into a shard, and read back.

An example is its frames' packets, then a table with a row for each frame, then its audio as an M4A file.
There is no container to parse. Every `GROUP`-th frame is a keyframe, and no frame refers to a later one.
"""

import contextlib
import dataclasses
import io
import itertools
import zlib
from collections.abc import Iterator
from fractions import Fraction
from typing import IO, Any

import av
import numpy as np

from vidjax.data import sampling
from vidjax.data.examples import Example
from vidjax.data.media import read_audio
from vidjax.data.media.files import Unreadable, reporting
from vidjax.data.media.geometry import Geometry
from vidjax.data.media.rendering import Canvas
from vidjax.data.names import digest
from vidjax.data.recordings.identity import make_identity
from vidjax.data.sampling import Boxes, Size, each_box
from vidjax.data.storage import MAX_PRELOADED_BYTES, Footage, Storage
from vidjax.errors import MediaError, naming
from vidjax.storage import (
    is_url,
    read_range,
)

GROUP = 16
CODEC = "h264"
_ROW = np.dtype([("timestamp", "<f8"), ("offset", "<u8"), ("length", "<u4"), ("checksum", "<u4")])
_AUDIO_RATE = 48_000
_AUDIO_BIT_RATE = 64_000
_READ_BYTES = 2**27  # Of decoded frames at a time, so that a video of any length fits in memory.


@dataclasses.dataclass(frozen=True, slots=True)
class Packed(Storage):
    """`offset` is that of the table. Times stay the source's, so a segment keeps its `start` and `end`.

    `begin` is an offset at or before the first packet, and `preloaded` holds the shard's bytes from there.
    """

    shard: str
    offset: int
    num_frames: int
    table_checksum: int
    height: int
    width: int
    duration: float
    audio_length: int
    audio_start: float
    audio_problem: str | None
    source_signature: str
    source_identity: str | None = None
    begin: int = 0
    preloaded: bytes | None = dataclasses.field(default=None, repr=False, compare=False)

    @property
    def table_end(self) -> int:
        return self.offset + self.num_frames * _ROW.itemsize

    @property
    def end(self) -> int:
        return self.table_end + self.audio_length

    def is_remote(self, path: str) -> bool:
        return is_url(self.shard)

    def preload(self, path: str) -> "Packed":
        if self.end - self.begin > MAX_PRELOADED_BYTES:
            return self
        return dataclasses.replace(self, preloaded=self.read(path, self.begin, self.end - self.begin))

    def read(self, path: str, position: int, length: int) -> bytes:
        """Bytes of the shard."""
        if self.preloaded is not None:
            return self.preloaded[position - self.begin : position - self.begin + length]
        with naming(f"{path}, in {self.shard}"):
            return read_range(self.shard, position, length)

    def footage(self, path: str, fps: float) -> Footage:
        return _PackedVideo(self, path)

    def audio(self, path: str, sample_rate: int, start: float, duration: float | None) -> np.ndarray:
        if self.audio_problem:
            raise MediaError(self.audio_problem)
        data = self.read(path, self.table_end, self.audio_length)
        return read_audio(
            data, sample_rate=sample_rate, start=start - self.audio_start, duration=duration, name=path
        )

    def stored_identity(self, path: str) -> str:
        """Format version 1 kept none, so there the table of checksums stands for the content."""
        return self.source_identity or make_identity(digest(f"{self.num_frames}:{self.table_checksum}"))

    def place(self, path: str) -> tuple[str, str]:
        return self.shard, str(self.offset)

    def signature(self, path: str, name: str) -> str:
        return self.source_signature


class _PackedVideo:
    rotation = 0

    def __init__(self, packed: Packed, name: str):
        self._name = name
        self.size = (packed.height, packed.width)
        self.duration = packed.duration
        self._packed = packed
        data = packed.read(name, packed.offset, packed.table_end - packed.offset)
        if zlib.crc32(data) != packed.table_checksum:
            raise MediaError(f"{name}, in {packed.shard}: the shard is damaged or cut short")
        self.table = np.frombuffer(data, _ROW)
        self.timestamps = self.table["timestamp"]

    def read(
        self,
        indices: np.ndarray,
        *,
        box: Boxes | None = None,
        size: Size | None = None,
        precise: bool = False,
    ) -> np.ndarray:
        numbers = np.asarray(indices).tolist()
        with reporting(self._name):
            geometry = Geometry(self.size, False, False, False)
            canvas = Canvas(geometry, numbers, *each_box(box, size, self.size, len(numbers)), precise)
            decoder: Any = av.CodecContext.create(CODEC, "r")
            decoder.thread_count = 1
            for group, wanted in itertools.groupby(sorted(numbers), lambda index: index // GROUP):
                for index, packet in self._packets(group * GROUP, max(wanted) + 1):
                    (frame,) = decoder.decode(packet)
                    canvas.draw(index, frame)
        return canvas.clip

    def close(self) -> None:
        pass

    def _packets(self, start: int, stop: int) -> Iterator[tuple[int, av.Packet]]:
        rows = self.table[start:stop].tolist()
        begin = rows[0][1]
        data = self._packed.read(self._name, begin, rows[-1][1] + rows[-1][2] - begin)
        for index, (_, offset, length, checksum) in enumerate(rows, start):
            payload = data[offset - begin : offset - begin + length]
            if zlib.crc32(payload) != checksum:
                raise Unreadable(f"damaged at frame {index} of its prepared copy")
            packet = av.Packet(length)  # With the padding that decoders read into.
            packet.update(payload)
            yield index, packet


def pack(example: Example, shard: IO[bytes], *, short_side: int, quality: int, fps: float) -> dict[str, Any]:
    """Appends an example to a shard, and returns the fields of its `Packed` that describe the bytes."""
    with contextlib.closing(example.storage.footage(example.path, fps)) as video:
        begin, seconds = example.span(video.duration)
        first, last = sampling.frames_at(video.timestamps, np.array([begin, begin + seconds]))
        indices = np.arange(first, last + 1)
        scale = min(1, short_side / min(video.size))
        height, width = (
            max(2, 2 * round(side * scale / 2)) for side in video.size
        )  # 4:2:0 needs even sides.
        table = np.zeros(len(indices), _ROW)
        table["timestamp"] = video.timestamps[indices]
        for index, packet in zip(
            range(len(table)), _encode(video, indices, (height, width), quality), strict=True
        ):
            table[index] = (table[index]["timestamp"], shard.tell(), len(packet), zlib.crc32(packet))
            shard.write(packet)
    audio = b""
    problem = None
    try:
        audio = _encode_audio(example.storage.audio(example.path, _AUDIO_RATE, begin, seconds))
    except MediaError as error:
        problem = str(error)
    offset = shard.tell()
    shard.write(table.tobytes() + audio)
    return {
        "offset": offset,
        "num_frames": len(table),
        "table_checksum": zlib.crc32(table.tobytes()),
        "height": height,
        "width": width,
        "duration": begin + seconds,
        "audio_length": len(audio),
        "audio_start": begin,
        "audio_problem": problem,
    }


def _encode(video: Footage, indices: np.ndarray, size: Size, quality: int) -> Iterator[bytes]:
    encoder: Any = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width = size
    encoder.pix_fmt = "yuv420p"
    encoder.thread_count = 1
    encoder.time_base, encoder.framerate = (
        Fraction(1, 25),
        Fraction(25),
    )  # Only for rate control: the table has the times.
    encoder.options = {
        "crf": str(quality),
        "preset": "veryfast",
        "tune": "fastdecode",
        "x264-params": f"keyint={GROUP}:min-keyint={GROUP}:scenecut=0:bframes=0:repeat-headers=1"
        ":cpu-independent=1",  # With AVX-512, the output otherwise differs from one run to the next.
    }
    batch = max(1, _READ_BYTES // (size[0] * size[1] * 3))
    for start in range(0, len(indices), batch):
        for number, pixels in enumerate(
            video.read(indices[start : start + batch], size=size, precise=True), start
        ):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = number
            yield from map(bytes, encoder.encode(frame))
    yield from map(bytes, encoder.encode())


def _encode_audio(samples: np.ndarray) -> bytes:
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("aac", rate=_AUDIO_RATE, layout="mono", bit_rate=_AUDIO_BIT_RATE)
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate = _AUDIO_RATE
        frame.pts = 0
        container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()
