"""Colour changes to one clip [T, H, W, 3] of RGB in [0, 1]."""

import dm_pix
import jax
import jax.numpy as jnp

from vidjax.data.inputs.pixels import LUMA


def luma(clip: jax.Array) -> jax.Array:
    """Grey levels [T, H, W, 1]. This is not a matmul, which accelerators would run at reduced precision."""
    return jnp.sum(clip * jnp.array(LUMA), axis=-1, keepdims=True)


def greyscale(clip: jax.Array) -> jax.Array:
    return jnp.broadcast_to(luma(clip), clip.shape)


def colour_jitter(key: jax.Array, clip: jax.Array) -> jax.Array:
    """Brightness, saturation, contrast and hue, in the official ViViT order and ranges."""
    brightness, saturation, contrast, hue = jax.random.uniform(key, (4,), minval=-1, maxval=1)
    # Saturation and hue go through HSV, which is defined only inside the RGB cube.
    clip = jnp.clip(clip + brightness * 32 / 255, 0, 1)
    clip = dm_pix.adjust_saturation(clip, 1 + 0.4 * saturation)
    clip = jnp.clip(dm_pix.adjust_contrast(clip, 1 + 0.4 * contrast), 0, 1)
    return jnp.clip(dm_pix.adjust_hue(clip, 0.2 * hue), 0, 1)
