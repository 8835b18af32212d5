"""Batch normalisation over the global batch."""

import jax
import jax.numpy as jnp
from flax import nnx


class BatchNorm(nnx.Module):
    """Normalises the last axis, with float32 statistics. It answers in the dtype of its input.

    Args:
        momentum: the share of the running statistics that a step keeps.
        unbiased: stores the unbiased variance, as PyTorch does.
    """

    def __init__(self, width: int, *, momentum: float = 0.9, epsilon: float = 1e-5, unbiased: bool = False):
        self.momentum, self.epsilon, self.unbiased = momentum, epsilon, unbiased
        self.use_running_average = False  # Set by `eval` and `train`.
        self.scale, self.bias = nnx.Param(jnp.ones(width)), nnx.Param(jnp.zeros(width))
        self.mean, self.variance = nnx.BatchStat(jnp.zeros(width)), nnx.BatchStat(jnp.ones(width))

    def __call__(self, inputs: jax.Array) -> jax.Array:
        values, mean, variance = inputs.astype(jnp.float32), self.mean[...], self.variance[...]
        if not self.use_running_average:
            axes, count = tuple(range(inputs.ndim - 1)), inputs.size // len(mean)
            mean = values.mean(axes)
            variance = jnp.maximum(jnp.square(values).mean(axes) - jnp.square(mean), 0)
            stored = variance * (count / max(count - 1, 1) if self.unbiased else 1)
            for running, new in ((self.mean, mean), (self.variance, stored)):
                running[...] = jax.lax.stop_gradient(self.momentum * running[...] + (1 - self.momentum) * new)
        gain = self.scale[...] * jax.lax.rsqrt(variance + self.epsilon)
        return ((values - mean) * gain + self.bias[...]).astype(inputs.dtype)
