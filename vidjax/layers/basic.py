"""Dense layers, norms and activations that answer in the dtype of their input."""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.layers.matmuls import matmul

Gelu = Literal["tanh", "erf"]


class Dense(nnx.Linear):
    def __call__(self, inputs: jax.Array) -> jax.Array:  # type: ignore[override]
        outputs = matmul(inputs, self.kernel[...].astype(inputs.dtype))
        return outputs if self.bias is None else outputs + self.bias[...].astype(inputs.dtype)


class LayerNorm(nnx.LayerNorm):
    """The statistics are float32 whatever the input."""

    def __call__(self, inputs: jax.Array) -> jax.Array:  # type: ignore[override]
        # As a matrix: with a leading axis of one, XLA's CPU sums for the gradient are several times slower.
        rows = inputs.reshape(-1, inputs.shape[-1])
        return _recomputed(super().__call__)(rows).astype(inputs.dtype).reshape(inputs.shape)


def gelu(inputs: jax.Array, approximation: Gelu) -> jax.Array:
    return _recomputed(jax.nn.gelu if approximation == "tanh" else _erf_gelu)(inputs)


def _erf_gelu(inputs: jax.Array) -> jax.Array:
    """JAX's own goes through erfc, whose relative precision in the tail costs several more passes."""
    values = inputs.astype(jnp.float32)
    return (values * (0.5 + 0.5 * jax.lax.erf(values * 0.5**0.5))).astype(inputs.dtype)


def _recomputed(function: Callable[[jax.Array], jax.Array]) -> Callable[[jax.Array], jax.Array]:
    """The backward pass gets only the input: for cheap arithmetic, storing each step costs more."""
    return jax.checkpoint(function, prevent_cse=False)


def unit_length(vectors: jax.Array) -> jax.Array:
    return vectors * jax.lax.rsqrt(jnp.maximum(jnp.square(vectors).sum(-1, keepdims=True), 1e-12))
