"""Small images of examples, for the report: a loop for a video, and a still for anything else."""

import base64
import contextlib
import functools
import io
import math
from typing import Any

import numpy as np
from PIL import Image

from vidjax.data import sampling
from vidjax.data.examples import Example
from vidjax.data.inputs.base import Inputs
from vidjax.data.inputs.pixels import Pixels
from vidjax.data.masks import mask_colours
from vidjax.errors import MediaError

_LOOP_SECONDS = 3.0
_LOOP_FPS = 8
_LOOP_SIDE = 160
_STILL_SIDE = 256
_QUALITY = 60
_NUM_KEPT = 200


class Thumbnails:
    """Keeps the latest ones, since a run's validations tend to make the same mistakes."""

    def __init__(self, inputs: Inputs):
        self._draw = functools.lru_cache(_NUM_KEPT)(functools.partial(thumbnail, inputs=inputs))

    def of(self, example: Example) -> str | None:
        try:
            return self._draw(example)
        except MediaError:  # The file has gone since it was scored.
            return None


def thumbnail(example: Example, inputs: Inputs) -> str | None:
    """A WebP in base 64, or None if the inputs cannot be drawn. Raises `MediaError` for a broken file."""
    if isinstance(inputs, Pixels):
        frames, seconds = _middle_frames(example, inputs)
    elif type(inputs).draw is Inputs.draw:
        return None
    else:
        first_view = inputs.to_float(inputs.views(example)[:1])[0]
        drawings = np.round(255 * inputs.draw(first_view)).astype(np.uint8)
        frames = np.hstack(list(drawings))[None]
        seconds = 0.0
    first, *rest = map(Image.fromarray, frames)
    return to_base64(
        first,
        "WEBP",
        save_all=True,
        append_images=rest,
        duration=round(1000 * seconds / len(frames)),
        loop=0,
        quality=_QUALITY,
        kmax=1,  # Only keyframes. Other frames leave out small changes, which smears a dark video.
        method=0,  # The fastest, since training waits for this after each validation.
    )


def shrink_mask(mask: np.ndarray) -> np.ndarray:
    """To the size of its image's thumbnail."""
    height, width = _fitted((len(mask), mask.shape[1]), _STILL_SIDE)
    return np.asarray(Image.fromarray(mask).resize((width, height), Image.Resampling.NEAREST))


def mask_thumbnail(mask: np.ndarray) -> str:
    """A palette PNG in base 64, in the colours of `vidjax predict`."""
    image = Image.fromarray(mask)
    image.putpalette(mask_colours().tobytes())
    return to_base64(image, "PNG")


def to_base64(image: Image.Image, image_format: str, **options: Any) -> str:
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return base64.b64encode(file.getvalue()).decode()


def _middle_frames(example: Example, inputs: Pixels) -> tuple[np.ndarray, float]:
    """Small frames [T, H, W, 3] of the middle of the example, and how many seconds they cover."""
    with contextlib.closing(example.storage.footage(example.path, inputs.untimed_fps)) as video:
        start, duration = example.span(video.duration)
        seconds = min(duration, _LOOP_SECONDS)
        start += (duration - seconds) / 2
        num_frames = max(2, math.ceil(seconds * _LOOP_FPS))
        times = start + seconds * (np.arange(num_frames) + 0.5) / num_frames
        indices, repeats = np.unique(sampling.frames_at(video.timestamps, times), return_counts=True)
        if len(indices) == 1:
            return video.read(indices, size=_fitted(video.size, _STILL_SIDE)), seconds
        frames = video.read(indices, size=_fitted(video.size, _LOOP_SIDE))
        return frames.repeat(repeats, axis=0), seconds


def _fitted(size: sampling.Size, longest_side: int) -> sampling.Size:
    """Nothing is enlarged: the browser does that at no cost."""
    height, width = size
    scale = min(1.0, longest_side / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))
