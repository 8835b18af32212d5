"""Still pictures as a model's input."""

import contextlib
import dataclasses
import math

import numpy as np

from vidjax.data import sampling
from vidjax.data.examples import Example
from vidjax.data.pixels import Pixels
from vidjax.errors import UserError

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_FIRST_FRAME = np.zeros(1, int)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Images(Pixels):
    """Pictures [H, W, 3]: Inception-style random crops in training, and one centre crop after it.

    Attributes:
        crop_area: the range of a training crop's share of the picture.
        crop_aspect: the range of its width over its height, relative to that of `crop_size`.
    """

    crop_area: tuple[float, float] = (0.08, 1.0)
    crop_aspect: tuple[float, float] = (3 / 4, 4 / 3)

    kind = "image"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (
            0 < self.crop_area[0] <= self.crop_area[1] <= 1 and 0 < self.crop_aspect[0] <= self.crop_aspect[1]
        ):
            raise UserError(
                "inputs.crop_area and inputs.crop_aspect must be positive (lowest, highest), the area at "
                "most 1."
            )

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
        with contextlib.closing(example.storage.footage(example.path, 1.0)) as picture:
            box = (rng and self._random_box(picture.size, rng)) or self._centre_box(picture.size)
            return picture.read(_FIRST_FRAME, box=box, size=self.crop)

    def _random_box(self, frame: sampling.Size, rng: np.random.Generator) -> sampling.Box | None:
        """None if ten draws do not fit, as in a panorama."""
        for _ in range(10):
            area = rng.uniform(*self.crop_area) * frame[0] * frame[1]
            aspect = math.exp(rng.uniform(*np.log(self.crop_aspect))) * self.crop[1] / self.crop[0]
            height, width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < height <= frame[0] and 0 < width <= frame[1]:
                return sampling.place_box(frame, (height, width), rng)
        return None

    def _centre_box(self, frame: sampling.Size) -> sampling.Box:
        scale = min(frame[0] / self.crop[0], frame[1] / self.crop[1]) / self.resize_ratio
        height, width = (max(1, int(side * scale + 1e-6)) for side in self.crop)
        return (frame[0] - height + 1) // 2, (frame[1] - width + 1) // 2, height, width
