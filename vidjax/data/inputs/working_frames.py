"""A video at its working size: from the copy on disk where there is one, and otherwise decoded and shrunk.

The copy is lossless, so both ways give the same pixels, and any trouble with it costs only time.
"""

import contextlib
import dataclasses
import math
import os
import pathlib
from collections.abc import Callable, Iterator

import av
import numpy as np

from vidjax.data import sampling
from vidjax.data.examples import Example
from vidjax.data.media import Video, disk_cache, frame_files
from vidjax.data.media.files import Unreadable
from vidjax.data.media.frame_source import FrameSource, NumberedFrames
from vidjax.data.media.geometry import Geometry
from vidjax.data.media.shrinking import Shrinker
from vidjax.data.names import digest
from vidjax.data.storage import COPY_SUFFIX, Footage
from vidjax.storage.budget import locked

# A long video is copied in parts of this many frames, each when a clip first needs it.
PART_FRAMES = 1024
# A copy is made if the job would otherwise decode this many times as much. Writing it has a cost too.
_MIN_SAVING = 1.5
_LEAST_BYTES_A_PIXEL = 1.5


def open_working_frames(
    example: Example,
    untimed_fps: float,
    working_size: Callable[[sampling.Size], sampling.Size],
    fps: float | None,
) -> Footage:
    """Frames that are separate images come as they are. Clips read `fps` frames a second, or any if None."""

    def open_original() -> Footage:
        return example.storage.footage(example.path, untimed_fps)

    folder = example.copy.folder() if example.copy else None
    outline = disk_cache.load("outline", folder.name) if folder else None
    if outline:
        shape = outline.fields["geometry"]
        geometry = Geometry(**shape | {"size": tuple(shape["size"])})
        original = _Original(
            outline.arrays["timestamps"], outline.fields["duration"], geometry, open_original
        )
    else:
        footage = open_original()
        source = _frame_source(footage)
        if source is None:
            return footage
        if folder is None and source.has_plain_frames and working_size(source.size) == source.size:
            return footage
        original = _Original(source.timestamps, source.duration, source.geometry, open_original, footage)
    return _WorkingFrames(example, original, working_size(original.geometry.size), fps, folder)


def _frame_source(footage: Footage) -> FrameSource | None:
    decoder = footage.decoder if isinstance(footage, Video) else footage
    return decoder if isinstance(decoder, FrameSource) else None


@dataclasses.dataclass
class _Original:
    """The video itself. Its outline is saved with the copy, so that reading the copy never opens it."""

    timestamps: np.ndarray
    duration: float
    geometry: Geometry
    open: Callable[[], Footage]
    footage: Footage | None = None

    def source(self) -> FrameSource:
        self.footage = self.footage or self.open()
        source = _frame_source(self.footage)
        if source is None or (len(source.timestamps), source.geometry) != (
            len(self.timestamps),
            self.geometry,
        ):
            raise Unreadable("it has changed since the run began")
        return source

    def save_outline(self, key: str) -> None:
        if disk_cache.load("outline", key) is None:
            fields = {"duration": self.duration, "geometry": dataclasses.asdict(self.geometry)}
            disk_cache.save("outline", key, disk_cache.Entry(fields, {"timestamps": self.timestamps}))


class _WorkingFrames(FrameSource):
    """Its `size`, and so every box, stays in the original's pixels."""

    def __init__(
        self,
        example: Example,
        original: _Original,
        size: sampling.Size,
        fps: float | None,
        folder: pathlib.Path | None,
    ):
        geometry = original.geometry
        super().__init__(example.path, original.timestamps, original.duration, geometry)
        self._example = example
        self._original = original
        self._working_size = size
        self._fps = fps
        self._folder = folder
        stored_size = size[::-1] if geometry.transpose else size
        self._shrinker = Shrinker(None if size == geometry.size else stored_size)

    def close(self) -> None:
        if self._original.footage:
            self._original.footage.close()

    def decode(self, indices: np.ndarray) -> NumberedFrames:
        is_pending = np.ones(len(indices), bool)
        for path, members in self._parts(indices):
            if not (_exists(path) or self._make_copy(path, members, indices)):
                continue
            is_member = np.isin(indices, members)
            try:
                yield from frame_files.read_frames(path, members, indices[is_member])
            except OSError:
                with contextlib.suppress(OSError):
                    path.unlink()
            else:
                is_pending &= ~is_member
        if is_pending.any():
            yield from self._decode_original(indices[is_pending])

    def _decode_original(self, indices: np.ndarray) -> NumberedFrames:
        for index, frame in self._original.source().decode(indices):
            yield index, self._shrinker.shrink(frame)

    def _parts(self, indices: np.ndarray) -> Iterator[tuple[pathlib.Path, np.ndarray]]:
        """The files of the copy that hold these frames, or would, and all the frames of each."""
        copy = self._example.copy
        if copy is None or self._folder is None:
            return
        copy.group.mark_used()
        if copy.is_read_alike:
            parts = [indices]
        else:
            span = self._span()
            numbers = np.unique((indices - span.start) // PART_FRAMES).tolist()
            parts = [self._readable(span[number * PART_FRAMES :][:PART_FRAMES]) for number in numbers]
        for members in filter(len, parts):
            name = digest(repr((frame_files.VERSION, av.__version__, self._working_size, members.tolist())))
            yield self._folder / f"{name}{COPY_SUFFIX}", members

    def _span(self) -> range:
        """The frames from the example's first to its last."""
        begin, seconds = self._example.span(self.duration)
        first, last = sampling.frames_at(self.timestamps, np.array([begin, begin + seconds]))
        return range(first, last + 1)

    def _readable(self, frames: range) -> np.ndarray:
        """Those of these frames that some clip can show."""
        numbers = np.arange(frames.start, frames.stop)
        if self._fps is None or not frames:
            return numbers
        begin, seconds = self._example.span(self.duration)
        end = self.timestamps[frames.stop] if frames.stop < len(self.timestamps) else self.duration
        first_tick = max(0, math.floor((self.timestamps[frames.start] - begin) * self._fps) - 1)
        stop_tick = min(sampling.num_ticks(seconds, self._fps), math.ceil((end - begin) * self._fps) + 1)
        shown = sampling.frames_at(self.timestamps, begin + np.arange(first_tick, stop_tick) / self._fps)
        return np.intersect1d(numbers, shown)

    def _is_worth_copying(self, indices: np.ndarray) -> bool:
        """Judged as if each of the job's reads cost what this one does. A few clips of an hour are not."""
        copy = self._example.copy
        assert copy is not None
        if copy.is_read_alike:
            return copy.num_reads >= _MIN_SAVING
        source = self._original.source()
        span = self._span()
        cost_of_copy = source.num_decoded(np.array([span.start])) + len(span) - 1
        return copy.num_reads * source.num_decoded(indices) >= _MIN_SAVING * cost_of_copy

    def _make_copy(self, path: pathlib.Path, members: np.ndarray, indices: np.ndarray) -> bool:
        """Writes one part, or waits for whoever is writing it. False if there is to be none."""
        assert self._example.copy is not None
        group = self._example.copy.group
        # A part with a damaged frame is never copied, so that its clips fail or pass as they would anyway.
        damage_mark = path.with_suffix(".damaged")
        least_bytes = int(len(members) * math.prod(self._working_size) * _LEAST_BYTES_A_PIXEL)
        if _exists(damage_mark) or not self._is_worth_copying(indices):
            return False
        self._original.source()  # A file that cannot be opened is not a failure of the copy.
        try:
            if not group.may_fit(least_bytes):
                return False
            path.parent.mkdir(exist_ok=True)
            with locked(path.with_suffix(".lock")):
                if not (path.exists() or damage_mark.exists()):
                    try:
                        frame_files.write_frames(path, members, self._decode_original(members), group)
                    except (Unreadable, av.FFmpegError):
                        damage_mark.touch()
                    else:
                        self._original.save_outline(path.parent.name)
            return path.exists()
        except OSError:
            return False


def _exists(path: pathlib.Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 - `Path.exists` raises where the cache may not be entered.
