"""Colour changes to one clip of planes [3, T, H, W]: red, green and blue, in [0, 1].

Saturation and hue give the values of a trip through HSV, without making it.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from vidjax.data.inputs.pixels import LUMA

_EPSILON = 1e-12  # Grey pixels have a chroma of zero.


def to_planes(clip: jax.Array) -> jax.Array:
    """Puts the channels first, because a last axis of length 3 does not vectorise."""
    return jnp.stack(jnp.unstack(clip, axis=-1))


def from_planes(planes: jax.Array) -> jax.Array:
    """Selects, since XLA's CPU code for a stack redoes shared work at a cost exponential in its depth."""
    red, green, blue = (plane[..., None] for plane in jnp.unstack(planes))
    channel = jnp.arange(3)
    return jnp.where(channel == 0, red, jnp.where(channel == 1, green, blue))


def per_channel(function: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
    """Calls `function` on the red plane of each array, then on the green and the blue.

    XLA cancels each stack against the next unstacking, so a chain of changes is elementwise in three planes,
    and fuses. Written by broadcasting, every change that mixes the channels would be a pass over memory.
    """
    return jnp.stack([function(*planes) for planes in zip(*map(jnp.unstack, arrays), strict=True)])


def where_drawn(is_drawn: jax.Array, changed: jax.Array, planes: jax.Array) -> jax.Array:
    return per_channel(lambda new, old: jnp.where(is_drawn, new, old), changed, planes)


def luma(planes: jax.Array) -> jax.Array:
    """Grey levels [T, H, W]. This is not a matmul, which accelerators would run at reduced precision."""
    red, green, blue = jnp.unstack(planes)
    return red * LUMA[0] + green * LUMA[1] + blue * LUMA[2]


def greyscale(planes: jax.Array) -> jax.Array:
    return jnp.stack([luma(planes)] * 3)


def contrast(planes: jax.Array, factor: jax.Array, *, per_frame: bool = False) -> jax.Array:
    """Scales the distance from each channel's mean, which is taken over the whole clip or over each frame."""

    def scale(plane: jax.Array) -> jax.Array:
        mean = plane.mean(axis=(1, 2) if per_frame else None, keepdims=True)
        return jnp.clip(mean + factor * (plane - mean), 0, 1)

    return per_channel(scale, planes)


def saturation(planes: jax.Array, factor: jax.Array) -> jax.Array:
    """Multiplies HSV's S = chroma / value by `factor`, up to 1.

    At a fixed hue and value, that multiplies each channel's distance from the value by the same factor.
    """
    value, chroma = _value_and_chroma(planes)
    largest_factor = value / jnp.maximum(chroma, _EPSILON)
    factor = jnp.minimum(factor, largest_factor)
    return per_channel(lambda plane: jnp.maximum(value - (value - plane) * factor, 0), planes)


def hue(planes: jax.Array, turns: jax.Array) -> jax.Array:
    """Rotates HSV's H by a fraction of a full turn."""
    red, green, blue = jnp.unstack(planes)
    value, chroma = _value_and_chroma(planes)
    # The hue, in sixths of a turn: red is at 0, green at 2 and blue at 4.
    hue_times_chroma = jnp.where(green == value, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue_times_chroma = jnp.where(red == value, green - blue, hue_times_chroma)
    new_hue = hue_times_chroma / jnp.maximum(chroma, _EPSILON) + 6 * turns

    # Back to RGB. Each channel is the same trapezoid as a function of the hue, with its own offset.
    def channel(offset: int) -> jax.Array:
        position = new_hue + offset
        position = position - 6 * jnp.floor(position / 6)
        trapezoid = jnp.clip(jnp.minimum(position, 4 - position), 0, 1)
        return value - chroma * trapezoid

    return jnp.stack([channel(5), channel(3), channel(1)])


def colour_jitter(key: jax.Array, planes: jax.Array) -> jax.Array:
    """Brightness, saturation, contrast and hue, in the official ViViT order and ranges."""
    amounts = jax.random.uniform(key, (4,), minval=-1, maxval=1)
    planes = per_channel(lambda plane: jnp.clip(plane + amounts[0] * 32 / 255, 0, 1), planes)
    planes = saturation(planes, 1 + 0.4 * amounts[1])
    planes = contrast(planes, 1 + 0.4 * amounts[2], per_frame=True)
    return hue(planes, 0.2 * amounts[3])


def _value_and_chroma(planes: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each pixel's largest channel, and the difference between its largest and its smallest."""
    red, green, blue = jnp.unstack(planes)
    largest = jnp.maximum(jnp.maximum(red, green), blue)
    smallest = jnp.minimum(jnp.minimum(red, green), blue)
    return largest, largest - smallest
