"""Fits image kernels and position tables to video."""

from typing import Literal

import numpy as np

KernelInit = Literal["central_frame", "inflate"]
Interpolation = Literal["linear", "bicubic", "antialiased_bicubic"]


def extend_in_time(kernel: np.ndarray, num_frames: int, method: KernelInit) -> np.ndarray:
    """Turns an image kernel [H, W, C, D] into [T, H, W, C, D] that answers a still clip as it did the image.

    `central_frame` reads frame T // 2 alone, and `inflate` reads the mean of the frames.
    """
    if method == "inflate":
        frame_weights = np.full(num_frames, 1 / num_frames)
    else:
        frame_weights = np.zeros(num_frames)
        frame_weights[num_frames // 2] = 1
    return np.multiply.outer(frame_weights.astype(kernel.dtype), kernel)


def resize_grid(
    table: np.ndarray, grid: tuple[int, ...], interpolation: Interpolation = "linear"
) -> np.ndarray:
    """Resizes the leading axes of `table` to `grid`, each on its own. An axis of length 1 is repeated.

    "linear" aligns the corners, as ViViT's official code does and `jax.image.resize` does not. The other two
    are PyTorch's `interpolate(mode="bicubic", align_corners=False)`, without and with `antialias`.
    """
    for axis, length in enumerate(grid):
        old_length = table.shape[axis]
        if length != old_length:
            blend = _BLENDS[interpolation](old_length, length)  # [length, old_length]
            table = np.moveaxis(np.tensordot(blend, table, (1, axis)), 0, axis).astype(table.dtype)
    return table


def _linear(old_length: int, length: int) -> np.ndarray:
    points = np.linspace(0, old_length - 1, length)
    return np.maximum(0, 1 - np.abs(points[:, None] - np.arange(old_length)))


def _bicubic(old_length: int, length: int) -> np.ndarray:
    """A tap beyond an edge reads that edge."""
    taps = np.arange(-2, old_length + 2)
    weights = _cubic(_centres(old_length, length)[:, None] - taps, slope=-0.75)
    return weights @ np.eye(old_length)[np.clip(taps, 0, old_length - 1)]


def _antialiased_bicubic(old_length: int, length: int) -> np.ndarray:
    """The kernel widens when it shrinks an axis, and taps beyond an edge are left out."""
    widening = max(old_length / length, 1)
    distances = _centres(old_length, length)[:, None] - np.arange(old_length)
    weights = _cubic(distances / widening, slope=-0.5)
    return weights / weights.sum(axis=1, keepdims=True)


def _centres(old_length: int, length: int) -> np.ndarray:
    """The centre of each new cell, in the old cells' indices."""
    return (np.arange(length) + 0.5) * old_length / length - 0.5


def _cubic(distances: np.ndarray, slope: float) -> np.ndarray:
    """Keys' cubic convolution kernel, with this slope at a distance of 1."""
    x = np.abs(distances)
    near = (slope + 2) * x**3 - (slope + 3) * x**2 + 1
    far = slope * (x**3 - 5 * x**2 + 8 * x - 4)
    return np.select([x <= 1, x < 2], [near, far])


_BLENDS = {"linear": _linear, "bicubic": _bicubic, "antialiased_bicubic": _antialiased_bicubic}
