"""Boxes in a frame, and random erasing."""

import jax
import jax.numpy as jnp

_AREAS, _ASPECTS = (0.02, 1 / 3), (0.3, 1 / 0.3)
# The official noise is a standard normal after normalising, by about these.
_NOISE_MEAN, _NOISE_STD = 0.45, 0.225


def box_mask(pixels: jax.Array, corner: jax.Array, size: jax.Array) -> jax.Array:
    """[H, W, 1] for pixels [..., H, W, C]: true in the box, which may reach past the frame."""
    rows, columns = (jnp.arange(pixels.shape[axis - 3]) - corner[axis] for axis in (0, 1))
    return (((rows >= 0) & (rows < size[0]))[:, None] & (columns >= 0) & (columns < size[1]))[..., None]


def erase(key: jax.Array, clip: jax.Array) -> jax.Array:
    """Fills the same box of every frame of [T, H, W, 3] with fresh noise."""
    area_key, aspect_key, corner_key, noise_key = jax.random.split(key, 4)
    frame = jnp.array(clip.shape[1:3])
    area = jax.random.uniform(area_key, (), float, *_AREAS) * frame.prod()
    aspect = jnp.exp(jax.random.uniform(aspect_key, (), float, *jnp.log(jnp.array(_ASPECTS))))
    size = jnp.minimum(jnp.round(jnp.sqrt(area * jnp.array([aspect, 1 / aspect]))), frame).astype(int)
    corner = jax.random.randint(corner_key, (2,), 0, frame - size + 1)
    noise = _NOISE_MEAN + _NOISE_STD * jax.random.normal(noise_key, clip.shape)
    return jnp.where(box_mask(clip, corner, size), noise, clip)
