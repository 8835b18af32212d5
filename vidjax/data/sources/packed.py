"""Video re-encoded for random access: how one example is written into a shard, and read back.

An example is its frames' packets, then a table with a row for each frame, then its audio as an M4A file.
There is no container to parse. Every `group`-th packet is a keyframe, and none refers to a later one.

The table is in order of time. For clips with a stride the packets are not: the frames that one clip shows
follow each other, so that it decodes none of those in between.
"""

import contextlib
import dataclasses
import io
import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import av
import numpy as np

from vidjax.data import sampling
from vidjax.data.examples import Example
from vidjax.data.media import read_audio
from vidjax.data.media.files import Unreadable
from vidjax.data.media.frame_source import FrameSource, NumberedFrames
from vidjax.data.media.geometry import Geometry
from vidjax.data.names import digest
from vidjax.data.recordings.identity import make_identity
from vidjax.data.sampling import Size
from vidjax.data.sources.packed_codecs import Codec, encode, fastest_codec, open_decoder
from vidjax.data.storage import MAX_PRELOADED_BYTES, Footage, Reduction, Storage
from vidjax.errors import MediaError, naming
from vidjax.storage import (
    is_url,
    read_range,
)

GROUP = 16
_GROUP_FOR_CLIPS = 8  # A clip decodes half a group that it does not show.
_ROW = np.dtype([("timestamp", "<f8"), ("offset", "<u8"), ("length", "<u4"), ("checksum", "<u4")])
_AUDIO_RATE = 48_000
_AUDIO_BIT_RATE = 64_000
_READ_BYTES = 2**27  # Of decoded frames at a time, so that a video of any length fits in memory.


class ClipNeeds(NamedTuple):
    """What a config reads: frames at `size` of their own, and those at `fps` a second or else all."""

    size: Callable[[Size], Size]
    fps: float | None
    stride: int


@dataclasses.dataclass(frozen=True, slots=True)
class Packed(Storage):
    """`offset` is that of the table. Times stay the source's, so a segment keeps its `start` and `end`.

    `begin` is an offset at or before the first packet, and `preloaded` holds the shard's bytes from there.
    `source_size`, `kept_fps` and `short_side` are as in `Reduction`.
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
    group: int = GROUP
    codec: Codec = "h264"
    source_size: Size | None = None
    kept_fps: float | None = None
    short_side: int | None = None
    begin: int = 0
    preloaded: bytes | None = dataclasses.field(default=None, repr=False, compare=False)

    @property
    def reduction(self) -> Reduction:
        return Reduction((self.height, self.width), self.source_size, self.kept_fps, self.short_side)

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


class _PackedVideo(FrameSource):
    has_plain_frames = True

    def __init__(self, packed: Packed, name: str):
        data = packed.read(name, packed.offset, packed.table_end - packed.offset)
        if zlib.crc32(data) != packed.table_checksum:
            raise MediaError(f"{name}, in {packed.shard}: the shard is damaged or cut short")
        self.table = np.frombuffer(data, _ROW)
        geometry = Geometry((packed.height, packed.width), False, False, False)
        super().__init__(name, self.table["timestamp"], packed.duration, geometry)
        self._packed = packed
        self._frame_of_packet = np.argsort(self.table["offset"], kind="stable")
        self._packet_of_frame = np.argsort(self._frame_of_packet, kind="stable")

    def decode(self, indices: np.ndarray) -> NumberedFrames:
        wanted = set(indices.tolist())
        decoder = open_decoder(self._packed.codec)
        for start, stop in self._runs(indices):
            for index, packet in self._packets(start, stop):
                (frame,) = decoder.decode(packet)
                if index in wanted:
                    yield index, frame

    def num_decoded(self, indices: np.ndarray) -> int:
        return sum(stop - start for start, stop in self._runs(indices))

    def _runs(self, indices: np.ndarray) -> list[list[int]]:
        """Ranges [start, stop) of packets that begin at a keyframe and together hold these frames."""
        runs: list[list[int]] = []
        for number in np.sort(self._packet_of_frame[indices]).tolist():
            keyframe = number - number % self._packed.group
            if runs and keyframe <= runs[-1][1]:
                runs[-1][1] = number + 1
            else:
                runs.append([keyframe, number + 1])
        return runs

    def _packets(self, start: int, stop: int) -> Iterator[tuple[int, av.Packet]]:
        """Each with the index of its frame."""
        indices = self._frame_of_packet[start:stop]
        rows = self.table[indices].tolist()
        begin = rows[0][1]
        data = memoryview(self._packed.read(self.name, begin, rows[-1][1] + rows[-1][2] - begin))
        for index, (_, offset, length, checksum) in zip(indices.tolist(), rows, strict=True):
            payload = data[offset - begin : offset - begin + length]
            if zlib.crc32(payload) != checksum:
                raise Unreadable(f"damaged at frame {index} of its prepared copy")
            packet = av.Packet(length)  # With the padding that decoders read into.
            packet.update(payload)
            yield index, packet


def pack(
    example: Example,
    shard: IO[bytes],
    *,
    short_side: int,
    quality: int,
    fps: float,
    needs: ClipNeeds | None = None,
) -> dict[str, Any]:
    """Appends an example to a shard, and returns the fields of its `Packed` that describe the bytes.

    `needs` takes the place of `short_side`.
    """
    with contextlib.closing(example.storage.footage(example.path, fps)) as video:
        begin, seconds = example.span(video.duration)
        first, last = sampling.frames_at(video.timestamps, np.array([begin, begin + seconds]))
        indices = np.arange(first, last + 1)
        phases = np.zeros(len(indices), int)  # Frames of one phase are shown by the same clips.
        scale = min(1, short_side / min(video.size))
        size = (video.size[0] * scale, video.size[1] * scale)
        group = GROUP
        earlier = example.storage.reduction
        # Prepared again, a video still lacks what it lost the first time.
        fields: dict[str, Any] = (
            {"source_size": earlier.source_size, "kept_fps": earlier.fps} if earlier else {}
        )
        if needs:
            size = needs.size(video.size)
            group = _GROUP_FOR_CLIPS
            fields |= {"group": group, "source_size": fields.get("source_size") or video.size}
        if needs and needs.fps:
            times = begin + np.arange(sampling.num_ticks(seconds, needs.fps)) / needs.fps
            indices, ticks = np.unique(sampling.frames_at(video.timestamps, times), return_index=True)
            phases = ticks % needs.stride
            if len(indices) < indices[-1] - indices[0] + 1:
                fields["kept_fps"] = needs.fps
        height, width = (max(2, 2 * round(side / 2)) for side in size)  # 4:2:0 needs even sides.
        codec: Codec = "h264"
        if needs:
            fields["codec"] = codec = fastest_codec((height, width), quality)

        batches = _batches(phases, (height, width))
        images = itertools.chain.from_iterable(
            video.read(indices[batch], size=(height, width), precise=True) for batch in batches
        )
        packets = encode(images, (height, width), codec, quality, group)
        table = np.zeros(len(indices), _ROW)
        for row, packet in zip(np.concatenate(batches), packets, strict=True):
            table[row] = (video.timestamps[indices[row]], shard.tell(), len(packet), zlib.crc32(packet))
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
        **{name: value for name, value in fields.items() if value is not None},
    }


def _batches(phases: np.ndarray, size: Size) -> list[np.ndarray]:
    """The table's rows in the order of their packets: as many as are read at a time, and by phase within."""
    count = max(1, _READ_BYTES // (size[0] * size[1] * 3))
    return [
        start + np.argsort(phases[start : start + count], kind="stable")
        for start in range(0, len(phases), count)
    ]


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
