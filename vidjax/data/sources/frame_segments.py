"""Turns segments given in frame numbers into seconds, by each video's own frame times."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from vidjax.data.examples import MEDIA_FILE, Example
from vidjax.data.kinds import SUFFIXES, suffix_of
from vidjax.data.storage import FrameFolder, Storage
from vidjax.data.workers import Workers
from vidjax.errors import MediaError, UserError
from vidjax.storage import as_path

# The start, in seconds, of a segment whose video cannot be read: it stays broken even if the file comes back.
_PAST_ANY_END = 1e9


@dataclasses.dataclass(frozen=True, slots=True)
class FrameRange(Storage):
    """Frames `first` to `stop - 1` of a video, or to its end. It stands in until `TimedExamples` is read."""

    first: int
    stop: int | None


def storage_for(where: str, path: str, frames: FrameRange) -> Storage:
    """A folder of frames has no times, and is cut by the numbers themselves."""
    suffix = suffix_of(path)
    if suffix in SUFFIXES["audio"]:
        raise UserError(f"{where}: {path} is audio, which has no frames. Give the segment in seconds.")
    if suffix in SUFFIXES["video"] or not as_path(path).is_dir():
        return frames
    if frames.stop is None:
        raise UserError(f"{where}: a segment of a folder of frames needs its end frame.")
    return FrameFolder(frames.first, frames.stop - frames.first)


def with_times(examples: Sequence[Example]) -> Sequence[Example]:
    has_frames = any(isinstance(example.storage, FrameRange) for example in examples)
    return TimedExamples(examples) if has_frames else examples


class TimedExamples(Sequence[Example]):
    """Examples whose videos are indexed when first asked for: once each, however many segments they have."""

    def __init__(self, examples: Sequence[Example]):
        self._examples = list(examples)
        self._pending: dict[str, list[int]] = defaultdict(list)  # Positions in `_examples`, by video.
        for position, example in enumerate(examples):
            if isinstance(example.storage, FrameRange):
                self._pending[example.path].append(position)

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        self._convert(self._examples[index].path)
        return self._examples[index]

    def __iter__(self) -> Iterator[Example]:
        if self._pending:
            list(Workers(processes=False).map(self._convert, list(self._pending)))
        return iter(self._examples)

    def _convert(self, path: str) -> None:
        from vidjax.data.media import Video

        positions = self._pending.get(path)
        if not positions:
            return
        try:
            with Video(path) as video:
                edges = [*video.timestamps.tolist(), video.duration]  # [N + 1] seconds.
        except MediaError:  # It is reported where the example is read, like any broken file.
            edges = [_PAST_ANY_END]
        for position in positions:
            example = self._examples[position]
            if isinstance(frames := example.storage, FrameRange):
                start = edges[min(frames.first, len(edges) - 1)]
                end = None if frames.stop is None else edges[min(frames.stop, len(edges) - 1)]
                self._examples[position] = dataclasses.replace(
                    example, start=start, end=end, storage=MEDIA_FILE
                )
        self._pending.pop(path, None)
