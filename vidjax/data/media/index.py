"""Finds which frames a file shows, when, and from which packets.

Usually one packet is one frame and the container says when it is shown, so only the first frame is
decoded. Where that is in doubt the whole stream is decoded once, and the decoder's output decides.
"""

import contextlib
import dataclasses
import itertools

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream

from vidjax.data.media import decoders, disk_cache, limits
from vidjax.data.media.cache import FileCache
from vidjax.data.media.files import MediaFile, Unreadable, format_name
from vidjax.data.media.frame_index import NO_FRAME, FrameIndex
from vidjax.data.media.framing import check_framing
from vidjax.data.media.geometry import Geometry
from vidjax.data.media.packets import (
    NO_TIME,
    PacketReader,
    PacketScan,
    choose_stream,
    is_image_format,
    is_plain_choice,
    scan_packets,
    stream_at,
)
from vidjax.data.media.timing import frame_times

CACHE_BYTES = 256 * 2**20
MIN_FRAMES_ON_DISK = 1000  # A shorter video is indexed again in about the time that a clip takes to decode.

_STORES_DISPLAY_TIMES = frozenset({"mov", "matroska", "mpegts", "flv", "nut", "ivf"})
# Beside the codecs that have only keyframes.
_ONE_FRAME_A_PACKET = frozenset(
    {"h264", "hevc", "av1", "vp8", "vp9", "mpeg1video", "mpeg2video", "mpeg4", "gif", "ffv1"}
)
_TRIAL_PACKETS = 32  # Enough to see whether a stream that may reorder its frames does so.


@dataclasses.dataclass
class _Decoded:
    """The result of decoding a range of packets in sequence. Lists hold packet numbers."""

    shown: list[int] = dataclasses.field(default_factory=list)  # In display order.
    failed: list[int] = dataclasses.field(default_factory=list)
    geometry: Geometry | None = None
    is_interlaced: bool = False
    may_reorder: bool = False


def _build_index(file: MediaFile) -> FrameIndex:
    options = _open_options(file)
    with contextlib.ExitStack() as stack:
        container = stack.enter_context(file.open_container(**options))
        check_framing(file, format_name(container))
        stream = choose_stream(container)
        if not is_plain_choice(container):
            stream_index = stream.index
            container = stack.enter_context(file.open_container(**options))
            stream = stream_at(container, stream_index)
        if stream.cctx is None:
            raise Unreadable("no decoder for its video codec")
        limits.check_frame_size(stream.cctx.height, stream.cctx.width)
        return _Indexer(file, container, stream, options).index()


def _open_options(file: MediaFile) -> dict[str, str]:
    """Opening a file decodes some frames to learn about them. MP4 and Matroska headers say enough."""
    header = file.read_at(0, 8)
    if header[4:] == b"ftyp" or header[:4] == b"\x1a\x45\xdf\xa3":
        return {"codec_whitelist": "none"}
    return {"max_pixels": str(limits.MAX_FRAME_PIXELS)}


class _Indexer:
    def __init__(
        self, file: MediaFile, container: InputContainer, stream: VideoStream, options: dict[str, str]
    ):
        self._file = file
        self._stream = stream
        self._options = options
        self._format = format_name(container)
        self._settings = decoders.DecoderSettings.of(stream.cctx)
        self._scan: PacketScan = scan_packets(container, stream)
        # A recording may begin between keyframes. Nothing before the first one can be shown.
        self._first = int(self._scan.is_keyframe.argmax())

    def index(self) -> FrameIndex:
        scan = self._scan
        predicted = self._predict_order()
        order, geometry = predicted or self._observe_order()
        frame_packets = order[~scan.is_discarded[order]].astype(np.int32)
        if not len(frame_packets):
            raise Unreadable("its edit list hides every frame")

        ranks = np.full(len(scan.pts), NO_FRAME, np.int32)
        ranks[: self._first_after_keyframe(order)] = -1
        ranks[order] = np.arange(len(order))
        is_start = scan.is_keyframe & (ranks >= 0) & (ranks != NO_FRAME)
        if self._stream.cctx.pix_fmt == "pal8" or self._settings.codec in ("gif", "apng"):
            is_start[:] = False  # Palettes and canvases carry over from earlier packets.
        is_start[self._first] = True

        times, end = frame_times(scan, frame_packets, self._stream, self._format)
        timestamps = times - times[0]
        timestamps.flags.writeable = False  # Shared through the cache.
        return FrameIndex(
            timestamps=timestamps,
            start_time=float(times[0]),
            duration=float(end - times[0]),
            geometry=geometry,
            frame_packets=frame_packets,
            ranks=ranks,
            keyframes=np.flatnonzero(is_start).astype(np.int32),
            may_skip=predicted is not None and self._settings.codec in decoders.SKIPS_UNREFERENCED,
            packets=scan.table,
            decoder=dataclasses.replace(self._settings, reorder_depth=_reorder_depth(order)),
            open_options=self._options,
        )

    def _predict_order(self) -> tuple[np.ndarray, Geometry] | None:
        """Packet numbers in display order, by their times. None if those cannot be relied on."""
        scan = self._scan
        first = self._first
        codec = self._stream.cctx.codec
        if scan.may_hide_frames or not (codec.intra_only or codec.canonical_name in _ONE_FRAME_A_PACKET):
            return None
        has_display_times = self._format in _STORES_DISPLAY_TIMES
        times = (scan.pts if has_display_times else scan.dts)[first:]
        kept_times = times[~scan.is_discarded[first:]]
        if (times == NO_TIME).any() or len(np.unique(kept_times)) < len(kept_times):
            return None
        order = first + np.argsort(times, kind="stable")
        depth = _reorder_depth(order[~scan.is_discarded[order]])
        if depth > (decoders.MAX_REORDER_DEPTH if has_display_times else 0):
            return None  # The clock starts again part-way.

        # Frames that are stored after the first keyframe but shown before it may need a lost frame.
        leading = order[: np.flatnonzero(order == first)[0]]
        stop = int(leading.max(initial=first)) + 1
        head = self._decode(stop)
        if head.geometry is None or first not in head.shown or not set(head.failed) <= set(leading):
            return None
        if head.is_interlaced and codec.name == "h264":
            return None  # A packet may hold a single field.
        order = order[~np.isin(order, np.setdiff1d(leading, head.shown))] if len(leading) else order
        if depth == 0 and (head.may_reorder or (codec.name == "h264" and not has_display_times)):
            # A stream copied from AVI or from a raw file keeps storage order as its times.
            stop = min(first + _TRIAL_PACKETS, len(scan.pts))
            if self._decode(stop).shown != order[order < stop].tolist():
                return None
        return order, head.geometry

    def _observe_order(self) -> tuple[np.ndarray, Geometry]:
        """Packet numbers in the order that the decoder shows their frames."""
        decoded = self._decode(len(self._scan.pts))
        if decoded.geometry is None:
            raise Unreadable(
                f"every frame is damaged, or past the limit of {limits.MAX_FRAME_PIXELS:,} pixels"
            )
        order = np.array(list(dict.fromkeys(decoded.shown)))
        pts = self._scan.pts
        num_leading = self._first_after_keyframe(order)
        for number in decoded.failed:
            if not (self._first < number < num_leading and pts[number] <= pts[self._first]):
                raise Unreadable(f"damaged at packet {number}")
        return order, decoded.geometry

    def _first_after_keyframe(self, order: np.ndarray) -> int:
        """The first packet whose frame follows the first keyframe's. Earlier ones may lack references."""
        following = order[int((order == self._first).argmax()) + 1 :]
        return int(following.min(initial=len(self._scan.pts)))

    def _decode(self, stop: int) -> _Decoded:
        """Decodes from the first keyframe up to packet `stop`."""
        # Only the stream's own decoder passes the container's display matrix on to its frames.
        decoder = self._stream.cctx
        decoded = _Decoded()
        if decoder.is_open:
            decoder.flush_buffers()
        else:
            decoders.configure(decoder, strict=decoder.name not in decoders.MARKS_DAMAGE)
        if decoder.name == "h264" and stop > self._first + 1:
            decoder.reorder_depth = decoders.MAX_REORDER_DEPTH
        with contextlib.closing(PacketReader(self._file, self._scan.table, self._options)) as reader:
            packets = itertools.chain(reader.read(self._first, stop), [None])
            for number, packet in enumerate(packets, self._first):
                try:
                    frames = decoder.decode(packet)
                except av.FFmpegError:
                    limits.check_frame_size(decoder.height, decoder.width)
                    decoded.failed.append(min(number, stop - 1))
                    continue
                for frame in frames:
                    self._record(frame, decoded)
        decoded.may_reorder = decoder.has_b_frames
        return decoded

    def _record(self, frame: av.VideoFrame, decoded: _Decoded) -> None:
        if frame.pts is None:
            return
        (decoded.failed if frame.is_corrupt else decoded.shown).append(frame.pts)
        if decoded.geometry is None:
            # The container's pixel aspect overrides the codec's.
            aspect = self._stream.sample_aspect_ratio or self._stream.cctx.sample_aspect_ratio
            is_image = is_image_format(self._format)  # Viewers ignore an image's print resolution.
            decoded.geometry = Geometry.of(frame, None if is_image else aspect)
            decoded.is_interlaced = frame.interlaced_frame


def _reorder_depth(order: np.ndarray) -> int:
    """The most frames that are stored before some frame and shown after it."""
    storage_ranks = np.argsort(np.argsort(order))
    return int((storage_ranks - np.arange(len(order))).max(initial=0))


def _build_and_save_index(file: MediaFile) -> FrameIndex:
    index = _build_index(file)
    if len(index.timestamps) >= MIN_FRAMES_ON_DISK:
        disk_cache.save("frames", file.identity, index.to_entry())
    return index


INDEXES = FileCache(_build_and_save_index, num_bytes=FrameIndex.num_bytes, max_bytes=CACHE_BYTES)


def load_index(file: MediaFile) -> FrameIndex:
    """From this process's memory, from the disk cache, or else from a pass over the file."""
    if index := INDEXES.find(file.identity):
        return index
    # An index from disk is not kept: its mapping holds a file descriptor, and mapping it again is quick.
    if entry := disk_cache.load("frames", file.identity):
        return FrameIndex.from_entry(entry)
    return INDEXES.get(file)
