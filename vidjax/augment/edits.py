"""One form for all of RandAugment's operations, on planes [3, T, H, W] of uint8.

An operation is a few numbers, an `Edit`. So clips that drew different operations still run the same code.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from vidjax.augment.colour import luma
from vidjax.augment.erasing import box_mask

VALUES = np.arange(256, dtype=np.float32)
_GREY = 128  # Fills what is cut out, or moved in from outside the frame.
_NUM_PARTIAL_HISTOGRAMS = 32  # As many as the threads that a GPU runs in step.


class Edit(NamedTuple):
    """The defaults change nothing.

    Attributes:
        matrix: [2, 2]. The pixel at p = (row, column) is read from centre + matrix (p - centre) + shift.
        shift: [2], in pixels.
        table: what each value becomes, as [256] or for each channel as [3, 256].
        factor: scales each pixel's distance from its grey level.
        sharpens: scales the distance from the blurred frame instead.
        cut_corner: the (top, left) of a box that is filled with grey.
        cut_size: its (height, width).
    """

    matrix: ArrayLike = np.eye(2, dtype=np.float32)
    shift: ArrayLike = np.zeros(2, np.float32)
    table: ArrayLike = np.stack([VALUES] * 3)
    factor: ArrayLike = 1.0
    sharpens: ArrayLike = False
    cut_corner: ArrayLike = np.zeros(2, np.float32)
    cut_size: ArrayLike = np.zeros(2, np.float32)


def choose(index: jax.Array, edits: list[Edit]) -> Edit:
    """`edits[index]` for a traced index, or no change if that is past the end."""
    chosen = Edit()
    for position, edit in enumerate(edits):
        fields = [
            old if new is default else jnp.where(index == position, new, old)
            for new, old, default in zip(edit, chosen, Edit(), strict=True)
        ]
        chosen = Edit(*fields)
    return chosen


def histogram(planes: jax.Array, is_needed: jax.Array) -> jax.Array:
    """How often each channel has each value: [3, 256]. Unless `is_needed`, it is zero and costs no writes."""
    # A GPU's additions to one address wait for each other, and neighbouring pixels are often equal.
    # So neighbours count in separate histograms.
    shape = (3, _NUM_PARTIAL_HISTOGRAMS, 256)
    num_bins = math.prod(shape)
    positions = jnp.arange(planes.size, dtype=jnp.uint32)
    channels = positions // planes[0].size
    parts = positions % _NUM_PARTIAL_HISTOGRAMS
    bins = (channels * _NUM_PARTIAL_HISTOGRAMS + parts) * 256 + planes.ravel()
    bins = jnp.where(is_needed, bins.astype(jnp.int32), num_bins)
    counts = jnp.zeros(num_bins, jnp.int32).at[bins].add(1, mode="drop", wrap_negative_indices=False)
    return counts.reshape(shape).sum(axis=1)


def warp(planes: jax.Array, edit: Edit) -> jax.Array:
    """Applies the edit's matrix and shift, reading the nearest pixel."""
    height, width = planes.shape[-2:]
    matrix = jnp.asarray(edit.matrix)
    centre = (jnp.array([height, width]) - 1) / 2
    offset = centre + edit.shift - (matrix * centre).sum(axis=-1)

    def source(axis: int) -> jax.Array:
        # Not a matmul: rounded to a TPU's bfloat16, the coordinates would miss their pixels.
        position = matrix[axis, 0] * jnp.arange(height)[:, None] + matrix[axis, 1] * jnp.arange(width)
        return jax.lax.round(position + offset[axis]).astype(jnp.int32)

    rows = source(0)
    columns = source(1)
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    # One index for each value. A gather of whole pixels would make XLA put the rows and columns first.
    frame_starts = jnp.arange(0, planes.size, height * width).reshape(3, -1, 1, 1)
    moved = jnp.take(planes.ravel(), frame_starts + rows * width + columns, mode="clip")
    return jnp.where(is_inside, moved, _GREY)


def recolour(planes: jax.Array, edit: Edit) -> jax.Array:
    """Applies all of the edit but its matrix and shift."""
    table = jnp.broadcast_to(edit.table, (3, 256)).astype(jnp.uint8)
    channels = jnp.arange(3)[:, None, None, None]
    looked_up = jnp.take(table.ravel(), channels * 256 + planes, mode="clip")

    degenerate = jnp.round(jnp.where(edit.sharpens, _smooth(planes), luma(planes)))
    enhanced = enhance(degenerate, looked_up, edit.factor)

    is_cut = box_mask(planes.shape[-2:], jnp.asarray(edit.cut_corner), jnp.asarray(edit.cut_size))
    return jnp.where(is_cut, _GREY, enhanced).astype(jnp.uint8)


def enhance(degenerate: ArrayLike, values: ArrayLike, factor: ArrayLike) -> jax.Array:
    """Pillow's ImageEnhance: a factor of 0 gives `degenerate`, 1 gives `values`, and more extrapolates."""
    enhanced = degenerate + factor * jnp.subtract(values, degenerate)
    return jnp.floor(jnp.clip(enhanced, 0, 255))


def _smooth(planes: jax.Array) -> jax.Array:
    """Pillow's 3x3 blur, with weight 5 in the centre and 1 elsewhere. Borders are unchanged."""
    height, width = planes.shape[-2:]
    padded = jnp.pad(planes, ((0, 0), (0, 0), (1, 1), (1, 1)))
    total = 4 * planes.astype(jnp.float32)
    for top in range(3):
        for left in range(3):
            total += padded[..., top : top + height, left : left + width]
    is_interior = box_mask((height, width), jnp.array([1, 1]), jnp.array([height - 2, width - 2]))
    return jnp.where(is_interior, total / 13, planes)
