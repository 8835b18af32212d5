"""Augmentation that blends examples and their targets."""

from typing import Any

import jax
import jax.numpy as jnp

from vidjax.augment.erasing import box_mask


def mixup(key: jax.Array, inputs: Any, targets: jax.Array, alpha: float) -> tuple[Any, jax.Array]:
    """Blends the global batch with itself reversed, by one weight from Beta(alpha, alpha)."""
    weight = jax.random.beta(key, alpha, alpha)

    def blend(batch: jax.Array) -> jax.Array:
        return weight * batch + (1 - weight) * batch[::-1]

    return jax.tree.map(blend, inputs), blend(targets)


def cutmix(
    key: jax.Array, pixels: jax.Array, targets: jax.Array, alpha: float
) -> tuple[jax.Array, jax.Array]:
    """Pastes one box of the reversed batch into every frame. Targets mix by the area inside the frame."""
    area_key, centre_key = jax.random.split(key)
    frame_size = jnp.array(pixels.shape[-3:-1])
    area_fraction = jax.random.beta(area_key, alpha, alpha)
    half_size = jnp.floor(frame_size * jnp.sqrt(area_fraction)) // 2
    centre = jax.random.randint(centre_key, (2,), 0, frame_size)
    is_pasted = box_mask(pixels, centre - half_size, 2 * half_size)

    pixels = jnp.where(is_pasted, pixels[::-1], pixels)
    pasted_fraction = is_pasted.mean()
    targets = targets + pasted_fraction * (targets[::-1] - targets)
    return pixels, targets
