"""Clips of video as a model's input."""

import contextlib
import dataclasses
from typing import Literal

import numpy as np

from vidjax.data import sampling
from vidjax.data.examples import Example
from vidjax.data.inputs.pixels import Pixels
from vidjax.data.storage import Footage
from vidjax.errors import check_choice

FrameSampling = Literal["stride", "span", "segments"]

# Views of a frame that is more crops long than this are cut before resizing: most of it is in no view.
_MAX_ELONGATION = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class VideoClips(Pixels):
    """Clips [T, H, W, 3], sampled in seconds: frames are `stride / fps` apart at any rate of the file.

    Attributes:
        frame_sampling: with "stride" a short video loops. "span" spreads the frames over the clip's whole
            length, and holds a short video's last frame. "segments" cuts the whole video into `num_frames`
            equal parts, and takes a frame from each.
        source_fps: the rate of frame folders and JPEG records, which have no timestamps. Unset, it is `fps`.
        scale_jitter: in training, height and width are each stretched by a factor from this range.
        crop_area: in place of that, the range of a training crop's fraction of the frame.
        crop_aspect: the range of that crop's width over its height, relative to that of `crop_size`.
        crop_rule: how it is drawn; see `sampling.area_box`.
        view_size: the side of the crops in evaluation and prediction, if it is not `crop_size`.
        num_clips: views along time, in evaluation and prediction.
        num_crops: views along the long side, for each of those.
    """

    num_frames: int = 32
    stride: int = 2
    fps: float = 25.0
    frame_sampling: FrameSampling = "stride"
    source_fps: float | None = None
    scale_jitter: sampling.Range = (0.9, 1.33)
    crop_area: sampling.Range | None = None
    crop_aspect: sampling.Range = (3 / 4, 4 / 3)
    crop_rule: sampling.CropRule = "inception"
    view_size: int | None = None
    num_clips: int = 4
    num_crops: int = 3

    kind = "video"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_positive(
            "num_frames", "stride", "fps", "source_fps", "view_size", "num_clips", "num_crops"
        )
        self._check_ranges(self.crop_area, scale_jitter=self.scale_jitter, crop_aspect=self.crop_aspect)
        check_choice("inputs.frame_sampling", self.frame_sampling, FrameSampling)
        check_choice("inputs.crop_rule", self.crop_rule, sampling.CropRule)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.num_frames, *self.crop, 3)

    @property
    def host_shape(self) -> tuple[int, ...]:
        return (self.num_frames, *self._view, 3)

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return self.shape if self.view_size else self.host_shape

    @property
    def seconds(self) -> float:
        return self.num_frames * self.stride / self.fps

    @property
    def sample_seconds(self) -> float:
        return self.seconds

    @property
    def untimed_fps(self) -> float:
        return self.source_fps or self.fps

    @property
    def num_views(self) -> int:
        return self.num_clips * self.num_crops

    def sample(self, example: Example, rng: np.random.Generator) -> np.ndarray:
        with self._open(example) as video:
            begin, length = self._extent(example, video)
            start = sampling.random_start(length, self.num_frames, self.stride, rng)
            if self.frame_sampling == "segments":
                shown = self._shown_frames(example, video)
                indices = shown[sampling.random_in_segments(len(shown), self.num_frames, rng)]
            else:
                indices = self._frame_indices(video, begin, start, length)
            clip = video.read(indices, box=self._random_box(video.size, rng), size=self.crop)
        return self._finish(example, clip[None], begin, start, length)[0]

    def views(self, example: Example) -> np.ndarray:
        with self._open(example) as video:
            begin, length = self._extent(example, video)
            starts, indices = self._spread_clips(example, video)
            crops = self._read_crops(video, indices)
        views = [
            self._finish(example, clip_crops, begin, start, length)
            for clip_crops, start in zip(crops, starts, strict=True)
        ]
        return np.concatenate(views)

    def frame_times(self, example: Example) -> np.ndarray:
        """The second [clips, T] in its recording of each frame that `views` shows."""
        with self._open(example) as video:
            return video.timestamps[self._spread_clips(example, video)[1]]

    def _spread_clips(self, example: Example, video: Footage) -> tuple[np.ndarray, np.ndarray]:
        """The tick at which each evaluation clip starts, and its frames' indices [clips, T]."""
        begin, length = self._extent(example, video)
        starts = sampling.spread_starts(length, self.num_frames, self.stride, self.num_clips)
        if self.frame_sampling == "segments":
            shown = self._shown_frames(example, video)
            return starts, shown[sampling.spread_in_segments(len(shown), self.num_frames, self.num_clips)]
        return starts, self._frame_indices(video, begin, starts, length)

    def _read_crops(self, video: Footage, indices: np.ndarray) -> list[np.ndarray]:
        """For each clip of `indices` [clips, T], its crops [crops, T, H, W, 3].

        One read serves every view, so a frame that clips share is decoded once.
        """
        height, width = self._view
        resized = sampling.covering_size(video.size, self._view, self.resize_ratio)
        corners = sampling.spread_corners(resized, self._view, self.num_crops)
        elongation = (resized[0] / height) / (resized[1] / width)
        if max(elongation, 1 / elongation) > _MAX_ELONGATION:
            boxes = [
                sampling.box_before_resizing((*at, height, width), resized, video.size) for at in corners
            ]
            shape = (self.num_clips, self.num_crops, self.num_frames)
            frames = video.read(
                np.broadcast_to(indices[:, None], shape).ravel(),
                box=[box for box in boxes for _ in range(self.num_frames)] * self.num_clips,
                size=self._view,
            )
            return list(frames.reshape(*shape, height, width, 3))
        clips = video.read(indices.ravel(), size=resized).reshape(*indices.shape, *resized, 3)
        return [
            np.stack([clip[:, top : top + height, left : left + width] for top, left in corners])
            for clip in clips
        ]

    def duration(self, example: Example) -> float:
        """Of the whole recording, in seconds."""
        with self._open(example) as video:
            return video.duration

    @property
    def _view(self) -> sampling.Size:
        return (self.view_size, self.view_size) if self.view_size else self.crop

    def _finish(
        self, example: Example, clips: np.ndarray, begin: float, start: int, length: int
    ) -> np.ndarray:
        """Lets a subclass add to the crops [crops, T, H, W, 3] of one clip."""
        return clips

    def _open(self, example: Example) -> "contextlib.closing[Footage]":
        return contextlib.closing(example.storage.footage(example.path, self.untimed_fps))

    def _extent(self, example: Example, video: Footage) -> tuple[float, int]:
        """The second at which the example begins, and its length in ticks of `fps`."""
        begin, seconds = example.span(video.duration)
        return begin, sampling.num_ticks(seconds, self.fps)

    def _frame_indices(
        self, video: Footage, begin: float, starts: np.ndarray | int, length: int
    ) -> np.ndarray:
        spread = sampling.span_ticks if self.frame_sampling == "span" else sampling.clip_ticks
        ticks = spread(starts, length, self.num_frames, self.stride)
        return sampling.frames_at(video.timestamps, begin + ticks / self.fps)

    def _shown_frames(self, example: Example, video: Footage) -> np.ndarray:
        """As many indices as the example has frames, evenly spaced in time."""
        begin, seconds = example.span(video.duration)
        count = sampling.num_ticks(seconds, len(video.timestamps) / video.duration)
        return sampling.frames_at(video.timestamps, begin + (np.arange(count) + 0.5) * seconds / count)

    def _random_box(self, frame: sampling.Size, rng: np.random.Generator) -> sampling.Box:
        if self.crop_area:
            box = sampling.area_box(frame, self.crop, self.crop_area, self.crop_aspect, self.crop_rule, rng)
            return box or sampling.centre_box(frame, self.crop, 1.0)
        resized = sampling.covering_size(frame, self.crop, self.resize_ratio)
        return sampling.random_box(frame, resized, self.crop, self.scale_jitter, rng)
