"""Attention split into space and time (Models 3 and 4, section 3.3), on tokens [B, time, space, ...]."""

from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.layers import AttentionBranch, MlpBranch, Noise, TransformerShape, attention

AttentionOrder = Literal["space_time", "time_space"]


def attention_over_time(query: jax.Array, key: jax.Array, value: jax.Array, noise: Noise) -> jax.Array:
    """Lets each token of [B, T, S, heads, d] attend to the same position at the other times."""
    return attention(query.swapaxes(1, 2), key.swapaxes(1, 2), value.swapaxes(1, 2), noise).swapaxes(1, 2)


def factorised_dot_product(query: jax.Array, key: jax.Array, value: jax.Array, noise: Noise) -> jax.Array:
    """Half of the heads attend over time and half over space. Time is first, as in the official code."""
    queries, keys, values = (jnp.split(array, 2, axis=-2) for array in (query, key, value))
    temporal = attention_over_time(queries[0], keys[0], values[0], noise.at("time"))
    spatial = attention(queries[1], keys[1], values[1], noise.at("space"))
    return jnp.concatenate([temporal, spatial], axis=-2)


class FactorisedSelfAttentionBlock(nnx.Module):
    """Attention over space and attention over time, each with its own weights, then the MLP."""

    def __init__(self, shape: TransformerShape, order: AttentionOrder, *, rngs: nnx.Rngs):
        self.order = order
        self.attention = AttentionBranch(shape, rngs=rngs)
        self.temporal_attention = AttentionBranch(shape, rngs=rngs)
        self.mlp = MlpBranch(shape, rngs=rngs)

    def __call__(self, tokens: jax.Array, noise: Noise) -> jax.Array:
        for axis in self.order.split("_"):
            if axis == "space":
                tokens = self.attention(tokens, noise.at(axis))
            else:
                tokens = self.temporal_attention(tokens, noise.at(axis), attention_over_time)
        return self.mlp(tokens, noise.at("mlp"))
