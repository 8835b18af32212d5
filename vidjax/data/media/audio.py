"""Reads a span of a file's audio, on the clock of its video."""

import contextlib
import functools
import math

import numpy as np

from vidjax.data.media import disk_cache, limits
from vidjax.data.media.audio_track import load_track, read_samples, track_length
from vidjax.data.media.cache import FileCache
from vidjax.data.media.files import MediaFile, Source, reporting, source_name
from vidjax.data.media.joins import ByteRange, find_parts, joinable_format
from vidjax.data.media.resampling import resample_span, resampled_length
from vidjax.errors import UserError

_MIN_BYTES_ON_DISK = 2**20  # The parts of a smaller file are found again in a few milliseconds.


def read_audio(
    source: Source,
    *,
    sample_rate: int,
    start: float = 0.0,
    duration: float | None = None,
    name: str | None = None,
) -> np.ndarray:
    """Decodes audio to float32 [round(duration * sample_rate)], the mean of the channels.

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
        first = round(start * sample_rate)
        count = None if duration is None else round(duration * sample_rate)
        *earlier_parts, last_part = _split(file)
        spans = []
        for part in earlier_parts:
            length = _part_length(part, sample_rate)
            if first < length:
                num_samples = length - first if count is None else min(count, length - first)
                spans.append(_read_part(part, sample_rate, first, num_samples))
                limits.check_result_size(sum(span.nbytes for span in spans))
                count = None if count is None else count - num_samples
            first = max(0, first - length)
            if count == 0:
                return np.concatenate([np.zeros(0, np.float32), *spans])
        last_span = _read_part(last_part, sample_rate, first, count)
        return np.concatenate([*spans, last_span]) if spans else last_span


def num_audio_samples(source: Source, *, sample_rate: int, name: str | None = None) -> int:
    """How many samples `read_audio` gives for the whole track. Compressed audio is decoded once to tell."""
    with reporting(name or source_name(source)), contextlib.closing(MediaFile(source)) as file:
        return sum(_part_length(part, sample_rate) for part in _split(file))


def _read_part(part: MediaFile, sample_rate: int, first: int, count: int | None) -> np.ndarray:
    track = load_track(part)
    return resample_span(functools.partial(read_samples, part, track), track.rate, sample_rate, first, count)


def _part_length(part: MediaFile, sample_rate: int) -> int:
    track = load_track(part)
    return resampled_length(track_length(part, track), track.rate, sample_rate)


def _split(file: MediaFile) -> list[MediaFile]:
    """The files that were joined to make this one, or else itself."""
    format_name, parts = _load_parts(file)
    return [file.part(start, end, format_name) for start, end in parts] or [file]


def _find_parts(file: MediaFile) -> tuple[str, list[ByteRange]]:
    format_name = joinable_format(file)
    if format_name is None:
        return "", []
    if entry := disk_cache.load("parts", file.identity):
        return format_name, entry.fields["parts"]
    parts = find_parts(file, format_name)
    if file.size >= _MIN_BYTES_ON_DISK:
        disk_cache.save("parts", file.identity, disk_cache.Entry({"parts": parts}, {}))
    return format_name, parts


_load_parts = FileCache(_find_parts, num_bytes=lambda found: 500 + 150 * len(found[1]), max_bytes=2**25).get
