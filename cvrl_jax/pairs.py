"""The paper's temporal augmentation: two clips of one video, with a random gap between their starts."""

import bisect
import dataclasses
from collections.abc import Callable
from typing import Literal

import numpy as np

from vidjax.data import Example, VideoClips, sampling
from vidjax.data.inputs.clips import Draw
from vidjax.data.storage import Footage
from vidjax.errors import UserError, check_choice

Interval = Literal[
    "falling_linear", "falling_root", "falling_square", "uniform", "rising_linear", "rising_square", "none"
]
Crops = Literal["each_clip", "each_frame", "centre"]

# Cumulative distribution functions of the gap, as a fraction x of the number of possible starts. The paper
# compares the first six. The best, and the only one in the official code, has a density that falls linearly.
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
    """The first frames of two clips, in a video of `length` frames at the sampling rate."""
    num_starts = length - (num_frames - 1) * stride
    if num_starts <= 0:
        # The video is shorter than a clip, so the clips loop and can start anywhere.
        if interval == "none":
            return np.repeat(rng.integers(length, size=1), 2)
        return rng.integers(length, size=2)

    # Inverse transform sampling: the largest gap whose cumulative probability is at most a uniform draw.
    cdf = GAP_DISTRIBUTIONS[interval]
    draw = rng.random()
    gap = bisect.bisect_right(range(num_starts), draw, key=lambda gap: cdf(gap / num_starts)) - 1

    earlier_start = rng.integers(num_starts - gap)
    return rng.permutation(np.array([earlier_start, earlier_start + gap]))


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClipPairs(VideoClips):
    """A training sample is [2, T, H, W, 3], decoded in one pass. Evaluation takes single clips.

    Attributes:
        interval: how the gap between the clips is distributed. With "none" they show the same frames.
        crops: "each_clip" draws one random crop for each clip. The others are the paper's ablations.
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

    def _draw(self, example: Example, video: Footage, rng: np.random.Generator) -> Draw:
        begin, length = self._extent(example, video)
        starts = pair_starts(length, self.num_frames, self.stride, self.interval, rng)
        indices = self._frame_indices(video, begin, starts, length).ravel()
        if self.crops == "centre":
            boxes = [sampling.centre_box(video.size, self.crop, self.resize_ratio)] * len(indices)
        elif self.crops == "each_clip":
            first_box = self._random_box(video.size, rng)
            second_box = self._random_box(video.size, rng)
            boxes = [first_box] * self.num_frames + [second_box] * self.num_frames
        else:
            boxes = [self._random_box(video.size, rng) for _ in indices]
        return Draw(starts[0], indices, boxes)

    def draw_sample(self, values: np.ndarray, target: np.ndarray) -> np.ndarray:
        """For previews: draws the second clip below the first."""
        return np.concatenate(values, axis=1)
