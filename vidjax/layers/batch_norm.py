"""Batch normalisation over the global batch."""

import jax
import jax.numpy as jnp
from flax import nnx


class BatchNorm(nnx.Module):
    """Normalises the last axis, with float32 statistics. It answers in the dtype of its input.

    Args:
        momentum: the fraction of the running statistics that a step keeps.
        unbiased: stores the unbiased variance, as PyTorch does.
    """

    def __init__(self, width: int, *, momentum: float = 0.9, epsilon: float = 1e-5, unbiased: bool = False):
        self.momentum = momentum
        self.epsilon = epsilon
        self.unbiased = unbiased
        self.use_running_average = False  # Set by `eval` and `train`.
        self.scale = nnx.Param(jnp.ones(width))
        self.bias = nnx.Param(jnp.zeros(width))
        self.mean = nnx.BatchStat(jnp.zeros(width))
        self.variance = nnx.BatchStat(jnp.ones(width))

    def __call__(self, inputs: jax.Array) -> jax.Array:
        # As a matrix, like the matmuls on either side: XLA then fuses more of the backward pass.
        values = jax.lax.collapse(inputs, 0, -1).astype(jnp.float32)
        if self.use_running_average:
            mean = self.mean[...]
            variance = self.variance[...]
        else:
            mean = values.mean(axis=0)
            variance = jnp.maximum(jnp.square(values).mean(axis=0) - jnp.square(mean), 0)
            count = len(values)
            correction = count / max(count - 1, 1) if self.unbiased else 1
            self._update(self.mean, mean)
            self._update(self.variance, variance * correction)
        gain = self.scale[...] * jax.lax.rsqrt(variance + self.epsilon)
        # This is (values - mean) * gain + bias, with the mean's derivative moved into the bias. The backward
        # pass then needs only two sums over the activations, and takes both in one pass.
        centre = jax.lax.stop_gradient(mean)
        shift = self.bias[...] - (mean - centre) * gain
        return ((values - centre) * gain + shift).astype(inputs.dtype).reshape(inputs.shape)

    def _update(self, running: nnx.BatchStat, new: jax.Array) -> None:
        running[...] = jax.lax.stop_gradient(self.momentum * running[...] + (1 - self.momentum) * new)
