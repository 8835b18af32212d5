"""Mixup and CutMix, which blend the global batch and its targets with themselves reversed."""

from typing import Any

import jax
import jax.numpy as jnp

from vidjax.augment.erasing import box_mask


def mixup(key: jax.Array, inputs: Any, targets: jax.Array, alpha: float) -> tuple[Any, jax.Array]:
    """Blends by one weight from Beta(alpha, alpha)."""
    weight = jax.random.beta(key, alpha, alpha)
    return jax.tree.map(lambda batch: _blend(batch, weight), (inputs, targets))


def cutmix_or_mixup(
    key: jax.Array, pixels: jax.Array, targets: jax.Array, alpha: jax.Array, is_cutmix: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """CutMix pastes one box into every frame, and mixes the targets by its area inside the frame.

    That is mixup with a weight of 0 or 1 for each pixel, so one blend serves for whichever was drawn.
    """
    area_key, centre_key = jax.random.split(key)
    # Mixup's weight, or the box's fraction of the frame.
    fraction = jax.random.beta(jax.lax.select(is_cutmix, area_key, key), alpha, alpha)

    frame_size = jnp.array(pixels.shape[-3:-1])
    half_size = jnp.floor(frame_size * jnp.sqrt(fraction)) // 2
    centre = jax.random.randint(centre_key, (2,), 0, frame_size)
    is_kept = ~box_mask(pixels.shape[-3:-1], centre - half_size, 2 * half_size)

    pixel_weights = jnp.where(is_cutmix, is_kept[..., None], fraction)
    target_weight = jnp.where(is_cutmix, is_kept.mean(), fraction)
    return _blend(pixels, pixel_weights), _blend(targets, target_weight)


def _blend(batch: jax.Array, weight: jax.Array) -> jax.Array:
    return weight * batch + (1 - weight) * batch[::-1]
