"""What the inputs made of pixels share."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from vidjax.data import sampling
from vidjax.data.inputs.base import Inputs
from vidjax.errors import UserError

if TYPE_CHECKING:
    import jax

type Rgb = tuple[float, float, float]

LUMA = (0.2989, 0.587, 0.114)  # Each channel's weight in grey.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pixels(Inputs):
    """uint8 RGB on the host.

    Attributes:
        crop_size: one side of a square, or (height, width).
        resize_ratio: for a fixed crop, the frame is resized to hold this multiple of it.
        mean: subtracted from RGB in [0, 1]. Unset, it is the starting checkpoint's, or else 0.5.
        std: the result is divided by this. Unset, likewise.
    """

    crop_size: int | tuple[int, int] = 224
    resize_ratio: float = 256 / 224
    mean: Rgb | None = None
    std: Rgb | None = None

    def __post_init__(self) -> None:
        self._check_positive("crop_size", "std")
        if self.resize_ratio < 1:
            raise UserError(f"inputs.resize_ratio must be at least 1, not {self.resize_ratio}.")

    @property
    def crop(self) -> sampling.Size:
        return (self.crop_size, self.crop_size) if isinstance(self.crop_size, int) else self.crop_size

    def _check_ranges(self, area: sampling.Range | None = None, **ranges: sampling.Range) -> None:
        for field, (lowest, highest) in (ranges | ({"crop_area": area} if area else {})).items():
            if not 0 < lowest <= highest:
                raise UserError(
                    f"inputs.{field} must be (lowest, highest), both positive, not {lowest, highest}."
                )
        if area and area[1] > 1:
            raise UserError(f"inputs.crop_area holds fractions of the frame, at most 1, not {area}.")

    def to_float(self, batch: "jax.Array") -> "jax.Array":
        return batch.astype(np.float32) / 255

    def normalise(self, batch: "jax.Array", dtype: "jax.typing.DTypeLike") -> "jax.Array":
        return (
            (batch - np.array(self.mean or 0.5, np.float32)) / np.array(self.std or 0.5, np.float32)
        ).astype(dtype)

    def draw(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, *values.shape[-3:])

    def spread(self, values: np.ndarray, grid: np.ndarray) -> np.ndarray:
        import jax

        frames = Pixels.draw(self, values).shape[:3]
        return np.asarray(jax.image.resize(grid.reshape(-1, *grid.shape[-2:]), frames, "linear"))
