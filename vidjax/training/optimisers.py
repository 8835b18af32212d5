"""Optimisers. Each gives the direction of a step; the train step clips before it and scales it by the rate.

`decayed` holds patterns for the names of the weights that decay. By default biases, norms, position tables
and class tokens do not.
"""

from fnmatch import fnmatchcase

import jax
import optax

from vidjax.layers.stack import is_stacked
from vidjax.model.blueprint import Weights

KERNELS = ("*/kernel",)


def sgd(
    *,
    momentum: float = 0.9,
    nesterov: bool = False,
    weight_decay: float = 0.0,
    decayed: tuple[str, ...] = KERNELS,
) -> optax.GradientTransformation:
    """The decay is an L2 penalty: it passes through the momentum."""
    return optax.chain(_decay(weight_decay, decayed), optax.trace(momentum, nesterov))


def adamw(
    *,
    b1: float = 0.9,
    b2: float = 0.999,
    epsilon: float = 1e-8,
    weight_decay: float = 0.05,
    decayed: tuple[str, ...] = KERNELS,
) -> optax.GradientTransformation:
    return optax.chain(optax.scale_by_adam(b1, b2, epsilon), _decay(weight_decay, decayed))


def lamb(
    *,
    b1: float = 0.9,
    b2: float = 0.999,
    epsilon: float = 1e-6,
    weight_decay: float = 0.0,
    decayed: tuple[str, ...] = KERNELS,
) -> optax.GradientTransformation:
    """Each block of a stack gets its own trust ratio, as if it were stored alone."""
    trust_ratio = optax.scale_by_trust_ratio()

    def scale(update: jax.Array, weight: jax.Array) -> jax.Array:
        return trust_ratio.update(update, optax.EmptyState(), weight)[0]

    def scale_all(updates: Weights, weights: Weights) -> Weights:
        return {
            name: (jax.vmap(scale) if is_stacked(name) else scale)(updates[name], weights[name])
            for name in updates
        }

    adam = adamw(b1=b1, b2=b2, epsilon=epsilon, weight_decay=weight_decay, decayed=decayed)
    return optax.chain(adam, optax.stateless(scale_all))


def _decay(rate: float, patterns: tuple[str, ...]) -> optax.GradientTransformation:
    def mask(weights: Weights) -> dict[str, bool]:
        return {name: any(fnmatchcase(name, pattern) for pattern in patterns) for name in weights}

    return optax.add_decayed_weights(rate, mask)
