"""V-JEPA 2's attentive pooler (Assran et al., 2025), under its classifiers."""

import dataclasses

import einops
import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.errors import UserError
from vidjax.layers import Dense, LayerNorm, Mlp, Noise, SelfAttention, TransformerShape, attention
from vivit_jax.parts import Part, part_class
from vivit_jax.pooling import Pool


class AttentivePool(Pool):
    """Transformer blocks over the tokens, and then one learned query that attends to them all.

    Args:
        depth: how many blocks of self-attention come before the query.
        mlp_ratio: the hidden width of its MLPs over the model's width, whatever the encoder's is.
        mlp: an `Mlp`, for another activation.
    """

    def __init__(
        self, *, depth: int = 3, mlp_ratio: int = 4, mlp: Part = Mlp, shape: TransformerShape, rngs: nnx.Rngs
    ):
        if depth < 0:
            raise UserError(f"The depth of an AttentivePool must be 0 or more, not {depth}.")
        part_class("mlp", mlp, Mlp)
        shape = dataclasses.replace(shape, mlp_width=mlp_ratio * shape.width)
        self.num_heads = shape.num_heads
        self.layers = nnx.List([_SelfAttentionLayer(shape, mlp, rngs) for _ in range(depth)])
        self.query_token = nnx.Param(nnx.initializers.normal(0.02)(rngs.params(), (shape.width,)))
        self.token_norm = LayerNorm(shape.width, epsilon=shape.norm_epsilon, rngs=rngs)
        self.query = Dense(shape.width, shape.width, rngs=rngs)
        self.key_value = Dense(shape.width, 2 * shape.width, rngs=rngs)
        self.mlp = mlp(shape=shape, rngs=rngs)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        for layer in self.layers:
            tokens = layer(tokens)
        pooled = jnp.broadcast_to(self.query_token[...].astype(tokens.dtype), tokens[..., :1, :].shape)
        pooled = pooled + self._cross_attend(pooled, tokens)
        pooled = pooled + self.mlp(pooled, Noise())
        return pooled[..., 0, :]

    def _cross_attend(self, pooled: jax.Array, tokens: jax.Array) -> jax.Array:
        """Maps [B, ..., 1, D] to the same. The query has no norm, and there is no output projection."""
        key, value = jnp.split(self.key_value(self.token_norm(tokens)), 2, axis=-1)
        query, key, value = (
            einops.rearrange(projection, "... (heads d) -> ... heads d", heads=self.num_heads)
            for projection in (self.query(pooled), key, value)
        )
        return einops.rearrange(attention(query, key, value), "... heads d -> ... (heads d)")


class _SelfAttentionLayer(nnx.Module):
    def __init__(self, shape: TransformerShape, mlp: Part, rngs: nnx.Rngs):
        self.attention = SelfAttention(shape, rngs=rngs)
        self.mlp = mlp(shape=shape, rngs=rngs)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        tokens = tokens + self.attention(tokens, Noise())
        return tokens + self.mlp(tokens, Noise())
