"""Turns deep and transparent images into 8-bit RGB that keeps their contrast."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image

BACKGROUND = (128, 128, 128)  # Both black and white drawings stand out on it.

# Floats run to 1, and sensors put 8, 10, 12, 14 or 16 bits in a wider integer without saying which.
_USUAL_WHITES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_MIN_FILLED_FRACTION = 1 / 8


class Levels(NamedTuple):
    """The stored values that become 0 and 255."""

    black: float
    white: float


def choose_levels(frames: Iterable[np.ndarray]) -> Levels:
    """The smallest usual range that holds all frames [H, W, C]; or their own, if that leaves them flat."""
    lowest = np.inf
    highest = -np.inf
    for frame in frames:
        colours, _ = _split_alpha(frame)
        finite = colours[np.isfinite(colours)] if colours.dtype.kind == "f" else colours
        if finite.size:
            lowest = min(lowest, float(finite.min()))
            highest = max(highest, float(finite.max()))
    white = next((white for white in _USUAL_WHITES if highest <= white), None)
    if highest <= lowest:  # There is no contrast to keep.
        return Levels(0, white or highest)
    if white is None or lowest < 0 or highest - lowest < _MIN_FILLED_FRACTION * white:
        return Levels(lowest, highest)
    return Levels(0, white)


def to_8_bits(frame: np.ndarray, levels: Levels) -> Image.Image:
    """Of grey or RGB [H, W, C], with or without alpha. NaN becomes black."""
    colours, alpha = _split_alpha(frame)
    fractions = (colours.astype(np.float64) - levels.black) / (levels.white - levels.black)
    image = Image.fromarray(_quantise(fractions if colours.shape[2] == 3 else fractions[..., 0]))
    if alpha is not None:
        opaque = 1 if alpha.dtype.kind == "f" else choose_levels([alpha[..., None]]).white
        image.putalpha(Image.fromarray(_quantise(alpha / opaque)))
    return image


def to_rgb(image: Image.Image) -> Image.Image:
    """Of an 8-bit image. What is transparent shows the background."""
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    rgba = image.convert("RGBA")
    rgb = Image.new("RGB", image.size, BACKGROUND)
    rgb.paste(rgba, mask=rgba)
    return rgb


def _split_alpha(frame: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    has_alpha = frame.shape[2] in (2, 4)
    return (frame[..., :-1], frame[..., -1]) if has_alpha else (frame, None)


def _quantise(fractions: np.ndarray) -> np.ndarray:
    return np.round(255 * np.nan_to_num(fractions).clip(0, 1)).astype(np.uint8)
