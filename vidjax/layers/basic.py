"""Dense layers, norms and activations that answer in the dtype of their input."""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.layers.kernels.cpu_matmul import cpu_matmul
from vidjax.layers.kernels.platforms import expected_platform
from vidjax.layers.matmuls import matmul

Gelu = Literal["tanh", "erf"]
type _Layer = Callable[[jax.Array], jax.Array]


class Dense(nnx.Linear):
    def __call__(self, inputs: jax.Array) -> jax.Array:  # type: ignore[override]
        def project(rows: jax.Array) -> jax.Array:
            multiply = cpu_matmul if expected_platform() == "cpu" else matmul
            outputs = multiply(rows, self.kernel[...].astype(rows.dtype))
            return outputs if self.bias is None else outputs + self.bias[...].astype(rows.dtype)

        return _on_rows(project, inputs)


class LayerNorm(nnx.LayerNorm):
    """The statistics are float32 whatever the input."""

    def __call__(self, inputs: jax.Array) -> jax.Array:  # type: ignore[override]
        return _on_rows(_recomputed(super().__call__), inputs).astype(inputs.dtype)


def gelu(inputs: jax.Array, approximation: Gelu) -> jax.Array:
    if approximation == "erf":
        return _on_rows(_recomputed(_erf_gelu), inputs)
    # Outside a loop, XLA merges the two passes' tanh and stores it. On a GPU that is an array written and
    # read for nothing, and it keeps cuBLAS from applying the GELU inside the matmul before it.
    return _on_rows(_recomputed(jax.nn.gelu, always=expected_platform() == "cuda"), inputs)


def _erf_gelu(inputs: jax.Array) -> jax.Array:
    """JAX's own goes through erfc, whose relative precision in the tail costs several more passes."""
    values = inputs.astype(jnp.float32)
    return (values * (0.5 + 0.5 * jax.lax.erf(values * 0.5**0.5))).astype(inputs.dtype)


def _on_rows(layer: _Layer, inputs: jax.Array) -> jax.Array:
    """Applies a layer to [..., C] as one matrix [rows, C].

    For a weight's gradient that sums over several axes, XLA copies the operands into another order. And
    when neighbouring layers see the same shape, they can share a buffer.
    """
    if inputs.ndim <= 2:
        return layer(inputs)
    outputs = layer(inputs.reshape(-1, inputs.shape[-1]))
    return outputs.reshape(*inputs.shape[:-1], outputs.shape[-1])


def _recomputed(layer: _Layer, *, always: bool = False) -> _Layer:
    """The backward pass gets only the input: for cheap arithmetic, storing each step costs more.

    Unless `always`, XLA may still reuse what the forward pass has computed.
    """
    return jax.checkpoint(layer, prevent_cse=always)


def unit_length(vectors: jax.Array) -> jax.Array:
    return vectors * jax.lax.rsqrt(jnp.maximum(jnp.square(vectors).sum(-1, keepdims=True), 1e-12))
