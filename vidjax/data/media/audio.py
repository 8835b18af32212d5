"""Reads a span of a file's sound, on the clock of its video."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Disposition

from vidjax.data.media import limits
from vidjax.data.media.cache import FileCache
from vidjax.data.media.files import MediaFile, Source, Unreadable, format_name, reporting, source_name
from vidjax.data.media.framing import check_framing
from vidjax.data.media.index import load_index
from vidjax.data.media.packets import NoVideo
from vidjax.errors import UserError

# All in seconds.
_WARM_UP = 0.5  # Decoded and dropped after a seek: a frame overlaps and borrows bits from earlier ones.
_FILTER_MARGIN = 0.05  # Read on each side of the span, for the resampling filter.
_MAX_JITTER = 0.02  # A frame this close to the end of the last follows it directly; timestamps are rounded.


def read_audio(
    source: Source,
    *,
    sample_rate: int,
    start: float = 0.0,
    duration: float | None = None,
    name: str | None = None,
) -> np.ndarray:
    """Decodes sound to float32 [round(duration * sample_rate)], the mean of the channels.

    Args:
        source: A path, or a whole file as bytes.
        sample_rate: Samples a second in the result.
        start: Seconds from the first shown frame or, if there is no video, from the first sample.
        duration: Seconds to read, with silence where the track has none. None reads to the track's end.
        name: What messages call the file.

    Raises:
        MediaError: The file is broken or has no audio track.
    """
    name = name or source_name(source)
    if sample_rate < 1 or not math.isfinite(start) or not 0 <= (duration or 0) < math.inf:
        raise UserError(
            f"{name}: need a positive sample_rate, a finite start and a duration of 0 or more, "
            f"not {sample_rate}, {start} and {duration}"
        )
    with reporting(name), contextlib.closing(MediaFile(source)) as file:
        origin, rate = _load_clock(file)
        first = round(start * sample_rate)
        # Begin where the two sample grids meet, so that a span equals that part of the whole track.
        steps_per_second = math.gcd(rate, sample_rate)
        step = math.floor((start - _FILTER_MARGIN) * steps_per_second)
        lead = first - step * sample_rate // steps_per_second
        begin, end = step * rate // steps_per_second, None
        if duration is not None:
            limits.check_result_size(math.ceil(duration * max(rate, sample_rate)) * 4)
            end = math.ceil((start + duration + _FILTER_MARGIN) * rate)
        samples = _read_samples(file, origin, rate, begin, end)
        available = math.ceil(len(samples) * sample_rate / rate) - lead
        length = max(0, available) if duration is None else round(duration * sample_rate)
        limits.check_result_size(length * 4)
        result = np.zeros(length, np.float32)
        resampled = resample(samples, rate, sample_rate)[lead : lead + length]
        result[: len(resampled)] = resampled
        return result


def _find_clock(file: MediaFile) -> tuple[float, int]:
    """The container's time that counts as zero, in seconds, and the track's sample rate."""
    with file.open_container() as container:
        check_framing(file, format_name(container))
        frame = next(_decode(container, _choose_stream(container)), None)
    if frame is None:
        raise Unreadable("the audio track is empty")
    try:
        return load_index(file).start_time, frame.sample_rate
    except NoVideo:
        return frame.time or 0.0, frame.sample_rate


_load_clock = FileCache(_find_clock, num_bytes=lambda _: 500, max_bytes=32 * 2**20).get


def _choose_stream(container: InputContainer) -> AudioStream:
    if not container.streams.audio:
        raise Unreadable("no audio track")
    streams = [stream for stream in container.streams.audio if stream.codec_context is not None]
    if not streams:
        raise Unreadable("no decoder for its audio codec")
    stream = max(streams, key=lambda stream: bool(stream.disposition & Disposition.default))
    stream.codec_context.thread_count = 1
    stream.codec_context.options = {"err_detect": "crccheck"}
    return stream


def _decode(container: InputContainer, stream: AudioStream) -> Iterator[av.AudioFrame]:
    """Frames from wherever the demuxer is. Partial frames at the two ends of a stream are left out."""
    has_started, fault = False, None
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
        yield from frames


def _read_samples(file: MediaFile, origin: float, rate: int, begin: int, end: int | None) -> np.ndarray:
    """Samples from `begin` up to `end` or the end of the track, counted at `rate` from `origin`."""
    pieces, position = [], begin
    for offset, piece in _place(_frames_from(file, origin, begin / rate), origin, rate):
        if end is not None and offset >= end:
            pieces.append(np.zeros(max(0, end - position), np.float32))
            break
        limits.check_result_size((offset + len(piece) - begin) * 4)
        if offset > position:
            pieces.append(np.zeros(offset - position, np.float32))
        pieces.append(piece[max(0, position - offset) :])
        position = max(position, offset + len(piece))
    return np.concatenate([np.zeros(0, np.float32), *pieces])


def _frames_from(file: MediaFile, origin: float, start: float) -> Iterator[av.AudioFrame]:
    """Frames from before `start`. A seek may land late, so this aims ever earlier."""
    margin = 2 * _WARM_UP
    while True:
        with file.open_container() as container:
            stream = _choose_stream(container)
            if margin >= start or not stream.time_base:
                yield from _decode(container, stream)
                return
            margin, target = 4 * margin, origin + start - margin
            try:
                container.seek(int(target / stream.time_base), stream=stream)
            except av.FFmpegError:
                continue
            frames = _decode(container, stream)
            frame = next(frames, None)
            if frame is not None and frame.time is not None and frame.time <= origin + start - _WARM_UP:
                yield from itertools.chain([frame], frames)
                return


def _place(frames: Iterable[av.AudioFrame], origin: float, rate: int) -> Iterator[tuple[int, np.ndarray]]:
    """Each frame's offset from `origin`, in samples at `rate`, and its mono samples."""
    position = None
    for frame in frames:
        stated = None if frame.time is None else round((frame.time - origin) * rate)
        if position is None or (stated is not None and abs(stated - position) > _MAX_JITTER * rate):
            position = stated or 0
        samples = resample(_to_mono(frame), frame.sample_rate, rate)
        yield position, samples
        position += len(samples)


def _to_mono(frame: av.AudioFrame) -> np.ndarray:
    """float32 [S], with full scale at 1."""
    samples = frame.to_ndarray()
    channels = samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T  # [C, S]
    mono = channels.mean(axis=0, dtype=np.float32)
    if samples.dtype.kind == "f":
        return mono
    mono /= 2 ** (8 * samples.itemsize - 1)
    return mono - 1 if samples.dtype.kind == "u" else mono


def resample(samples: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    if rate == new_rate or not len(samples):
        return samples
    resampler = av.AudioResampler("flt", "mono", new_rate)
    frames = []
    for chunk in np.split(samples, range(2**20, len(samples), 2**20)):
        frame = av.AudioFrame.from_ndarray(chunk[None], format="flt", layout="mono")
        frame.sample_rate = rate
        frames += resampler.resample(frame)
    frames += resampler.resample(None)
    return np.concatenate([samples[:0], *(frame.to_ndarray()[0] for frame in frames)])
