"""Clips of video as a model's input."""

import contextlib
import dataclasses

import numpy as np

from vidjax.data import sampling
from vidjax.data.examples import Example
from vidjax.data.pixels import Pixels
from vidjax.data.storage import Footage
from vidjax.errors import UserError


@dataclasses.dataclass(frozen=True, kw_only=True)
class VideoClips(Pixels):
    """Clips [T, H, W, 3], sampled in seconds: frames are `stride / fps` apart at any rate of the file.

    Attributes:
        source_fps: the rate of frame folders and JPEG records, which have no timestamps. Unset, it is `fps`.
        scale_jitter: in training, height and width are each stretched by a factor from this range.
        num_clips: views along time, in evaluation and prediction.
        num_crops: views along the long side, for each of those.
    """

    num_frames: int = 32
    stride: int = 2
    fps: float = 25.0
    source_fps: float | None = None
    scale_jitter: tuple[float, float] = (0.9, 1.33)
    num_clips: int = 4
    num_crops: int = 3

    kind = "video"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_positive(
            "num_frames", "stride", "fps", "source_fps", "scale_jitter", "num_clips", "num_crops"
        )
        if self.scale_jitter[0] > self.scale_jitter[1]:
            raise UserError(f"inputs.scale_jitter must be (lowest, highest), not {self.scale_jitter}.")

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
            clip = video.read(self._frame_indices(video, begin, start, length), box=box, size=self.crop)
        return self._finish(example, clip[None], begin, start, length)[0]

    def views(self, example: Example) -> np.ndarray:
        with self._open(example) as video:
            begin, length = self._extent(example, video)
            starts = sampling.spread_starts(length, self.num_frames, self.stride, self.num_clips)
            resized = sampling.covering_size(video.size, self.crop, self.resize_ratio)
            # One read serves every view, so a frame that clips share is decoded once.
            frames = video.read(self._frame_indices(video, begin, starts, length).ravel(), size=resized)
        clips = frames.reshape(self.num_clips, self.num_frames, *resized, 3)
        (height, width), corners = self.crop, sampling.spread_corners(resized, self.crop, self.num_crops)
        crops = [
            np.stack([clip[:, top : top + height, left : left + width] for top, left in corners])
            for clip in clips
        ]
        return np.concatenate(
            [
                self._finish(example, views, begin, start, length)
                for views, start in zip(crops, starts, strict=True)
            ]
        )

    def _finish(
        self, example: Example, clips: np.ndarray, begin: float, start: int, length: int
    ) -> np.ndarray:
        """Lets a subclass add to the crops [crops, T, H, W, 3] of one clip."""
        return clips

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
