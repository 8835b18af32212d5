"""A predicted mask as images: the mask itself, and an overlay with a legend."""

import contextlib
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from vidjax.data.masks import mask_colours
from vidjax.data.storage import Storage
from vidjax.tasks import MaskPrediction


def mask_and_overlay(result: MaskPrediction, class_names: Sequence[str]) -> dict[str, Image.Image]:
    """Both at the image's size. The mask is a palette PNG whose indices count into `class_names`."""
    colours = mask_colours()
    mask = Image.fromarray(result.mask)
    mask.putpalette(colours.tobytes())
    overlay = Image.blend(Image.fromarray(_pixels(result)), mask.convert("RGB"), 0.5)
    line_height = max(11, overlay.height // 32)
    pen = ImageDraw.Draw(overlay)
    font = ImageFont.load_default(line_height - 1)
    max_lines = overlay.height // 2 // line_height  # The legend takes at most half of the height.
    for row, name in enumerate(list(result.scores)[:max_lines]):
        top = row * line_height
        bottom = top + line_height
        pen.rectangle((0, top, line_height + pen.textlength(name, font) + 6, bottom), "white")
        pen.rectangle((0, top, line_height, bottom), tuple(colours[class_names.index(name)].tolist()))
        pen.text((line_height + 3, (top + bottom) / 2), name, "black", font, anchor="lm")
    return {"mask": mask, "overlay": overlay}


def _pixels(result: MaskPrediction) -> np.ndarray:
    if result.image is not None:
        return result.image
    with contextlib.closing(Storage().footage(result.path, 1.0)) as footage:
        return footage.read(np.array([result.frame or 0]))[0]
