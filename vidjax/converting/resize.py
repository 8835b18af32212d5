"""Fits image kernels and position tables to video."""

from typing import Literal

import numpy as np

KernelInit = Literal["central_frame", "inflate"]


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


def resize_grid(table: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
    """Resizes the leading axes of `table` to `grid`, each on its own. An axis of length 1 is repeated.

    The interpolation is linear with corners aligned, as in the official code and unlike `jax.image.resize`.
    """
    for axis, length in enumerate(grid):
        old_length = table.shape[axis]
        if length != old_length:
            points = np.linspace(0, old_length - 1, length)
            blend = np.maximum(0, 1 - np.abs(points[:, None] - np.arange(old_length)))
            table = np.moveaxis(np.tensordot(blend, table, (1, axis)), 0, axis).astype(table.dtype)
    return table
