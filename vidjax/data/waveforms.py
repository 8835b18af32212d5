"""Windows of sound as a model's input."""

import dataclasses

import numpy as np

from vidjax.data import sampling
from vidjax.data.examples import Example
from vidjax.data.inputs import Inputs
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
    def num_views(self) -> int:
        return self.num_clips

    def sample(self, example: Example, rng: np.random.Generator) -> np.ndarray:
        sound = self._read(example)
        start = sampling.random_start(len(sound), self.shape[0], 1, rng)
        return sound[start : start + self.shape[0], None]

    def views(self, example: Example) -> np.ndarray:
        sound = self._read(example)
        starts = sampling.spread_starts(len(sound), self.shape[0], 1, self.num_clips)
        return np.stack([sound[start : start + self.shape[0], None] for start in starts])

    def draw(self, values: np.ndarray) -> np.ndarray:
        return draw_waveform(values[:, 0], 96, 768)[None]

    def spread(self, values: np.ndarray, grid: np.ndarray) -> np.ndarray:
        """The grid's first axis is time."""
        shape, weights = self.draw(values).shape[:3], grid.reshape(len(grid), -1).sum(-1)
        return np.broadcast_to(weights[np.arange(shape[2]) * len(weights) // shape[2]], shape)

    def _read(self, example: Example) -> np.ndarray:
        """The whole example, at least one window long."""
        start = example.start or 0.0
        sound = example.storage.audio(
            example.path, self.sample_rate, start, None if example.end is None else example.end - start
        )
        if not len(sound):
            raise MediaError(f"{example.path}: no sound from {start:g} s on")
        if not np.isfinite(sound).all():
            raise MediaError(f"{example.path}: some samples are not finite")
        return np.pad(sound, (0, max(0, self.shape[0] - len(sound))))


def draw_waveform(sound: np.ndarray, height: int, width: int) -> np.ndarray:
    """[height, width, 3]: the lowest and highest sample in each column, scaled to the loudest."""
    edges, sound = np.arange(width) * len(sound) // width, sound / (np.abs(sound).max() or 1)
    levels = np.linspace(1, -1, height)[:, None]
    inside = (np.minimum.reduceat(sound, edges) - 1 / height <= levels) & (
        levels <= np.maximum.reduceat(sound, edges) + 1 / height
    )
    return np.where(inside[..., None], (0.1, 0.3, 0.7), 0.93)
