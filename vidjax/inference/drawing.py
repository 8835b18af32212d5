"""Drawing: contact sheets, heat maps and masks."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from vidjax.storage import as_path
from vidjax.storage.outputs import writing_output
from vidjax.tasks import Prediction

_MAX_COLUMNS = 16
_MIN_SIDE = 96
_GAP = 4
_CAPTION_HEIGHT = 20


def to_pixels(clips: Sequence[np.ndarray]) -> np.ndarray:
    """Clips [frames, H, W, 3] in [0, 1] as uint8, enlarged by whole pixels so that nothing is smoothed."""
    pixels = np.round(np.clip(clips, 0, 1) * 255).astype(np.uint8)
    zoom = math.ceil(_MIN_SIDE / min(pixels.shape[2:4]))
    return pixels.repeat(zoom, axis=2).repeat(zoom, axis=3)


def strips(pixels: np.ndarray, captions: Sequence[str], max_columns: int = _MAX_COLUMNS) -> Image.Image:
    """A row for each clip of [clips, frames, H, W, 3]."""
    shown = pixels[:, :: math.ceil(pixels.shape[1] / max_columns)]
    return sheet([np.hstack(clip) for clip in shown], captions, columns=1)


def sheet(images: Sequence[np.ndarray], captions: Sequence[str], columns: int) -> Image.Image:
    (height, width) = images[0].shape[:2]
    columns = min(columns, len(images))
    cell = (max(width, 160) + _GAP, height + _CAPTION_HEIGHT + _GAP)
    page = Image.new("RGB", (columns * cell[0], math.ceil(len(images) / columns) * cell[1]), "white")
    for index, (image, caption) in enumerate(zip(images, captions, strict=False)):
        tile = Image.new("RGB", (cell[0] - _GAP, cell[1]), "white")  # Cuts off a caption that is too long.
        ImageDraw.Draw(tile).text((2, 2), caption, fill="black", font=ImageFont.load_default(13))
        tile.paste(Image.fromarray(image), (0, _CAPTION_HEIGHT))
        page.paste(tile, (index % columns * cell[0], index // columns * cell[1]))
    return page


def with_heat(frames: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Frames [T, H, W, 3] in grey, glowing from red to yellow by `heat` [T, H, W] over its range."""
    level = ((heat - heat.min()) / (np.ptp(heat) or 1))[..., None]
    glow = np.clip(level * (3, 2, 2) - (0, 0.8, 1.7), 0, 1)
    return (1 - 0.75 * level) * 0.7 * frames.mean(-1, keepdims=True) + 0.75 * np.sqrt(level) * glow


def save_beside_each_other(
    images: Mapping[str, Image.Image], folder: str, result: Prediction
) -> dict[str, str]:
    """Writes `<file's name>_<kind>.png`, with a number in the name where one is taken. Returns the paths."""
    stem = PurePosixPath(result.path).stem + ("" if result.start is None else f"_{result.start:.2f}s")
    for number in itertools.count(1):
        name = stem if number == 1 else f"{stem}_{number}"
        paths = {kind: as_path(folder) / f"{name}_{kind}.png" for kind in images}
        if not any(path.exists() for path in paths.values()):
            break
    for kind, path in paths.items():
        with writing_output(path, command="predict") as file:
            images[kind].save(file)
    return {kind: str(path) for kind, path in paths.items()}
