"""CVRL's colour changes and blur, on one clip of planes [3, T, H, W] in [0, 1].

The channels come first because a last axis of length 3 does not vectorise. Saturation and hue give the values
of dm-pix, and are faster because they skip the conversion to HSV and back.
"""

import jax
import jax.numpy as jnp

from vidjax.data.inputs.pixels import LUMA

_EPSILON = 1e-12  # Grey pixels have a chroma of zero.


def jitter(key: jax.Array, strength: float, planes: jax.Array) -> jax.Array:
    """Changes brightness, contrast, saturation and hue, in a random order, within the official ranges."""
    order_key, amounts_key = jax.random.split(key)
    amounts = strength * jax.random.uniform(amounts_key, (4,), minval=-1, maxval=1)
    changes = [
        lambda planes: brightness(planes, 1 + 0.8 * amounts[0]),
        lambda planes: contrast(planes, 1 + 0.8 * amounts[1]),
        lambda planes: saturation(planes, 1 + 0.8 * amounts[2]),
        lambda planes: hue(planes, 0.2 * amounts[3]),
    ]

    def apply_change(planes: jax.Array, index: jax.Array) -> tuple[jax.Array, None]:
        return jax.lax.switch(index, changes, planes), None

    order = jax.random.permutation(order_key, len(changes))
    planes, _ = jax.lax.scan(apply_change, planes, order)
    return planes


def brightness(planes: jax.Array, factor: jax.Array) -> jax.Array:
    return jnp.clip(planes * factor, 0, 1)


def contrast(planes: jax.Array, factor: jax.Array) -> jax.Array:
    """Scales the distance from each channel's mean, which is taken over the whole clip."""
    mean = planes.mean(axis=(1, 2, 3), keepdims=True)
    return jnp.clip(mean + factor * (planes - mean), 0, 1)


def saturation(planes: jax.Array, factor: jax.Array) -> jax.Array:
    """Multiplies HSV's S = chroma / value by `factor`, up to 1.

    At a fixed hue and value, that multiplies each channel's distance from the value by the same factor.
    """
    value, chroma = _value_and_chroma(planes)
    largest_factor = value / jnp.maximum(chroma, _EPSILON)
    factor = jnp.minimum(factor, largest_factor)
    return jnp.maximum(value - (value - planes) * factor, 0)


def hue(planes: jax.Array, turns: jax.Array) -> jax.Array:
    """Rotates HSV's H by a fraction of a full turn."""
    red, green, blue = planes
    value, chroma = _value_and_chroma(planes)
    # The hue, in sixths of a turn: red is at 0, green at 2 and blue at 4.
    hue_times_chroma = jnp.select(
        [red == value, green == value],
        [green - blue, blue - red + 2 * chroma],
        default=red - green + 4 * chroma,
    )
    new_hue = hue_times_chroma / jnp.maximum(chroma, _EPSILON) + 6 * turns

    # Back to RGB. Each channel is the same trapezoid as a function of the hue, with its own offset.
    position = new_hue + jnp.array([5.0, 3.0, 1.0])[:, None, None, None]
    position = position - 6 * jnp.floor(position / 6)
    trapezoid = jnp.clip(jnp.minimum(position, 4 - position), 0, 1)
    return value - chroma * trapezoid


def greyscale(planes: jax.Array) -> jax.Array:
    red, green, blue = planes
    luma = red * LUMA[0] + green * LUMA[1] + blue * LUMA[2]
    return jnp.broadcast_to(luma, planes.shape)


def solarise(planes: jax.Array) -> jax.Array:
    return jnp.where(planes < 0.5, planes, 1 - planes)


def blur(planes: jax.Array, sigma: jax.Array) -> jax.Array:
    """A Gaussian blur a tenth of the frame wide. The official code pads with zeros, so borders darken."""
    # On accelerators a matmul is faster than a convolution over one channel. Each pass blurs the last axis
    # and then swaps the last two, so two passes blur both and restore the layout.
    for _ in range(2):
        matrix = _blur_matrix(planes.shape[-1], sigma)
        planes = jnp.matmul(planes, matrix, precision="highest").mT
    return planes


def _blur_matrix(length: int, sigma: jax.Array) -> jax.Array:
    """The banded matrix [length, length] of a 1-D Gaussian blur."""
    radius = length // 10 // 2

    def gaussian(offsets: jax.Array) -> jax.Array:
        return jnp.where(jnp.abs(offsets) <= radius, jnp.exp(-jnp.square(offsets / sigma) / 2), 0)

    positions = jnp.arange(length)
    kernel_sum = gaussian(jnp.arange(-radius, radius + 1)).sum()
    return gaussian(positions[:, None] - positions) / kernel_sum


def _value_and_chroma(planes: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each pixel's largest channel, and the difference between its largest and its smallest."""
    red, green, blue = planes
    largest = jnp.maximum(jnp.maximum(red, green), blue)
    smallest = jnp.minimum(jnp.minimum(red, green), blue)
    return largest, largest - smallest
