"""CVRL's colour jitter, solarisation and blur, on one clip of planes [3, T, H, W] in [0, 1]."""

import jax
import jax.numpy as jnp

from vidjax.augment.colour import contrast, hue, per_channel, saturation

_BRIGHTNESS, _CONTRAST, _SATURATION, _HUE = range(4)


def jitter(key: jax.Array, strength: float, planes: jax.Array) -> jax.Array:
    """Changes brightness, contrast, saturation and hue, in a random order, within the official ranges.

    Saturation and hue commute, so all 24 orders fit one sequence: S B H B S, contrast, and S B H B S again.
    A change has an amount of 0, and so no effect, except at one place in it.
    """
    order_key, amounts_key = jax.random.split(key)
    amounts = strength * jax.random.uniform(amounts_key, (4,), minval=-1, maxval=1)
    places = jnp.argsort(jax.random.permutation(order_key, 4))
    saturation_is_early = places[_SATURATION] < places[_BRIGHTNESS]
    brightness_is_early = places[_BRIGHTNESS] < places[_HUE]

    def all_but_contrast(planes: jax.Array, amounts: jax.Array) -> jax.Array:
        planes = saturation(planes, 1 + 0.8 * amounts[_SATURATION] * saturation_is_early)
        planes = brightness(planes, 1 + 0.8 * amounts[_BRIGHTNESS] * brightness_is_early)
        planes = hue(planes, 0.2 * amounts[_HUE])
        planes = brightness(planes, 1 + 0.8 * amounts[_BRIGHTNESS] * ~brightness_is_early)
        return saturation(planes, 1 + 0.8 * amounts[_SATURATION] * ~saturation_is_early)

    planes = all_but_contrast(planes, amounts * (places < places[_CONTRAST]))
    planes = contrast(planes, 1 + 0.8 * amounts[_CONTRAST])
    return all_but_contrast(planes, amounts * (places > places[_CONTRAST]))


def brightness(planes: jax.Array, factor: jax.Array) -> jax.Array:
    return per_channel(lambda plane: jnp.clip(plane * factor, 0, 1), planes)


def solarise(pixels: jax.Array) -> jax.Array:
    return jnp.where(pixels < 0.5, pixels, 1 - pixels)


def blur(planes: jax.Array, sigma: jax.Array) -> jax.Array:
    """A Gaussian blur a tenth of the frame wide. The official code pads with zeros, so borders darken."""
    # On accelerators a matmul is faster than a convolution over one channel. With a copy of the vertical
    # matrix for each frame, neither matmul needs the planes transposed.
    _, num_frames, height, width = planes.shape
    vertical = jnp.broadcast_to(_blur_matrix(height, sigma), (num_frames, height, height))
    horizontal = _blur_matrix(width, sigma)

    def blur_plane(plane: jax.Array) -> jax.Array:
        plane = jnp.matmul(vertical, plane, precision="highest")
        return jnp.matmul(plane, horizontal, precision="highest")

    return per_channel(blur_plane, planes)


def _blur_matrix(length: int, sigma: jax.Array) -> jax.Array:
    """The banded matrix [length, length] of a 1-D Gaussian blur."""
    radius = length // 10 // 2

    def gaussian(offsets: jax.Array) -> jax.Array:
        return jnp.where(jnp.abs(offsets) <= radius, jnp.exp(-jnp.square(offsets / sigma) / 2), 0)

    positions = jnp.arange(length)
    kernel_sum = gaussian(jnp.arange(-radius, radius + 1)).sum()
    return gaussian(positions[:, None] - positions) / kernel_sum
