"""RandAugment with statistics over the whole clip. The official ViViT uses no geometric operations.

An operation does not touch the pixels. It returns an `Edit`, and only the one that a clip drew is applied.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from vidjax.augment import edits
from vidjax.augment.colour import luma
from vidjax.augment.edits import VALUES, Edit

type Level = float | jax.Array


class Draw(NamedTuple):
    """What an operation may depend on."""

    level: Level  # The magnitude divided by 10.
    sign: jax.Array  # 1 or -1, at random.
    point: jax.Array  # A random (row, column).
    frame_size: tuple[int, int]
    histogram: jax.Array  # [3, 256]. It is counted only for the operations in `_NEED_HISTOGRAM`.


type Operation = Callable[[Draw], Edit]


def identity(draw: Draw) -> Edit:
    return Edit()


def auto_contrast(draw: Draw) -> Edit:
    """Stretches each channel to the full range."""
    lowest, highest = _value_range(draw.histogram)
    # Adding 0.5 keeps exact quotients from rounding to just below a whole number.
    stretched = jnp.floor(((VALUES - lowest) * 255 + 0.5) / jnp.maximum(highest - lowest, 1))
    return Edit(table=jnp.where(highest > lowest, jnp.clip(stretched, 0, 255), VALUES))


def equalise(draw: Draw) -> Edit:
    """Flattens each channel's histogram, with Pillow's lookup table."""
    counts = draw.histogram
    _, highest = _value_range(counts)
    pixels_per_level = jnp.where(highest > VALUES, counts, 0).sum(axis=-1, keepdims=True) // 255
    num_darker = jnp.cumsum(counts, axis=-1) - counts
    table = (num_darker + pixels_per_level // 2) // jnp.maximum(pixels_per_level, 1)
    return Edit(table=jnp.where(pixels_per_level == 0, VALUES, jnp.minimum(table, 255)))


def invert(draw: Draw) -> Edit:
    return Edit(table=255 - VALUES)


def posterise(draw: Draw) -> Edit:
    # At least one bit stays: below magnitude 2.5 the official formula would turn the clip black.
    kept_bits = jnp.clip(jnp.floor(4 * draw.level).astype(int), 1, 8)
    step = jnp.left_shift(1, 8 - kept_bits)
    return Edit(table=jnp.floor(VALUES / step) * step)


def solarise(draw: Draw) -> Edit:
    threshold = jnp.floor(256 * draw.level)
    return Edit(table=jnp.where(threshold > VALUES, VALUES, 255 - VALUES))


def solarise_add(draw: Draw) -> Edit:
    brightened = jnp.minimum(VALUES + jnp.floor(110 * draw.level), 255)
    return Edit(table=jnp.where(VALUES < 128, brightened, VALUES))


def colour(draw: Draw) -> Edit:
    return Edit(factor=_factor(draw))


def contrast(draw: Draw) -> Edit:
    channel_means = (draw.histogram * VALUES).sum(axis=-1) / jnp.maximum(draw.histogram.sum(axis=-1), 1)
    return Edit(table=edits.enhance(jnp.round(luma(channel_means)), VALUES, _factor(draw)))


def brightness(draw: Draw) -> Edit:
    return Edit(table=edits.enhance(0.0, VALUES, _factor(draw)))


def sharpness(draw: Draw) -> Edit:
    return Edit(factor=_factor(draw), sharpens=True)


def cutout(draw: Draw) -> Edit:
    """Greys one square in every frame. Its official size holds at 224 pixels, and scales with the crop."""
    half_side = jnp.floor(40 * draw.level * min(draw.frame_size) / 224)
    return Edit(cut_corner=draw.point - half_side, cut_size=jnp.full(2, 2 * half_side))


def rotate(draw: Draw) -> Edit:
    angle = jnp.deg2rad(30 * draw.level) * draw.sign
    cos = jnp.cos(angle)
    sin = jnp.sin(angle)
    return Edit(matrix=jnp.array([[cos, sin], [-sin, cos]]))


def shear(axis: int, draw: Draw) -> Edit:
    """Shears vertically if `axis` is 0, and horizontally if it is 1."""
    slope = 0.3 * draw.level * draw.sign
    return Edit(matrix=jnp.eye(2).at[axis, 1 - axis].set(slope))


def translate(axis: int, draw: Draw) -> Edit:
    """Shifts vertically if `axis` is 0, and horizontally if it is 1: by 100 pixels in 224 at magnitude 10."""
    distance = jnp.round(100 / 224 * draw.level * draw.frame_size[axis]) * draw.sign
    return Edit(shift=jnp.zeros(2).at[axis].set(distance))


def _factor(draw: Draw) -> Level:
    return 1.8 * draw.level + 0.1


def _value_range(histogram: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each channel's lowest and highest value, as [3, 1]."""
    lowest = jnp.where(histogram > 0, VALUES, 255).min(axis=-1, keepdims=True)
    highest = jnp.where(histogram > 0, VALUES, 0).max(axis=-1, keepdims=True)
    return lowest, highest


OPERATIONS: tuple[Operation, ...] = (
    identity,
    auto_contrast,
    equalise,
    invert,
    posterise,
    solarise,
    solarise_add,
    colour,
    contrast,
    brightness,
    sharpness,
    cutout,
)
GEOMETRIC_OPERATIONS: tuple[Operation, ...] = (
    rotate,
    functools.partial(shear, 0),
    functools.partial(shear, 1),
    functools.partial(translate, 0),
    functools.partial(translate, 1),
)


def _posterise_increasing(draw: Draw) -> Edit:
    """Keeps fewer bits at a higher level."""
    return posterise(draw._replace(level=1 - jnp.floor(4 * draw.level) / 4))


def _solarise_increasing(draw: Draw) -> Edit:
    """Inverts more of the range at a higher level."""
    return solarise(draw._replace(level=1 - draw.level))


def _enhance_increasing(operation: Operation, draw: Draw) -> Edit:
    """Enhances by a factor of 1 + 0.9 level or 1 - 0.9 level, at random."""
    return operation(draw._replace(level=(1 + draw.level * draw.sign) / 2))


_contrast_increasing = functools.partial(_enhance_increasing, contrast)

# timm's set, in which every operation grows stronger with the level.
INCREASING_OPERATIONS: tuple[Operation, ...] = (
    auto_contrast,
    equalise,
    invert,
    _posterise_increasing,
    _solarise_increasing,
    solarise_add,
    functools.partial(_enhance_increasing, colour),
    _contrast_increasing,
    functools.partial(_enhance_increasing, brightness),
    functools.partial(_enhance_increasing, sharpness),
)
_NEED_HISTOGRAM = (auto_contrast, equalise, contrast, _contrast_increasing)


def apply_operation(
    operations: Sequence[Operation], choice: jax.Array, planes: jax.Array, level: Level, key: jax.Array
) -> jax.Array:
    """Applies `operations[choice]` to planes [3, T, H, W] of uint8. A choice past the end changes nothing."""
    _, _, height, width = planes.shape
    needs_histogram = jnp.array([operation in _NEED_HISTOGRAM for operation in operations])
    draw = Draw(
        level=level,
        sign=jax.random.rademacher(key, ()),
        point=jax.random.randint(key, (2,), 0, jnp.array([height, width])),
        frame_size=(height, width),
        histogram=edits.histogram(planes, needs_histogram.at[choice].get(mode="fill", fill_value=False)),
    )
    edit = edits.choose(choice, [operation(draw) for operation in operations])
    planes = edits.recolour(planes, edit)
    if any(operation in GEOMETRIC_OPERATIONS for operation in operations):
        planes = edits.warp(planes, edit)
    return planes


def randaugment(
    key: jax.Array,
    planes: jax.Array,
    num_operations: int,
    magnitude: float,
    geometric: bool = False,
    increasing: bool = False,
) -> jax.Array:
    """Applies operations drawn with replacement to one clip of planes [3, T, H, W] in [0, 1].

    With `increasing`, as in timm, each is skipped half of the time and its magnitude has a deviation of 0.5.
    """
    operations = INCREASING_OPERATIONS if increasing else OPERATIONS
    if geometric:
        operations += GEOMETRIC_OPERATIONS
    num_choices = 2 * len(operations) if increasing else len(operations)

    def apply_one(planes: jax.Array, key: jax.Array) -> tuple[jax.Array, None]:
        choice_key, operation_key = jax.random.split(key)
        level: Level = magnitude / 10
        if increasing:
            level_key = jax.random.fold_in(key, 2)
            level = jnp.clip(level + 0.05 * jax.random.normal(level_key), 0, 1)
        choice = jax.random.randint(choice_key, (), 0, num_choices)
        return apply_operation(operations, choice, planes, level, operation_key), None

    planes = jnp.round(planes * 255).astype(jnp.uint8)
    planes, _ = jax.lax.scan(apply_one, planes, jax.random.split(key, num_operations))
    return planes / 255
