"""Two clips of one video, at a random interval (section 3.2)."""

import bisect
import dataclasses
from collections.abc import Callable
from typing import Literal

import numpy as np

from vidjax.data import Example, VideoClips, sampling
from vidjax.errors import UserError, check_choice

Interval = Literal[
    "falling_linear", "falling_root", "falling_square", "uniform", "rising_linear", "rising_square", "none"
]
Crops = Literal["each_clip", "each_frame", "centre"]

# The distribution function of the gap, as a share of the possible starts. The paper's six, in its order.
GAP_DISTRIBUTIONS: dict[str, Callable[[float], float]] = {
    "falling_linear": lambda x: 2 * x - x**2,
    "falling_root": lambda x: 3 * x - 2 * x**1.5,
    "falling_square": lambda x: (3 * x - x**3) / 2,
    "uniform": lambda x: x,
    "rising_linear": lambda x: x**2,
    "rising_square": lambda x: x**3,
    "none": lambda x: float(x > 0),
}


def pair_starts(
    length: int, num_frames: int, stride: int, interval: Interval, rng: np.random.Generator
) -> np.ndarray:
    """The first ticks of two clips. In a video shorter than a clip they are independent, and wrap."""
    count = length - (num_frames - 1) * stride
    if count <= 0:
        return np.resize(rng.integers(length, size=1 if interval == "none" else 2), 2)
    distribution = GAP_DISTRIBUTIONS[interval]
    gap = bisect.bisect_right(range(count), rng.random(), key=lambda gap: distribution(gap / count)) - 1
    return rng.permutation(rng.integers(count - gap) + np.array([0, gap]))


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClipPairs(VideoClips):
    """A training sample is [2, T, H, W, 3], decoded in one pass. The views are single clips.

    Attributes:
        interval: how the gap between the clips is distributed. With "none" they show the same frames.
        crops: one random crop for each clip. The others are the paper's ablations.
    """

    num_frames: int = 16
    crop_area: sampling.Range | None = (0.3, 1.0)
    crop_aspect: sampling.Range = (0.5, 2.0)
    crop_rule: sampling.CropRule = "tensorflow"
    num_clips: int = 1
    num_crops: int = 1
    interval: Interval = "falling_linear"
    crops: Crops = "each_clip"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("inputs.interval", self.interval, Interval)
        check_choice("inputs.crops", self.crops, Crops)
        if self.frame_sampling == "segments":
            raise UserError("Two clips at an interval cannot use inputs.frame_sampling='segments'.")

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return (2, *self.shape)

    def sample(self, example: Example, rng: np.random.Generator) -> np.ndarray:
        with self._open(example) as video:
            begin, length = self._extent(example, video)
            starts = pair_starts(length, self.num_frames, self.stride, self.interval, rng)
            indices = self._frame_indices(video, begin, starts, length).ravel()
            if self.crops == "centre":
                boxes = [sampling.centre_box(video.size, self.crop, self.resize_ratio)]
            else:
                boxes = [
                    self._random_box(video.size, rng)
                    for _ in (starts if self.crops == "each_clip" else indices)
                ]
            each_frame = [box for box in boxes for _ in range(len(indices) // len(boxes))]
            return video.read(indices, box=each_frame, size=self.crop).reshape(self.sample_shape)

    def draw_sample(self, values: np.ndarray, target: np.ndarray) -> np.ndarray:
        """The second clip is below the first."""
        return np.concatenate(values, axis=1)
