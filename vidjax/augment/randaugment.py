"""RandAugment with statistics over the whole clip. The official ViViT uses no geometric operations.

Each operation maps (clip, level, key) to a clip [T, H, W, 3] of whole numbers from 0 to 255, held as floats.
The level is the magnitude divided by 10.
"""

import functools
from collections.abc import Callable

import dm_pix
import jax
import jax.numpy as jnp

from vidjax.augment.colour import luma
from vidjax.augment.erasing import box_mask

Level = float | jax.Array
Operation = Callable[[jax.Array, Level, jax.Array], jax.Array]


def identity(clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    return clip


def auto_contrast(clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    lowest, highest = clip.min(axis=(0, 1, 2)), clip.max(axis=(0, 1, 2))
    # The half keeps exact quotients from rounding to just below a whole number.
    stretched = jnp.floor(((clip - lowest) * 255 + 0.5) / jnp.maximum(highest - lowest, 1))
    return jnp.where(highest > lowest, stretched, clip)


def equalise(clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    def one_channel(values: jax.Array) -> jax.Array:
        counts = jnp.bincount(values.ravel(), length=256)
        step = (values.size - counts[values.max()]) // 255
        table = (jnp.cumsum(counts) - counts + step // 2) // jnp.maximum(step, 1)
        return jnp.where(step == 0, values, jnp.minimum(table, 255)[values])

    return jax.vmap(one_channel, in_axes=-1, out_axes=-1)(clip.astype(jnp.int32)).astype(clip.dtype)


def invert(clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    return 255 - clip


def posterise(clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    # At least one bit stays: below magnitude 2.5 the official formula would turn the clip black.
    step = 2 ** (8 - jnp.clip(jnp.floor(4 * level).astype(int), 1, 8))
    return jnp.floor(clip / step) * step


def solarise(clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    return jnp.where(clip < jnp.floor(256 * level), clip, 255 - clip)


def solarise_add(clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    return jnp.where(clip < 128, jnp.minimum(clip + jnp.floor(110 * level), 255), clip)


def colour(clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    return _enhance(jnp.round(luma(clip)), clip, level)


def contrast(clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    return _enhance(jnp.round(luma(clip).mean()), clip, level)


def brightness(clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    return _enhance(jnp.zeros(()), clip, level)


def sharpness(clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    """Moves away from a 3x3 blur whose centre weighs 5 and whose other cells weigh 1. Borders stay."""
    neighbourhoods = jax.lax.reduce_window(clip, 0.0, jax.lax.add, (1, 3, 3, 1), (1, 1, 1, 1), "VALID")
    blurred = jnp.round((neighbourhoods + 4 * clip[:, 1:-1, 1:-1]) / 13)
    return _enhance(clip.at[:, 1:-1, 1:-1].set(blurred), clip, level)


def cutout(clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    """Greys one square in every frame. Its official size holds at 224 pixels, and scales with the crop."""
    _, height, width, _ = clip.shape
    half_side = jnp.floor(40 * level * min(height, width) / 224)
    centre = jax.random.randint(key, (2,), 0, jnp.array([height, width]))
    return jnp.where(box_mask(clip, centre - half_side, jnp.full(2, 2 * half_side)), 128, clip)


def rotate(clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    angle = jnp.deg2rad(30 * level) * jax.random.rademacher(key, ())
    return _warp(
        clip, jnp.array([[jnp.cos(angle), jnp.sin(angle)], [-jnp.sin(angle), jnp.cos(angle)]]), jnp.zeros(2)
    )


def shear(axis: int, clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    return _warp(
        clip, jnp.eye(2).at[axis, 1 - axis].set(0.3 * level * jax.random.rademacher(key, ())), jnp.zeros(2)
    )


def translate(axis: int, clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    """By 100 pixels in 224 at magnitude 10."""
    pixels = jnp.round(100 / 224 * level * clip.shape[1 + axis]) * jax.random.rademacher(key, ())
    return _warp(clip, jnp.eye(2), jnp.zeros(2).at[axis].set(pixels))


def _warp(clip: jax.Array, matrix: jax.Array, shift: jax.Array) -> jax.Array:
    """Reads each (row, column) from where `matrix` and `shift` take it, about the centre. Outside is grey."""
    centre = (jnp.array(clip.shape[1:3]) - 1) / 2
    offset = jnp.append(centre + shift - (matrix * centre).sum(-1), 0)
    whole = jnp.eye(3).at[:2, :2].set(matrix)

    def warp_frame(frame: jax.Array) -> jax.Array:
        return dm_pix.affine_transform(frame, whole, offset=offset, order=0, mode="constant", cval=128)

    # dm_pix maps the coordinates with a matmul. Rounded to a TPU's bfloat16, they would miss their pixels.
    with jax.default_matmul_precision("highest"):
        return jax.vmap(warp_frame)(clip)


def _enhance(degenerate: jax.Array, clip: jax.Array, level: Level) -> jax.Array:
    return jnp.floor(jnp.clip(degenerate + (1.8 * level + 0.1) * (clip - degenerate), 0, 255))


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
    *(functools.partial(operation, axis) for operation in (shear, translate) for axis in (0, 1)),
)


def _reversed(operation: Operation, clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    return operation(clip, 1 - level, key)


def _either_way(operation: Operation, clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    """An enhancement by a factor of 1 +/- 0.9 level."""
    return operation(clip, (1 + level * jax.random.rademacher(key, ())) / 2, key)


# timm's set, in which every operation grows stronger with the level.
INCREASING_OPERATIONS: tuple[Operation, ...] = (
    auto_contrast,
    equalise,
    invert,
    lambda clip, level, key: posterise(clip, 1 - jnp.floor(4 * level) / 4, key),
    functools.partial(_reversed, solarise),
    solarise_add,
    *(functools.partial(_either_way, operation) for operation in (colour, contrast, brightness, sharpness)),
)


def randaugment(
    key: jax.Array,
    clip: jax.Array,
    num_operations: int,
    magnitude: float,
    geometric: bool = False,
    increasing: bool = False,
) -> jax.Array:
    """Applies operations drawn with replacement to one clip in [0, 1].

    With `increasing`, as in timm, each is skipped half of the time and its magnitude has a deviation of 0.5.
    """
    operations = (INCREASING_OPERATIONS if increasing else OPERATIONS) + (
        GEOMETRIC_OPERATIONS if geometric else ()
    )

    def apply_one(clip: jax.Array, key: jax.Array) -> tuple[jax.Array, None]:
        choice_key, operation_key = jax.random.split(key)
        level: Level = magnitude / 10
        if increasing:
            level = jnp.clip(level + 0.05 * jax.random.normal(jax.random.fold_in(key, 2)), 0, 1)
        # A choice past the end takes the last branch.
        choice = jax.random.randint(choice_key, (), 0, len(operations) * (1 + increasing))
        branches = [
            lambda clip, operation=operation: operation(clip, level, operation_key)
            for operation in (*operations, identity)
        ]
        return jax.lax.switch(choice, branches, clip), None

    return jax.lax.scan(apply_one, jnp.round(clip * 255), jax.random.split(key, num_operations))[0] / 255
