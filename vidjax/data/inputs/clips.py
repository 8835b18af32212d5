"""Clips of video as a model's input."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from vidjax.data import sampling
from vidjax.data.examples import Example
from vidjax.data.inputs.pixels import Pixels
from vidjax.data.storage import Footage
from vidjax.errors import MediaError, UserError, check_choice

logger = logging.getLogger(__name__)

FrameSampling = Literal["stride", "span", "segments"]

# Views of a frame that is more crops long than this are cut before resizing: most of it is in no view.
_MAX_ELONGATION = 8
_MIN_WORKING_SIDE = 96  # Crops are placed on whole pixels, which in a smaller frame would be coarse.
_MAX_WORKING_SCALE = 0.8  # Shrinking by less would blur a frame and save little.


class Draw(NamedTuple):
    """The random choices of one training sample: its first tick, and the index and box of each frame."""

    start: int
    indices: np.ndarray
    boxes: list[sampling.Box]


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
        shrink: whether a large video's frames are first shrunk to `working_size`, at which training keeps
            them on disk. A model that was stored without this field has it off.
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
    shrink: bool = True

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

    @property
    def needed_fps(self) -> float | None:
        """Clips show only the frames at this rate. None if they can show any."""
        return None if self.frame_sampling == "segments" else self.fps

    def needed_size(self, frame: sampling.Size) -> sampling.Size:
        """The least size of such a frame at which the smallest crop has as many pixels as a model takes."""
        if self.crop_area:
            training_scale = math.sqrt(math.prod(self.crop) / (self.crop_area[0] * math.prod(frame)))
        else:
            training_scale = self._covering_scale(frame, self.crop) * self.scale_jitter[1]
        scale = max(training_scale, self._covering_scale(frame, self._view), _MIN_WORKING_SIDE / min(frame))
        if scale >= 1:
            return frame
        height, width = (min(side, 2 * math.ceil(round(side * scale) / 2)) for side in frame)
        return height, width

    def working_size(self, frame: sampling.Size) -> sampling.Size:
        """The size from which crops are cut, in training and after it."""
        needed = self.needed_size(frame)
        return needed if self.shrink and needed[0] <= _MAX_WORKING_SCALE * frame[0] else frame

    def check_examples(self, examples: Sequence[Example]) -> None:
        enlarged = []
        for example in examples:
            self._check_prepared(example)
            kept = example.storage.reduction
            was_shrunk = kept and kept.short_side and min(kept.size) >= kept.short_side - 1
            if kept and was_shrunk and self._covering_scale(kept.size, self._view) > 1:
                enlarged.append(kept)
        if enlarged:
            logger.warning(
                f"{len(enlarged)} videos were prepared at a short side of {enlarged[0].short_side}, and "
                "these inputs enlarge them. If the originals are larger, `vidjax prepare --config` keeps "
                "their detail."
            )

    def sample(self, example: Example, rng: np.random.Generator) -> np.ndarray:
        return self._read_samples(example, [rng])[0]

    def samples(self, example: Example, rngs: Sequence[np.random.Generator]) -> list[np.ndarray]:
        has_own_sample = type(self).sample is not VideoClips.sample
        if has_own_sample:
            return super().samples(example, rngs)
        return self._read_samples(example, rngs)

    def _read_samples(self, example: Example, rngs: Sequence[np.random.Generator]) -> list[np.ndarray]:
        with self._open(example) as video:
            begin, length = self._extent(example, video)
            draws = [self._draw(example, video, rng) for rng in rngs]
            try:
                indices = np.concatenate([draw.indices for draw in draws])
                boxes = [box for draw in draws for box in draw.boxes]
                clips = np.split(video.read(indices, box=boxes, size=self.crop), len(draws))
            except MediaError:
                if len(draws) == 1:
                    raise
                # Read one by one, they fail just as they would in `sample`.
                clips = [video.read(draw.indices, box=draw.boxes, size=self.crop) for draw in draws]
        return [
            self._finish(example, clip[None], begin, draw.start, length).reshape(self.sample_shape)
            for clip, draw in zip(clips, draws, strict=True)
        ]

    def _draw(self, example: Example, video: Footage, rng: np.random.Generator) -> Draw:
        begin, length = self._extent(example, video)
        start = sampling.random_start(length, self.num_frames, self.stride, rng)
        if self.frame_sampling == "segments":
            shown = self._shown_frames(example, video)
            indices = shown[sampling.random_in_segments(len(shown), self.num_frames, rng)]
        else:
            indices = self._frame_indices(video, begin, start, length)
        return Draw(start, indices, [self._random_box(video.size, rng)] * self.num_frames)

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
        from vidjax.data.inputs.working_frames import open_working_frames

        self._check_prepared(example)
        if not self.shrink:
            return contextlib.closing(example.storage.footage(example.path, self.untimed_fps))
        video = open_working_frames(example, self.untimed_fps, self.working_size, self.needed_fps)
        return contextlib.closing(video)

    def _check_prepared(self, example: Example) -> None:
        """Refuses a video that was prepared for a config that reads less."""
        kept = example.storage.reduction
        if kept is None or kept.source_size is None:
            return
        height, width = self.needed_size(kept.source_size)
        # Prepared sides are even, so an odd one may have lost a pixel.
        if height > kept.size[0] + 1 or width > kept.size[1] + 1:
            lack = f"is {kept.size[1]}x{kept.size[0]}, and these inputs read it at {width}x{height}"
        elif kept.fps and not (self.needed_fps and (kept.fps / self.needed_fps).is_integer()):
            wanted = f"{self.needed_fps:g} a second" if self.needed_fps else "all of them"
            lack = f"has {kept.fps:g} frames a second, and these inputs read {wanted}"
        else:
            return
        raise UserError(
            f"{example.path} was prepared for another config: it {lack}. Use the original videos, or "
            "run `vidjax prepare` on them with this config."
        )

    def _covering_scale(self, frame: sampling.Size, crop: sampling.Size) -> float:
        """By which a frame is resized to hold `resize_ratio` times the crop."""
        return max(round(side * self.resize_ratio) / whole for side, whole in zip(crop, frame, strict=True))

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
