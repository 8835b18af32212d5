"""Augmentation that blends examples and their targets."""

from typing import Any

import jax


def mixup(key: jax.Array, inputs: Any, targets: jax.Array, alpha: float) -> tuple[Any, jax.Array]:
    """Blends the global batch with itself reversed, by one weight from Beta(alpha, alpha)."""
    weight = jax.random.beta(key, alpha, alpha)
    return jax.tree.map(lambda rows: weight * rows + (1 - weight) * rows[::-1], (inputs, targets))
