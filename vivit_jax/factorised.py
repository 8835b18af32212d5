"""Attention split into space and time (Models 3 and 4, section 3.3), on tokens [B, time, space, ...]."""

from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.layers import AttentionBranch, AttentionPattern, MlpBranch, Noise, TransformerShape, attention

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
        for axis, (branch, pattern) in self.attentions().items():
            tokens = branch(tokens, noise.at(axis), pattern)
        return self.mlp(tokens, noise.at("mlp"))

    def attentions(self) -> dict[str, tuple[AttentionBranch, AttentionPattern]]:
        """What comes before the MLP, in order."""
        space, time = (self.attention, attention), (self.temporal_attention, attention_over_time)
        return {axis: space if axis == "space" else time for axis in self.order.split("_")}
