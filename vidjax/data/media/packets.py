"""Lists the packets of a file's video stream, and fetches them again by number."""

import array
import dataclasses
import itertools
from collections.abc import Callable, Iterator

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from vidjax.data.media.files import MediaFile, Unreadable, format_name

NO_TIME = -(2**63)

_IMAGE_CODECS = frozenset({"mjpeg", "png", "bmp", "webp", "tiff"})
_NOT_VIDEO = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.dependent
# In MP4 the packets of these codecs lie in the file just as the decoder takes them.
_VERBATIM_CODECS = frozenset({"h264", "hevc", "av1", "vp9", "mpeg4", "prores"})
# These have no table of times, but their demuxers find the next packet from any byte.
_SEEKS_BY_BYTE = frozenset({"mpegts", "mpeg", "h264", "hevc", "m4v", "mpegvideo"})
_READ_AHEAD = 64  # Packets that are cheaper to read past than to seek over.


class NoVideo(Unreadable):
    """The file has only sound, or only sound and cover art."""


@dataclasses.dataclass(frozen=True)
class PacketTable:
    """Where the P packets of a stream are. Packets are numbered in the order they are stored.

    Attributes:
        stream_index: The stream, counted over all the file's streams.
        positions: [P] byte offsets, -1 where the demuxer gives none.
        sizes: [P] lengths in bytes.
        seek_times: [P] times to seek to, in the stream's time base, or NO_TIME.
        extradata: The codec's header, by the packet from which it applies.
        is_verbatim: Whether a packet is exactly the bytes at its position, so no demuxer is needed.
    """

    stream_index: int
    positions: np.ndarray
    sizes: np.ndarray
    seek_times: np.ndarray
    extradata: dict[int, bytes | None]
    is_verbatim: bool

    def extradata_at(self, number: int) -> bytes | None:
        return self.extradata[max(first for first in self.extradata if first <= number)]


@dataclasses.dataclass(frozen=True)
class PacketScan:
    """What one pass over a stream shows without decoding. Arrays are [P], times in the time base."""

    table: PacketTable
    pts: np.ndarray
    dts: np.ndarray
    durations: np.ndarray
    is_keyframe: np.ndarray
    is_discarded: np.ndarray  # Decoded but not shown, because of an edit list.
    may_hide_frames: bool  # Some packet may not be exactly one frame.


def video_streams(container: InputContainer) -> list[VideoStream]:
    """The streams that may be the video, the one that the file marks as its default first."""
    streams = [stream for stream in container.streams.video if not stream.disposition & _NOT_VIDEO]
    return sorted(streams, key=lambda stream: not stream.disposition & Disposition.default)


def is_image_format(name: str) -> bool:
    return name.endswith("_pipe") or name == "mjpeg"


def stream_at(container: InputContainer, index: int) -> VideoStream:
    return next(stream for stream in container.streams.video if stream.index == index)


def choose_stream(container: InputContainer) -> VideoStream:
    """Picks the video among cover art. Reads packets if the header leaves a doubt."""
    streams = video_streams(container)
    if not streams:
        raise NoVideo("no video stream")
    if is_plain_choice(container):
        return streams[0]
    counts = dict.fromkeys((stream.index for stream in streams), 0)
    for packet in _packets(container, *streams):
        counts[packet.stream_index] += 1
        if counts[streams[0].index] > 1:
            break
    stream = max(streams, key=lambda stream: min(counts[stream.index], 2))
    if counts[stream.index] <= 1 and _may_be_cover_art(container, stream):
        raise NoVideo("no video stream, only cover art")
    return stream


def is_plain_choice(container: InputContainer) -> bool:
    """Whether `choose_stream` decides from the header, and so leaves the demuxer at the start."""
    streams = video_streams(container)
    return len(streams) == 1 and not _may_be_cover_art(container, streams[0])


def _may_be_cover_art(container: InputContainer, stream: VideoStream) -> bool:
    context = stream.cctx
    return bool(container.streams.audio) and context is not None and context.name in _IMAGE_CODECS


def scan_packets(container: InputContainer, stream: VideoStream) -> PacketScan:
    """Reads a stream from its start to its end."""
    codec = stream.cctx.codec.canonical_name
    kind = format_name(container)
    is_irregular = _IRREGULAR_PACKET.get(codec)
    num_listed = len(stream.index_entries) if kind in ("mov", "avi") else 0
    extradata = {0: stream.cctx.extradata}
    values = array.array("q")
    corrupt = []
    may_hide_frames = False
    for number, packet in enumerate(_packets(container, stream)):
        position = packet.pos
        pts = packet.pts
        dts = packet.dts
        is_keyframe = packet.is_keyframe
        values.extend(
            (
                -1 if position is None else position,
                packet.size,
                NO_TIME if pts is None else pts,
                NO_TIME if dts is None else dts,
                packet.duration or 0,
                is_keyframe,
                packet.is_discard,
            )
        )
        if packet.is_corrupt:
            corrupt.append(number)
        if is_keyframe and packet.has_sidedata("new_extradata"):
            extradata[number] = bytes(packet.get_sidedata("new_extradata"))
        if number == 0 and codec == "mpeg4" and b"\0\0\1\xb2" in (header := _mpeg4_header(packet)):
            extradata[0] = (extradata[0] or b"") + header
        if is_irregular and is_irregular(memoryview(packet)):
            may_hide_frames = True
        if number == 0 and is_image_format(kind) and is_photograph(memoryview(packet)):
            break
    columns: np.ndarray = np.array(values).reshape(-1, 7).T
    positions, sizes, pts, dts, durations, is_keyframe, is_discarded = columns

    if len(sizes) < num_listed and len(sizes) < sum(entry.size > 0 for entry in stream.index_entries):
        raise Unreadable(f"cut short or damaged: it lists {num_listed} frames and holds {len(sizes)}")
    if not len(sizes):
        raise Unreadable("the video stream has no frames")
    for number in corrupt:
        near = slice(number, number + 3)
        if kind != "mpegts" or not _is_join(dts[near], durations[near], is_keyframe[near]):
            raise Unreadable(f"cut short or damaged at packet {number}")

    seek_times = pts.copy()
    if kind != "matroska":  # The others seek by decoding time.
        np.copyto(seek_times, dts, where=dts != NO_TIME)
    table = PacketTable(
        stream_index=stream.index,
        positions=positions.copy(),
        sizes=sizes.astype(np.int32),
        seek_times=seek_times,
        extradata=extradata,
        is_verbatim=kind == "mov" and codec in _VERBATIM_CODECS and len(extradata) == 1,
    )
    return PacketScan(table, pts, dts, durations, is_keyframe > 0, is_discarded > 0, may_hide_frames)


def _packets(container: InputContainer, *streams: VideoStream) -> Iterator[av.Packet]:
    # An empty packet would tell the decoder that the stream has ended.
    return (packet for packet in container.demux(*streams) if packet.size)


def _is_join(dts: np.ndarray, durations: np.ndarray, is_keyframe: np.ndarray) -> bool:
    """Whether packets flagged as corrupt only mark where two transport streams were joined.

    The packet counter jumps there, but a keyframe follows and the clock skips no frame.
    """
    return bool(is_keyframe[1:].any() and (np.diff(dts) <= 1.5 * durations[:-1]).all())


def _mpeg4_header(packet: av.Packet) -> bytes:
    """What precedes the image. It names the encoder, whose quirks a decoder must know after a seek too."""
    return bytes(packet).partition(b"\0\0\1\xb6")[0]


def is_photograph(data: bytes | memoryview) -> bool:
    """Cameras append previews, depth maps and short films to a photograph. They are not frames."""
    header = bytes(data[: 2**17])
    return b"Exif\0\0" in header or b"MPF\0" in header


def _is_hidden_vp8(data: memoryview) -> bool:
    return not data[0] & 0x10  # RFC 6386, section 9.1: show_frame.


def _is_hidden_vp9(data: memoryview) -> bool:
    if data[-1] & 0xE0 == 0xC0:  # A superframe, which ends with a shown frame.
        return False
    header = data[0] << 1 if data[0] & 0x30 == 0x30 else data[0]  # Profile 3 has one more bit.
    return not header & 0b1010  # Neither show_existing_frame nor show_frame.


def _is_mpeg4_placeholder(data: memoryview) -> bool:
    return len(data) < 20  # Stands for a repeated frame, or for one packed into the previous packet.


_IRREGULAR_PACKET: dict[str, Callable[[memoryview], bool]] = {
    "vp8": _is_hidden_vp8,
    "vp9": _is_hidden_vp9,
    "mpeg4": _is_mpeg4_placeholder,
}


class PacketReader:
    """Fetches packets by number. Each has its number as its `pts`, which its frame inherits."""

    def __init__(self, file: MediaFile, table: PacketTable, options: dict[str, str]):
        self._file = file
        self._table = table
        self._options = options
        self._container: InputContainer | None = None
        self._upcoming: Iterator[av.Packet] = iter(())
        self._next_number = 0

    def read(self, start: int, stop: int) -> Iterator[av.Packet]:
        packets = self._copy(start, stop) if self._table.is_verbatim else self._demux(start, stop)
        for number, size in enumerate(self._table.sizes[start:stop].tolist(), start):
            packet = next(packets, None)
            if packet is None or packet.size != size:
                raise Unreadable(f"packet {number} is not where it was; did the file change?")
            packet.pts = number
            packet.dts = None
            yield packet

    def close(self) -> None:
        if self._container is not None:
            self._upcoming = iter(())
            self._container.close()
            self._container = None

    def _copy(self, start: int, stop: int) -> Iterator[av.Packet]:
        positions = self._table.positions[start:stop]
        sizes = self._table.sizes[start:stop]
        for position, size in zip(positions.tolist(), sizes.tolist(), strict=True):
            data = self._file.read_at(position, size)
            packet = av.Packet(len(data))  # Allocated by FFmpeg, with the padding that decoders read.
            packet.update(data)
            yield packet

    def _demux(self, start: int, stop: int) -> Iterator[av.Packet]:
        if self._container is None:
            self._rewind()
        if not 0 <= start - self._next_number <= _READ_AHEAD and not self._seek_before(start):
            self._rewind()
        for packet in self._upcoming:
            self._next_number += 1
            if self._next_number > start:
                yield packet

    def _rewind(self) -> None:
        self.close()
        self._container = self._file.open_container(**self._options)
        self._upcoming = _packets(self._container, self._stream())
        self._next_number = 0

    def _stream(self) -> VideoStream:
        assert self._container is not None
        return stream_at(self._container, self._table.stream_index)

    def _seek_before(self, start: int) -> bool:
        """Moves to a known packet at or before `start`. A seek may land late, so this aims ever earlier."""
        assert self._container is not None
        table = self._table
        stream = self._stream()
        by_byte = format_name(self._container) in _SEEKS_BY_BYTE
        target = start
        while target > 0:
            offset = int((table.positions if by_byte else table.seek_times)[target])
            if offset != (-1 if by_byte else NO_TIME):
                try:
                    self._container.seek(offset, stream=stream, unsupported_byte_offset=by_byte)
                except av.FFmpegError:
                    return False
                self._upcoming = _packets(self._container, stream)
                for packet in itertools.islice(self._upcoming, _READ_AHEAD):
                    if (number := self._identify(packet)) is None:
                        continue
                    if number > start:
                        break
                    self._upcoming = itertools.chain([packet], self._upcoming)
                    self._next_number = number
                    return True
            target -= max(4, 3 * (start - target))
        return False

    def _identify(self, packet: av.Packet) -> int | None:
        """Finds a packet by position and size: after a seek, its times may be guesses."""
        if packet.pos is None:
            return None
        here = np.flatnonzero(self._table.positions == packet.pos)
        matches = here[self._table.sizes[here] == packet.size]
        return int(matches[0]) if len(matches) == 1 else None
