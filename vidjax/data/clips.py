"""Clips of video as a model's input."""

import contextlib
import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from vidjax.data import sampling
from vidjax.data.examples import Example
from vidjax.data.inputs import Inputs
from vidjax.data.storage import Footage
from vidjax.errors import UserError

if TYPE_CHECKING:
    import jax

Rgb = tuple[float, float, float]


@dataclasses.dataclass(frozen=True, kw_only=True)
class VideoClips(Inputs):
    """Clips [T, H, W, 3], sampled in seconds: frames are `stride / fps` apart at any rate of the file.

    Attributes:
        source_fps: the rate of frame folders and JPEG records, which have no timestamps. Unset, it is `fps`.
        crop_size: one side of a square, or (height, width).
        resize_ratio: the frame is resized to hold this multiple of the crop; 256 / 224 in the paper.
        scale_jitter: in training, height and width are each stretched by a factor from this range.
        num_clips: views along time, in evaluation and prediction.
        num_crops: views along the long side, for each of those.
        mean: subtracted from RGB in [0, 1]. Unset, it is the starting checkpoint's, or else 0.5.
        std: the result is divided by this. Unset, likewise.
    """

    num_frames: int = 32
    stride: int = 2
    fps: float = 25.0
    source_fps: float | None = None
    crop_size: int | tuple[int, int] = 224
    resize_ratio: float = 256 / 224
    scale_jitter: tuple[float, float] = (0.9, 1.33)
    num_clips: int = 4
    num_crops: int = 3
    mean: Rgb | None = None
    std: Rgb | None = None

    kind = "video"

    def __post_init__(self) -> None:
        for field in (
            "num_frames",
            "stride",
            "fps",
            "source_fps",
            "crop_size",
            "scale_jitter",
            "num_clips",
            "num_crops",
            "std",
        ):
            value = getattr(self, field)
            if value is not None and np.min(value) <= 0:
                raise UserError(f"inputs.{field} must be positive, not {value}.")
        if self.resize_ratio < 1:
            raise UserError(f"inputs.resize_ratio must be at least 1, not {self.resize_ratio}.")
        if self.scale_jitter[0] > self.scale_jitter[1]:
            raise UserError(f"inputs.scale_jitter must be (lowest, highest), not {self.scale_jitter}.")

    @property
    def crop(self) -> sampling.Size:
        return (self.crop_size, self.crop_size) if isinstance(self.crop_size, int) else self.crop_size

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.num_frames, *self.crop, 3)

    @property
    def seconds(self) -> float:
        return self.num_frames * self.stride / self.fps

    @property
    def num_views(self) -> int:
        return self.num_clips * self.num_crops

    def sample(self, example: Example, rng: np.random.Generator) -> np.ndarray:
        with self._open(example) as video:
            begin, length = self._extent(example, video)
            start = sampling.random_start(length, self.num_frames, self.stride, rng)
            resized = sampling.covering_size(video.size, self.crop, self.resize_ratio)
            box = sampling.random_box(video.size, resized, self.crop, self.scale_jitter, rng)
            return video.read(self._frame_indices(video, begin, start, length), box=box, size=self.crop)

    def views(self, example: Example) -> np.ndarray:
        with self._open(example) as video:
            begin, length = self._extent(example, video)
            starts = sampling.spread_starts(length, self.num_frames, self.stride, self.num_clips)
            resized = sampling.covering_size(video.size, self.crop, self.resize_ratio)
            # One read serves every view, so a frame that clips share is decoded once.
            frames = video.read(self._frame_indices(video, begin, starts, length).ravel(), size=resized)
        clips = frames.reshape(self.num_clips, self.num_frames, *resized, 3)
        (height, width), corners = self.crop, sampling.spread_corners(resized, self.crop, self.num_crops)
        return np.stack(
            [clip[:, top : top + height, left : left + width] for clip in clips for top, left in corners]
        )

    def to_float(self, batch: "jax.Array") -> "jax.Array":
        return batch.astype(np.float32) / 255

    def normalise(self, batch: "jax.Array") -> "jax.Array":
        return (batch - np.array(self.mean or 0.5, np.float32)) / np.array(self.std or 0.5, np.float32)

    def _open(self, example: Example) -> "contextlib.closing[Footage]":
        return contextlib.closing(example.storage.footage(example.path, self.source_fps or self.fps))

    def _extent(self, example: Example, video: Footage) -> tuple[float, int]:
        """The second at which the example begins, and its length in ticks of `fps`."""
        begin, seconds = example.span(video.duration)
        return begin, sampling.num_ticks(seconds, self.fps)

    def _frame_indices(
        self, video: Footage, begin: float, starts: np.ndarray | int, length: int
    ) -> np.ndarray:
        ticks = sampling.clip_ticks(starts, length, self.num_frames, self.stride)
        return sampling.frames_at(video.timestamps, begin + ticks / self.fps)
