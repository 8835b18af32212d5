"""Augmentation that blends examples and their targets."""

import jax


def mixup(key: jax.Array, clips: jax.Array, targets: jax.Array, alpha: float) -> tuple[jax.Array, jax.Array]:
    """Blends the global batch with itself reversed, by one weight from Beta(alpha, alpha)."""
    weight = jax.random.beta(key, alpha, alpha)
    return weight * clips + (1 - weight) * clips[::-1], weight * targets + (1 - weight) * targets[::-1]
