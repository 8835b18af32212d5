"""Temporally consistent augmentation (section 3.3), on the device. `ClipPairs` has cropped already.

The operations take one clip as planes [3, T, H, W] in [0, 1]: a last axis of three would not vectorise.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from vidjax.data.inputs.pixels import LUMA
from vidjax.errors import UserError
from vidjax.layers import per_shard


class PairAugment:
    """Flip, colour jitter, greyscale, blur and solarisation. Each number is a share of the clips.

    Args:
        blur: for the first clip of a pair and for the second; likewise `solarise`.
        strength: scales the ranges of the colour jitter.
        consistent: False draws afresh for every frame, which is the paper's ablation.
    """

    def __init__(
        self,
        *,
        class_names: Sequence[str] = (),
        flip: float = 0.5,
        colour_jitter: float = 0.8,
        strength: float = 1.0,
        greyscale: float = 0.2,
        blur: tuple[float, float] = (1.0, 0.1),
        solarise: tuple[float, float] = (0.0, 0.2),
        consistent: bool = True,
    ):
        self.shares = [(flip, colour_jitter, greyscale, *view) for view in zip(blur, solarise, strict=True)]
        if not all(0 <= share <= 1 for share in (*self.shares[0], *self.shares[1], strength)):
            raise UserError("augment.strength, and each share of the clips in augment, must be from 0 to 1.")
        self.strength, self.consistent = strength, consistent

    def __call__(self, key: jax.Array, pairs: jax.Array, targets: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Takes [B, 2, T, H, W, 3] in [0, 1]."""
        if pairs.ndim != 6:
            raise UserError("PairAugment needs two clips of each video: set inputs to bind(ClipPairs).")
        # Each group of frames gets one draw.
        groups = (len(pairs), 2, 1 if self.consistent else pairs.shape[2])
        shares = jnp.broadcast_to(jnp.array(self.shares)[:, None], (*groups, 5))

        def augment_shard(keys: jax.Array, shares: jax.Array, pairs: jax.Array) -> jax.Array:
            # A loop, because under `vmap` each clip would pay for every operation that any clip might draw.
            items = (
                keys.ravel(),
                shares.reshape(keys.size, -1),
                pairs.reshape(keys.size, -1, *pairs.shape[3:]),
            )
            return jax.lax.map(lambda item: self._augment(*item), items).reshape(pairs.shape)

        return per_shard(augment_shard, jax.random.split(key, groups), shares, pairs), targets

    def _augment(self, key: jax.Array, shares: jax.Array, clip: jax.Array) -> jax.Array:
        choice_key, jitter_key, blur_key = jax.random.split(key, 3)
        operations: list[Callable[[jax.Array], jax.Array]] = [
            lambda planes: planes[..., ::-1],
            functools.partial(jitter, jitter_key, self.strength),
            greyscale,
            functools.partial(blur, sigma=jax.random.uniform(blur_key, minval=0.1, maxval=2.0)),
            lambda planes: jnp.where(planes < 0.5, planes, 1 - planes),
        ]
        planes = jnp.moveaxis(clip, -1, 0)
        for operation, is_drawn in zip(operations, jax.random.bernoulli(choice_key, shares), strict=True):
            planes = jax.lax.cond(is_drawn, operation, lambda planes: planes, planes)
        return jnp.moveaxis(jnp.clip(planes, 0, 1), 0, -1)


def jitter(key: jax.Array, strength: float, planes: jax.Array) -> jax.Array:
    """The four changes of colour, in a random order."""
    order_key, amounts_key = jax.random.split(key)
    amounts = strength * jax.random.uniform(amounts_key, (4,), minval=-1, maxval=1)
    changes = [
        lambda planes: jnp.clip(planes * (1 + 0.8 * amounts[0]), 0, 1),
        lambda planes: contrast(planes, 1 + 0.8 * amounts[1]),
        lambda planes: saturation(planes, 1 + 0.8 * amounts[2]),
        lambda planes: hue(planes, 0.2 * amounts[3]),
    ]
    order = jax.random.permutation(order_key, len(changes))
    return jax.lax.scan(lambda planes, index: (jax.lax.switch(index, changes, planes), None), planes, order)[
        0
    ]


def contrast(planes: jax.Array, factor: jax.Array) -> jax.Array:
    """About each channel's mean over the whole clip."""
    mean = planes.mean(axis=(1, 2, 3), keepdims=True)
    return jnp.clip(mean + factor * (planes - mean), 0, 1)


def saturation(planes: jax.Array, factor: jax.Array) -> jax.Array:
    """Scales HSV's S, up to 1. That moves each channel from the highest, so hue need not be computed."""
    value, chroma = _value_and_chroma(planes)
    return jnp.maximum(value - (value - planes) * jnp.minimum(factor, value / jnp.maximum(chroma, 1e-12)), 0)


def hue(planes: jax.Array, turns: jax.Array) -> jax.Array:
    (red, green, blue), (value, chroma) = planes, _value_and_chroma(planes)
    arc = jnp.select(
        [red == value, green == value], [green - blue, blue - red + 2 * chroma], red - green + 4 * chroma
    )
    sixths = arc / jnp.maximum(chroma, 1e-12) + 6 * turns + jnp.array([5.0, 3.0, 1.0])[:, None, None, None]
    sixths -= 6 * jnp.floor(sixths / 6)
    return value - chroma * jnp.clip(jnp.minimum(sixths, 4 - sixths), 0, 1)


def greyscale(planes: jax.Array) -> jax.Array:
    return jnp.broadcast_to(sum(map(jnp.multiply, planes, LUMA)), planes.shape)


def blur(planes: jax.Array, sigma: jax.Array) -> jax.Array:
    """A Gaussian a tenth of the frame wide. As in the official code it pads with zeros, so borders darken."""

    def band(length: int) -> jax.Array:
        radius = length // 10 // 2

        def weight(offsets: jax.Array) -> jax.Array:
            return jnp.where(jnp.abs(offsets) <= radius, jnp.exp(-jnp.square(offsets / sigma) / 2), 0)

        places = jnp.arange(length)
        return weight(places[:, None] - places) / weight(jnp.arange(-radius, radius + 1)).sum()

    for _ in range(2):  # Matrix units are faster at this than at a convolution over one channel.
        planes = jnp.matmul(planes, band(planes.shape[-1]), precision="highest").mT
    return planes


def _value_and_chroma(planes: jax.Array) -> tuple[jax.Array, jax.Array]:
    value = functools.reduce(jnp.maximum, planes)
    return value, value - functools.reduce(jnp.minimum, planes)
