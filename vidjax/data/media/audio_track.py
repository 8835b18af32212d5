"""Decodes a file's audio track from any point, at the track's own sample rate."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Disposition

from vidjax.data.media import disk_cache, limits
from vidjax.data.media.cache import FileCache, SharedCache
from vidjax.data.media.files import MediaFile, Unreadable, format_name
from vidjax.data.media.framing import check_framing
from vidjax.data.media.index import load_index
from vidjax.data.media.packets import NoVideo
from vidjax.data.media.resampling import resample

# All in seconds.
_WARM_UP = 0.5  # Decoded and dropped after a seek: a frame overlaps and borrows bits from earlier ones.
_MAX_JITTER = 0.02  # A frame this close to the end of the last follows it directly; timestamps are rounded.
_SEEK_POINT_SPACING = 0.5
_MIN_SECONDS_ON_DISK = 60

# Their timestamps count samples exactly, so the last frames tell the track's length.
_COUNTS_SAMPLES = frozenset({"wav", "w64", "aiff", "au", "caf", "flac"})
# They store no times, so FFmpeg would seek by reading everything before the target.
_SEEKS_BY_BYTE = frozenset({"mp3", "aac", "ac3", "eac3"})


class Track(NamedTuple):
    """`origin` is the container's time that counts as zero, and `stated_duration` may be an estimate."""

    format_name: str
    rate: int
    origin: float
    stated_duration: float


@dataclasses.dataclass(frozen=True)
class _TrackIndex:
    """The track's length in samples, and the byte position and sample offset of some packets."""

    length: int
    positions: np.ndarray
    offsets: np.ndarray


class _Frame(NamedTuple):
    decoded: av.AudioFrame
    position: int | None  # Of its packet, in bytes.

    def starts_by(self, seconds: float) -> bool:
        return self.decoded.time is not None and self.decoded.time <= seconds


class _Piece(NamedTuple):
    """A frame's mono samples, `offset` samples from the track's origin."""

    offset: int
    samples: np.ndarray
    position: int | None


def _find_track(file: MediaFile) -> Track:
    with file.open_container() as container:
        kind = format_name(container)
        check_framing(file, kind)
        frame = next(_decode(container, _choose_stream(container)), None)
        stated_duration = (container.duration or 0) / av.time_base
    if frame is None:
        raise Unreadable("the audio track is empty")
    try:
        origin = load_index(file).start_time
    except NoVideo:
        origin = frame.decoded.time or 0.0
    return Track(kind, frame.decoded.sample_rate, origin, stated_duration)


load_track = FileCache(_find_track, num_bytes=lambda _: 500, max_bytes=32 * 2**20).get


def track_length(file: MediaFile, track: Track) -> int:
    """In samples from the origin, exactly as many as decoding the whole track gives."""
    return _load_index(file, track).length


def read_samples(file: MediaFile, track: Track, begin: int, end: int | None) -> np.ndarray:
    """Samples from `begin` up to `end` or the end of the track, counted from its origin."""
    spans = [np.zeros(0, np.float32)]
    position = begin
    for offset, samples, _ in _pieces_from(file, track, begin):
        if end is not None and offset >= end:
            spans.append(np.zeros(max(0, end - position), np.float32))
            break
        limits.check_result_size((offset + len(samples) - begin) * 4)
        if offset > position:
            spans.append(np.zeros(offset - position, np.float32))
        spans.append(samples[max(0, position - offset) :])
        position = max(position, offset + len(samples))
    return np.concatenate(spans)


def _index_track(file: MediaFile, track: Track) -> _TrackIndex:
    if entry := disk_cache.load("audio", file.identity):
        # Copied, since a mapping holds a file descriptor.
        return _TrackIndex(entry.fields["length"], **{name: np.array(a) for name, a in entry.arrays.items()})
    start = track.stated_duration if track.format_name in _COUNTS_SAMPLES else 0.0
    length = 0
    positions: list[int] = []
    offsets: list[int] = []
    for offset, samples, position in _place(_frames_from(file, track.origin, start), track):
        length = max(length, offset + len(samples))
        is_due = offset >= (offsets[-1] if offsets else 0) + _SEEK_POINT_SPACING * track.rate
        if is_due and position is not None and track.format_name in _SEEKS_BY_BYTE:
            positions.append(position)
            offsets.append(offset)
    arrays = {"positions": np.array(positions, np.int64), "offsets": np.array(offsets, np.int64)}
    if length / track.rate - start >= _MIN_SECONDS_ON_DISK:
        disk_cache.save("audio", file.identity, disk_cache.Entry({"length": length}, arrays))
    return _TrackIndex(length, **arrays)


_INDEXES: SharedCache[_TrackIndex] = SharedCache(
    num_bytes=lambda index: 800 + 2 * index.offsets.nbytes, max_bytes=128 * 2**20
)


def _load_index(file: MediaFile, track: Track) -> _TrackIndex:
    return _INDEXES.find_or_compute(file.identity, lambda: _index_track(file, track))


def _pieces_from(file: MediaFile, track: Track, begin: int) -> Iterator[_Piece]:
    """Pieces from before sample `begin`."""
    start = begin / track.rate
    # The index of bytes in memory would not be kept, and costs more than FFmpeg's seek.
    if track.format_name in _SEEKS_BY_BYTE and start > 2 * _WARM_UP and file.identity is not None:
        return _pieces_by_byte(file, track, begin)
    return _place(_frames_from(file, track.origin, start), track)


def _pieces_by_byte(file: MediaFile, track: Track, begin: int) -> Iterator[_Piece]:
    index = _load_index(file, track)
    # The first frames after a seek may not decode, so counting starts at the next seek point.
    point = int(np.searchsorted(index.offsets, begin - round(_WARM_UP * track.rate), side="right")) - 1
    if point < 1:
        yield from _place(_frames_from(file, track.origin, 0.0), track)
        return
    first_position = int(index.positions[point - 1])
    offset = int(index.offsets[point])
    rest = file.part(first_position, file.size, track.format_name)
    with rest.open_container() as container:
        for frame, position in _decode(container, _choose_stream(container)):
            if position is not None and first_position + position < index.positions[point]:
                continue
            # Only the file's header knows the padding at the end, so the length cuts it off here.
            samples = _to_mono(frame, track.rate)[: max(0, index.length - offset)]
            yield _Piece(offset, samples, position)
            offset += len(samples)


def _choose_stream(container: InputContainer) -> AudioStream:
    if not container.streams.audio:
        raise Unreadable("no audio track")
    streams = [stream for stream in container.streams.audio if stream.cctx is not None]
    if not streams:
        raise Unreadable("no decoder for its audio codec")
    stream = max(streams, key=lambda stream: bool(stream.disposition & Disposition.default))
    stream.cctx.thread_count = 1
    stream.cctx.options = {"err_detect": "crccheck"}
    return stream


def _decode(container: InputContainer, stream: AudioStream) -> Iterator[_Frame]:
    """Frames from wherever the demuxer is. Partial frames at the two ends of a stream are left out."""
    has_started = False
    fault = None
    for packet in container.demux(stream):
        if fault and packet.size:
            raise fault
        try:
            frames = packet.decode()
        except av.InvalidDataError as error:
            # MP3 files end with tags that the demuxer takes for one more frame.
            if has_started and format_name(container) not in ("mp3", "mpegts", "mpeg"):
                raise
            fault = error if has_started else None
            continue
        has_started = has_started or bool(frames)
        for frame in frames:
            yield _Frame(frame, packet.pos)


def _frames_from(file: MediaFile, origin: float, start: float) -> Iterator[_Frame]:
    """Frames from before `start`. A seek may land late, so this aims ever earlier."""
    margin = 2 * _WARM_UP
    while True:
        with file.open_container() as container:
            stream = _choose_stream(container)
            if margin >= start or not stream.time_base:
                yield from _decode(container, stream)
                return
            target = origin + start - margin
            margin *= 4
            try:
                container.seek(int(target / stream.time_base), stream=stream)
            except av.FFmpegError:
                continue
            frames = _decode(container, stream)
            frame = next(frames, None)
            if frame is not None and frame.starts_by(origin + start - _WARM_UP):
                yield from itertools.chain([frame], frames)
                return


def _place(frames: Iterable[_Frame], track: Track) -> Iterator[_Piece]:
    offset = None
    for frame, position in frames:
        stated = None if frame.time is None else round((frame.time - track.origin) * track.rate)
        if offset is None or (stated is not None and abs(stated - offset) > _MAX_JITTER * track.rate):
            offset = stated or 0
        samples = _to_mono(frame, track.rate)
        yield _Piece(offset, samples, position)
        offset += len(samples)


def _to_mono(frame: av.AudioFrame, rate: int) -> np.ndarray:
    """float32 [S] at `rate`, with full scale at 1."""
    samples = frame.to_ndarray()
    channels = samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T  # [C, S]
    mono = channels.mean(axis=0, dtype=np.float32)
    if samples.dtype.kind != "f":
        mono /= 2 ** (8 * samples.itemsize - 1)
    if samples.dtype.kind == "u":
        mono -= 1
    return resample(mono, frame.sample_rate, rate)
