"""Boxes in a frame, and random erasing."""

import jax
import jax.numpy as jnp

_MIN_AREA = 0.02  # As fractions of the frame.
_MAX_AREA = 1 / 3
_ASPECT_RANGE = (0.3, 1 / 0.3)
# The official code fills the box with standard normal noise after normalising. This is that noise in pixels.
_NOISE_MEAN = 0.45
_NOISE_STD = 0.225


def box_mask(frame_size: tuple[int, ...], corner: jax.Array, size: jax.Array) -> jax.Array:
    """A mask [H, W] that is true inside a box.

    `corner` is (top, left) and `size` is (height, width). The box may reach past the frame.
    """
    height, width = frame_size
    rows = jnp.arange(height) - corner[0]
    columns = jnp.arange(width) - corner[1]
    row_is_inside = (rows >= 0) & (rows < size[0])
    column_is_inside = (columns >= 0) & (columns < size[1])
    return row_is_inside[:, None] & column_is_inside


def erase(key: jax.Array, clip: jax.Array, is_drawn: jax.Array) -> jax.Array:
    """Fills the same random box in every frame of [T, H, W, 3] with noise, if `is_drawn`."""
    area_key, aspect_key, corner_key, noise_key = jax.random.split(key, 4)
    frame_size = jnp.array(clip.shape[1:3])
    area = jax.random.uniform(area_key, minval=_MIN_AREA, maxval=_MAX_AREA) * frame_size.prod()
    min_log_aspect, max_log_aspect = jnp.log(jnp.array(_ASPECT_RANGE))
    aspect = jnp.exp(jax.random.uniform(aspect_key, minval=min_log_aspect, maxval=max_log_aspect))

    size = jnp.round(jnp.sqrt(area * jnp.array([aspect, 1 / aspect])))
    size = jnp.minimum(size, frame_size).astype(int)
    corner = jax.random.randint(corner_key, (2,), 0, frame_size - size + 1)
    noise = _NOISE_MEAN + _NOISE_STD * jax.random.normal(noise_key, clip.shape)
    is_erased = is_drawn & box_mask(clip.shape[1:3], corner, size)
    return jnp.where(is_erased[..., None], noise, clip)
