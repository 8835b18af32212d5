"""Flax's dense and norm layers, made to answer in the dtype of their input."""

import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.layers.products import project


class Dense(nnx.Linear):
    def __call__(self, inputs: jax.Array) -> jax.Array:  # type: ignore[override]
        outputs = project(inputs, self.kernel[...].astype(inputs.dtype))
        return outputs if self.bias is None else outputs + self.bias[...].astype(inputs.dtype)


class LayerNorm(nnx.LayerNorm):
    """The statistics are float32 whatever the input."""

    def __call__(self, inputs: jax.Array) -> jax.Array:  # type: ignore[override]
        return super().__call__(inputs).astype(inputs.dtype)


def unit_length(vectors: jax.Array) -> jax.Array:
    return vectors * jax.lax.rsqrt(jnp.maximum(jnp.square(vectors).sum(-1, keepdims=True), 1e-12))
