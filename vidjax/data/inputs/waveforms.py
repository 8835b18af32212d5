"""Windows of audio as a model's input."""

import dataclasses
import functools

import numpy as np

from vidjax.data import sampling
from vidjax.data.examples import Example
from vidjax.data.inputs.base import Inputs
from vidjax.errors import MediaError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Waveforms(Inputs):
    """Mono windows [samples, 1] with full scale at 1. A shorter recording is followed by silence.

    Attributes:
        num_clips: windows spread over the recording, in evaluation and prediction.
    """

    seconds: float = 1.28
    sample_rate: int = 16000
    num_clips: int = 4

    kind = "audio"
    host_dtype = np.float32

    def __post_init__(self) -> None:
        self._check_positive("seconds", "sample_rate", "num_clips", "shape")

    @property
    def shape(self) -> tuple[int, ...]:
        return round(self.seconds * self.sample_rate), 1

    @property
    def sample_seconds(self) -> float:
        return self.seconds

    @property
    def num_views(self) -> int:
        return self.num_clips

    def sample(self, example: Example, rng: np.random.Generator) -> np.ndarray:
        size = self.shape[0]
        segment = _Segment(example, self.sample_rate)
        start = sampling.random_start(segment.length, size, 1, rng)
        window = segment.read(start, size)
        if segment.overshoots(window, start):
            # Folding the start back takes no second random number.
            window = segment.read(start % max(segment.recorded_length - size + 1, 1), size)
        return window[:, None]

    def views(self, example: Example) -> np.ndarray:
        size = self.shape[0]
        segment = _Segment(example, self.sample_rate)
        if segment.length <= self.num_clips * size:  # The windows cover it.
            segment.decode_whole()
        last_start = max(0, segment.length - size)
        length = segment.length
        if example.end is not None and segment.overshoots(segment.read(last_start, size), last_start):
            length = segment.recorded_length
        starts = sampling.spread_starts(length, size, 1, self.num_clips).tolist()
        windows = {start: segment.read(start, size) for start in set(starts)}
        return np.stack([windows[start] for start in starts])[..., None]

    def duration(self, example: Example) -> float:
        """Of the whole recording, in seconds."""
        whole = Example(example.path, storage=example.storage)
        return _Segment(whole, self.sample_rate).length / self.sample_rate

    def draw(self, values: np.ndarray) -> np.ndarray:
        return draw_waveform(values[:, 0], 96, 768)[None]

    def spread(self, values: np.ndarray, grid: np.ndarray) -> np.ndarray:
        """The grid's first axis is time."""
        shape = self.draw(values).shape[:3]
        weights = grid.reshape(len(grid), -1).sum(-1)
        return np.broadcast_to(weights[np.arange(shape[2]) * len(weights) // shape[2]], shape)


class _Segment:
    """An example's audio, read a window at a time. Lengths and positions are samples from its start."""

    def __init__(self, example: Example, sample_rate: int):
        self._example = example
        self._rate = sample_rate
        self._start = example.start or 0.0
        self._first = round(self._start * sample_rate)
        self._decoded: np.ndarray | None = None  # All of it, once that has been read.
        if example.end is None:
            self.length = self.recorded_length
        else:
            self.length = round((example.end - self._start) * sample_rate)
            if self.length < 1:
                raise MediaError(f"{example.path}: no audio from {self._start:g} s to {example.end:g} s")

    @functools.cached_property
    def recorded_length(self) -> int:
        """Up to the end of the recording. A segment that starts after that is broken."""
        storage = self._example.storage
        path = self._example.path
        total = storage.num_audio_samples(path, self._rate)
        if total is None:
            self._decoded = storage.audio(path, self._rate, self._start, None)
            if len(self._decoded):
                return len(self._decoded)
            total = len(storage.audio(path, self._rate, 0.0, None))
        if total <= self._first:
            end = total / self._rate
            raise MediaError(
                f"{path}: a segment starts at {self._start:g} s, but the audio ends at {end:g} s"
            )
        return total - self._first

    def decode_whole(self) -> None:
        """Serves later windows from one read."""
        self._decoded = self.read(0, self.length)

    def read(self, start: int, size: int) -> np.ndarray:
        """float32 [size], with silence after the segment's end."""
        path = self._example.path
        count = min(size, self.length - start)
        if self._decoded is None:
            seconds = (self._first + start) / self._rate
            window = self._example.storage.audio(path, self._rate, seconds, count / self._rate)
        else:
            window = self._decoded[start : start + count]
        if not np.isfinite(window).all():
            raise MediaError(f"{path}: some samples are not finite")
        return np.pad(window, (0, size - len(window)))

    def overshoots(self, window: np.ndarray, start: int) -> bool:
        """Whether the segment runs past the recording's end within this window."""
        end = min(start + len(window), self.length)
        # Finding the recording's end can take a pass over it, so that waits for a silent last sample.
        return window[end - start - 1] == 0 and self.recorded_length < end


def draw_waveform(sound: np.ndarray, height: int, width: int) -> np.ndarray:
    """[height, width, 3]: the lowest and highest sample in each column, scaled to the loudest."""
    edges = np.arange(width) * len(sound) // width
    sound = sound / (np.abs(sound).max() or 1)
    levels = np.linspace(1, -1, height)[:, None]
    inside = (np.minimum.reduceat(sound, edges) - 1 / height <= levels) & (
        levels <= np.maximum.reduceat(sound, edges) + 1 / height
    )
    return np.where(inside[..., None], (0.1, 0.3, 0.7), 0.93)
