"""Augmentation that blends examples and their targets."""

from typing import Any

import jax
import jax.numpy as jnp

from vidjax.augment.erasing import box_mask


def mixup(key: jax.Array, inputs: Any, targets: jax.Array, alpha: float) -> tuple[Any, jax.Array]:
    """Blends the global batch with itself reversed, by one weight from Beta(alpha, alpha)."""
    weight = jax.random.beta(key, alpha, alpha)
    return jax.tree.map(lambda rows: weight * rows + (1 - weight) * rows[::-1], (inputs, targets))


def cutmix(
    key: jax.Array, pixels: jax.Array, targets: jax.Array, alpha: float
) -> tuple[jax.Array, jax.Array]:
    """Pastes one box of the reversed batch into every frame. Targets mix by the area inside the frame."""
    share_key, centre_key = jax.random.split(key)
    frame = jnp.array(pixels.shape[-3:-1])
    half = jnp.floor(frame * jnp.sqrt(jax.random.beta(share_key, alpha, alpha))) // 2
    inside = box_mask(pixels, jax.random.randint(centre_key, (2,), 0, frame) - half, 2 * half)
    return jnp.where(inside, pixels[::-1], pixels), targets + inside.mean() * (targets[::-1] - targets)
