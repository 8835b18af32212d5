"""Still images as a model's input."""

import contextlib
import dataclasses

import numpy as np

from vidjax.data import sampling
from vidjax.data.examples import Example
from vidjax.data.inputs.pixels import Pixels

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
FIRST_FRAME = np.zeros(1, int)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Images(Pixels):
    """Images [H, W, 3]: Inception-style random crops in training, and one centre crop after it.

    Attributes:
        crop_area: the range of a training crop's fraction of the image.
        crop_aspect: the range of its width over its height, relative to that of `crop_size`.
    """

    crop_area: tuple[float, float] = (0.08, 1.0)
    crop_aspect: tuple[float, float] = (3 / 4, 4 / 3)

    kind = "image"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_ranges(self.crop_area, crop_aspect=self.crop_aspect)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.crop, 3)

    @property
    def num_views(self) -> int:
        return 1

    def sample(self, example: Example, rng: np.random.Generator) -> np.ndarray:
        return self._read(example, rng)[0]

    def views(self, example: Example) -> np.ndarray:
        return self._read(example, None)

    def _read(self, example: Example, rng: np.random.Generator | None) -> np.ndarray:
        with contextlib.closing(example.storage.footage(example.path, 1.0)) as image:
            box = rng and sampling.area_box(
                image.size, self.crop, self.crop_area, self.crop_aspect, "inception", rng
            )
            box = box or sampling.centre_box(image.size, self.crop, self.resize_ratio)
            return image.read(FIRST_FRAME, box=box, size=self.crop)
