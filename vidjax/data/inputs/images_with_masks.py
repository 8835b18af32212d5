"""Images with a class for each pixel."""

import contextlib
import dataclasses
import itertools
import math
from typing import Any

import numpy as np

from vidjax.data import sampling
from vidjax.data.examples import Example
from vidjax.data.inputs.images import FIRST_FRAME
from vidjax.data.inputs.pixels import Pixels
from vidjax.data.masks import IGNORED, Masked, mask_colours
from vidjax.errors import MediaError, UserError

_GRID = 32  # The coarsest stride of a backbone.
_MAX_ASPECT = 64


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImagesWithMasks(Pixels):
    """Images [H, W, 3]. A training sample holds its mask as a fourth channel.

    An image is first resized to hold `resize_ratio` times the crop. Evaluation and prediction cover all of
    it with overlapping windows of `crop_size`, so one compiled program serves every size.

    Attributes:
        scale_jitter: in training, it is then scaled by a factor from this range, and padded if too small.
        max_class_share: a training crop is drawn up to ten times, until no class fills more than this.
    """

    crop_size: int | tuple[int, int] = 512
    resize_ratio: float = 1.0
    scale_jitter: sampling.Range = (0.5, 2.0)
    max_class_share: float = 0.75

    kind = "masked_image"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_ranges(scale_jitter=self.scale_jitter)
        if any(side % _GRID for side in self.crop):
            raise UserError(
                f"For segmentation, inputs.crop_size must be a multiple of {_GRID}, not {self.crop_size}."
            )

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.crop, 3)

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return (*self.crop, 4)

    @property
    def num_views(self) -> int:
        return 1

    def sample(self, example: Example, rng: np.random.Generator) -> np.ndarray:
        if not isinstance(example.storage, Masked):
            raise UserError(f"{example.path} has no mask.")
        mask = example.storage.mask(example.path)
        frame = (len(mask), mask.shape[1])
        scale = sampling.covering_size(frame, self.crop, self.resize_ratio)[0] / frame[0]
        scale *= rng.uniform(*self.scale_jitter)
        height, width = (
            min(side, max(1, round(kept / scale))) for side, kept in zip(frame, self.crop, strict=True)
        )
        size = (min(self.crop[0], math.ceil(height * scale)), min(self.crop[1], math.ceil(width * scale)))
        rows, columns = (
            ((np.arange(new) + 0.5) * old / new).astype(int)
            for old, new in zip((height, width), size, strict=True)
        )
        for _ in range(10):
            box = sampling.place_box(frame, (height, width), rng)
            labels = mask[np.ix_(box[0] + rows, box[1] + columns)]
            counts = np.bincount(labels.ravel(), minlength=256)[:IGNORED]
            if counts.any() and counts.max() <= self.max_class_share * counts.sum():
                break
        blank = np.array([*np.round(255 * np.array(self.mean or (0.5,) * 3)), IGNORED], np.uint8)
        sample = np.tile(blank, (*self.crop, 1))
        with contextlib.closing(example.storage.footage(example.path, 1.0)) as image:
            sample[: size[0], : size[1]] = np.dstack([image.read(FIRST_FRAME, box=box, size=size)[0], labels])
        return sample

    def views(self, example: Example) -> np.ndarray:
        with contextlib.closing(example.storage.footage(example.path, 1.0)) as image:
            if max(image.size) > _MAX_ASPECT * min(image.size):
                raise MediaError(
                    f"{example.path}: one side is past the limit of {_MAX_ASPECT} times the other"
                )
            size, corners = self._windows(image.size)
            pixels = image.read(FIRST_FRAME, size=size)[0]
        return np.stack(
            [pixels[top : top + self.crop[0], left : left + self.crop[1]] for top, left in corners]
        )

    def join_views(self, example: Example, outputs: np.ndarray) -> np.ndarray:
        """Lays the windows' maps [views, h, w, K] into one [1, H, W, K], with the mean where they overlap."""
        size, corners = self._windows(image_size(example))
        _, height, width, count = outputs.shape
        stride = self.crop[0] // height
        total = np.zeros((size[0] // stride, size[1] // stride, count), np.float32)
        uses = np.zeros_like(total[..., :1])
        for (top, left), output in zip(corners, outputs, strict=True):
            window = np.s_[top // stride : top // stride + height, left // stride : left // stride + width]
            total[window] += output
            uses[window] += 1
        return (total / uses)[None]

    def unpack(self, samples: Any, targets: Any) -> tuple[Any, Any]:
        return self.to_float(samples[..., :3]), samples[..., 3]

    def draw_sample(self, values: np.ndarray, target: np.ndarray) -> np.ndarray:
        colours = mask_colours()[target] / 255
        return np.stack([values, (values + colours) / 2, colours])

    def _windows(self, frame: sampling.Size) -> tuple[sampling.Size, list[tuple[int, int]]]:
        """The size that an image is scored at, and its windows' corners: 2/3 of a window apart at most."""
        height, width = (
            round(side / _GRID) * _GRID
            for side in sampling.covering_size(frame, self.crop, self.resize_ratio)
        )
        starts = (
            [*range(0, side - kept, max(1, 2 * kept // 3 // _GRID) * _GRID), side - kept]
            for side, kept in zip((height, width), self.crop, strict=True)
        )
        return (height, width), list(itertools.product(*starts))


def image_size(example: Example) -> sampling.Size:
    with contextlib.closing(example.storage.footage(example.path, 1.0)) as image:
        return image.size
