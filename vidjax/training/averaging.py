"""An exponential moving average (EMA) of the weights."""

import jax
import jax.numpy as jnp
import optax

from vidjax.model.blueprint import Weights


def update_average(average: Weights, weights: Weights, decay: float, step: jax.Array) -> Weights:
    """The average once it includes the `weights` that `step`, counted from 1, has left.

    The decay warms up as in TensorFlow's `ExponentialMovingAverage`, so that a short run's average covers
    about its last tenth. Debiasing, as in `optax.ema`, would count its barely trained first steps as much.
    """
    warm_decay = jnp.minimum(decay, (1 + step) / (10 + step))
    # `optax.incremental_update` computes the same, but its rounding would move a stack's frozen blocks.
    differences = {name: weights[name] - average[name] for name in average}
    return optax.tree.add_scale(average, 1 - warm_decay, differences)
