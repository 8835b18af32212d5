"""Masks: images whose values are the numbers of classes."""

import dataclasses
import io
from typing import ClassVar

import numpy as np
from PIL import Image, ImageOps

from vidjax.data.sampling import Size
from vidjax.data.storage import Storage
from vidjax.errors import MediaError, UserError, listing, naming
from vidjax.storage import (
    as_path,
)

IGNORED = 255  # In any mask. So there can be 255 classes.
MAX_STRAY_FRACTION = 0.02  # Of a black and white mask's pixels, how many may be neither.


@dataclasses.dataclass(frozen=True, slots=True)
class Masked(Storage):
    """An image with a mask. `class_names` has the name of each value, from 0.

    Attributes:
        is_black_and_white: 255 stands for class 1, and is not ignored. A stray value goes to the nearer.
    """

    mask_path: str
    class_names: tuple[str, ...]
    is_black_and_white: bool = False

    has_mask: ClassVar[bool] = True

    def mask(self, path: str) -> np.ndarray:
        """uint8 [H, W]. One that does not fit is no `MediaError`: skipping it would hide a wrong dataset."""
        values = read_mask(self.mask_path)
        size = image_size(path)
        if values.shape != size:
            raise UserError(
                f"The mask {self.mask_path} is {values.shape[1]}x{values.shape[0]}, but {path} is "
                f"{size[1]}x{size[0]}. Resize the mask by nearest neighbour."
            )
        if self.is_black_and_white:
            strays = values[(values != 0) & (values != IGNORED)]
            if strays.size > MAX_STRAY_FRACTION * values.size:
                raise UserError(
                    f"The mask {self.mask_path} holds the values {listing(np.unique(strays))}, but the other "
                    f"masks hold only 0 and {IGNORED}. Save it like them."
                )
            values = (values > IGNORED // 2).astype(np.uint8)
        if len(outside := np.unique(values[(values >= len(self.class_names)) & (values != IGNORED)])):
            raise UserError(
                f"The mask {self.mask_path} holds the values {listing(outside)}, but the classes run from 0 "
                f"to {len(self.class_names) - 1}. Name each value in the class file, or set those pixels to "
                f"{IGNORED}, which is ignored. A mask must be resized by nearest neighbour."
            )
        return values


def image_size(path: str) -> Size:
    return Storage().footage(path, 1.0).size


def read_mask(path: str) -> np.ndarray:
    """The grey levels of a PNG, or the indices if it has a palette of colours."""
    with naming(path):
        data = as_path(path).read_bytes()
    try:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(data), formats=("PNG", "BMP", "TIFF", "GIF")))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise MediaError(f"{path}: the mask is damaged, or is not a PNG") from error
    values = np.asarray(image)
    if image.mode == "P":
        # A PNG optimiser stores a grey mask as a palette of just the levels that it holds.
        palette = np.reshape(image.getpalette() or (), (-1, 3))
        used = np.flatnonzero(np.bincount(values.ravel()))
        is_for_viewing = np.allclose(palette[:, 0], np.linspace(0, 255, len(palette)), atol=1)
        if len(used) == len(palette) and not np.ptp(palette, axis=1).any() and not is_for_viewing:
            values = palette[values, 0]
    elif values.ndim == 3:
        colours = values[..., : 3 if values.shape[2] > 2 else 1]  # Without alpha.
        if (colours != colours[..., :1]).any():
            raise UserError(
                f"The mask {path} is in colour, so its classes are unknown. Save each pixel's class number "
                "in a grey or palette PNG. For ADE20K, use the 150-class release, ADEChallengeData2016."
            )
        values = colours[..., 0]
    if values.min() < 0 or values.max() > IGNORED or values.dtype.kind == "f":
        raise UserError(
            f"The mask {path} must hold whole numbers from 0 to {IGNORED}, but goes up to {values.max()}."
        )
    return values.astype(np.uint8)


def mask_colours() -> np.ndarray:
    """uint8 [256, 3]. Neighbouring classes get distant hues, and `IGNORED` is black."""
    numbers = np.arange(256)
    shades = np.stack([numbers * 0.618 % 1, 0.9 - numbers // 3 % 2 * 0.35, 1 - numbers % 3 * 0.17], axis=-1)
    colours = Image.frombytes("HSV", (256, 1), (shades * 255).astype(np.uint8).tobytes()).convert("RGB")
    return np.where(numbers[:, None] == IGNORED, 0, np.asarray(colours)[0]).astype(np.uint8)
