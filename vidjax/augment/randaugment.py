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

_GREY = 128  # Fills what is cut out, or moved in from outside the frame.


def identity(clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    return clip


def auto_contrast(clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    """Stretches each channel to the full range."""
    lowest = clip.min(axis=(0, 1, 2))
    highest = clip.max(axis=(0, 1, 2))
    # Adding 0.5 keeps exact quotients from rounding to just below a whole number.
    stretched = jnp.floor(((clip - lowest) * 255 + 0.5) / jnp.maximum(highest - lowest, 1))
    return jnp.where(highest > lowest, stretched, clip)


def equalise(clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    """Flattens each channel's histogram, with Pillow's lookup table."""

    def equalise_channel(values: jax.Array) -> jax.Array:
        counts = jnp.bincount(values.ravel(), length=256)
        pixels_per_level = (values.size - counts[values.max()]) // 255
        num_darker = jnp.cumsum(counts) - counts
        table = (num_darker + pixels_per_level // 2) // jnp.maximum(pixels_per_level, 1)
        table = jnp.minimum(table, 255)
        return jnp.where(pixels_per_level == 0, values, table[values])

    equalised = jax.vmap(equalise_channel, in_axes=-1, out_axes=-1)(clip.astype(jnp.int32))
    return equalised.astype(clip.dtype)


def invert(clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    return 255 - clip


def posterise(clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    # At least one bit stays: below magnitude 2.5 the official formula would turn the clip black.
    kept_bits = jnp.clip(jnp.floor(4 * level).astype(int), 1, 8)
    step = 2 ** (8 - kept_bits)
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
    """Extrapolates from a 3x3 blur with weight 5 in the centre and 1 elsewhere. Borders are unchanged."""
    neighbourhoods = jax.lax.reduce_window(clip, 0.0, jax.lax.add, (1, 3, 3, 1), (1, 1, 1, 1), "VALID")
    blurred = jnp.round((neighbourhoods + 4 * clip[:, 1:-1, 1:-1]) / 13)
    return _enhance(clip.at[:, 1:-1, 1:-1].set(blurred), clip, level)


def cutout(clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    """Greys one square in every frame. Its official size holds at 224 pixels, and scales with the crop."""
    _, height, width, _ = clip.shape
    half_side = jnp.floor(40 * level * min(height, width) / 224)
    centre = jax.random.randint(key, (2,), 0, jnp.array([height, width]))
    is_cut = box_mask(clip, centre - half_side, jnp.full(2, 2 * half_side))
    return jnp.where(is_cut, _GREY, clip)


def rotate(clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    angle = jnp.deg2rad(30 * level) * _random_sign(key)
    cos = jnp.cos(angle)
    sin = jnp.sin(angle)
    return _warp(clip, jnp.array([[cos, sin], [-sin, cos]]), shift=jnp.zeros(2))


def shear(axis: int, clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    """Shears vertically if `axis` is 0, and horizontally if it is 1."""
    slope = 0.3 * level * _random_sign(key)
    matrix = jnp.eye(2).at[axis, 1 - axis].set(slope)
    return _warp(clip, matrix, shift=jnp.zeros(2))


def translate(axis: int, clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    """Shifts vertically if `axis` is 0, and horizontally if it is 1: by 100 pixels in 224 at magnitude 10."""
    distance = jnp.round(100 / 224 * level * clip.shape[1 + axis]) * _random_sign(key)
    return _warp(clip, jnp.eye(2), shift=jnp.zeros(2).at[axis].set(distance))


def _random_sign(key: jax.Array) -> jax.Array:
    return jax.random.rademacher(key, ())


def _warp(clip: jax.Array, matrix: jax.Array, shift: jax.Array) -> jax.Array:
    """An affine warp. The pixel at p = (row, column) is read from centre + matrix (p - centre) + shift."""
    centre = (jnp.array(clip.shape[1:3]) - 1) / 2
    offset = centre + shift - (matrix * centre).sum(axis=-1)
    # dm_pix transforms (row, column, channel), so add a third axis that stays as it is.
    offset_3d = jnp.append(offset, 0)
    matrix_3d = jnp.eye(3).at[:2, :2].set(matrix)

    def warp_frame(frame: jax.Array) -> jax.Array:
        return dm_pix.affine_transform(
            frame, matrix_3d, offset=offset_3d, order=0, mode="constant", cval=_GREY
        )

    # dm_pix maps the coordinates with a matmul. Rounded to a TPU's bfloat16, they would miss their pixels.
    with jax.default_matmul_precision("highest"):
        return jax.vmap(warp_frame)(clip)


def _enhance(degenerate: jax.Array, clip: jax.Array, level: Level) -> jax.Array:
    """Pillow's ImageEnhance: a factor of 0 gives `degenerate`, 1 gives the clip, and more extrapolates."""
    factor = 1.8 * level + 0.1
    enhanced = degenerate + factor * (clip - degenerate)
    return jnp.floor(jnp.clip(enhanced, 0, 255))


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


def _posterise_increasing(clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    """Keeps fewer bits at a higher level."""
    return posterise(clip, 1 - jnp.floor(4 * level) / 4, key)


def _solarise_increasing(clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    """Inverts more of the range at a higher level."""
    return solarise(clip, 1 - level, key)


def _enhance_increasing(operation: Operation, clip: jax.Array, level: Level, key: jax.Array) -> jax.Array:
    """Enhances by a factor of 1 + 0.9 level or 1 - 0.9 level, at random."""
    return operation(clip, (1 + level * _random_sign(key)) / 2, key)


# timm's set, in which every operation grows stronger with the level.
INCREASING_OPERATIONS: tuple[Operation, ...] = (
    auto_contrast,
    equalise,
    invert,
    _posterise_increasing,
    _solarise_increasing,
    solarise_add,
    functools.partial(_enhance_increasing, colour),
    functools.partial(_enhance_increasing, contrast),
    functools.partial(_enhance_increasing, brightness),
    functools.partial(_enhance_increasing, sharpness),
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
    operations = INCREASING_OPERATIONS if increasing else OPERATIONS
    if geometric:
        operations += GEOMETRIC_OPERATIONS
    # `lax.switch` takes its last branch, the identity, for any choice past the end. That is how we skip.
    num_choices = 2 * len(operations) if increasing else len(operations)

    def apply_one(clip: jax.Array, key: jax.Array) -> tuple[jax.Array, None]:
        choice_key, operation_key = jax.random.split(key)
        level: Level = magnitude / 10
        if increasing:
            level_key = jax.random.fold_in(key, 2)
            level = jnp.clip(level + 0.05 * jax.random.normal(level_key), 0, 1)
        choice = jax.random.randint(choice_key, (), 0, num_choices)
        branches = [
            lambda clip, operation=operation: operation(clip, level, operation_key)
            for operation in (*operations, identity)
        ]
        return jax.lax.switch(choice, branches, clip), None

    clip = jnp.round(clip * 255)
    clip, _ = jax.lax.scan(apply_one, clip, jax.random.split(key, num_operations))
    return clip / 255
