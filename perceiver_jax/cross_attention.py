"""The paper's cross-attend: a few latents attend to very many tokens, and then pass through an MLP.

    latents = latents + Attention(queries=LayerNorm(latents), keys and values=LayerNorm(tokens))
    latents = latents + MLP(LayerNorm(latents))

Shapes: B examples, N latents of width D, M tokens of C channels. Attention costs O(N M), not O(M M).
"""

from collections.abc import Sequence

import einops
import jax
import jax.numpy as jnp
from flax import nnx

from perceiver_jax.tokens import Tokens, concatenate_groups
from vidjax.errors import UserError
from vidjax.layers import Dense, LayerNorm, MlpBranch, Noise, TransformerShape, matmul


class CrossAttention(nnx.Module):
    """The textbook implementation, which holds all keys, values and attention weights in memory.

    To try another attention, override `attention_weights` or `attend`, and give the subclass to
    `Perceiver(cross_attention=...)`. The Perceiver supplies all the arguments below.

    Args:
        shape: the sizes of the latent transformer, which give D and the MLP.
        channels: C.
        width: the width of the queries, keys and values, over all heads.
        residual: whether the result of attention is added to the latents, or replaces them.
    """

    def __init__(
        self,
        shape: TransformerShape,
        channels: int,
        *,
        width: int,
        num_heads: int,
        residual: bool,
        rngs: nnx.Rngs,
    ):
        if num_heads < 1 or width % num_heads:
            raise UserError(
                f"cross_heads={num_heads} does not divide the cross-attention's width, {width}. "
                "Set cross_width to a multiple of it."
            )
        self.num_heads = num_heads
        self.residual = residual
        self.query_norm = LayerNorm(shape.width, epsilon=shape.norm_epsilon, rngs=rngs)
        self.token_norm = LayerNorm(channels, epsilon=shape.norm_epsilon, rngs=rngs)
        self.query = Dense(shape.width, width, rngs=rngs)
        self.key = Dense(channels, width, rngs=rngs)
        self.value = Dense(channels, width, rngs=rngs)
        self.out = Dense(width, shape.width, rngs=rngs)
        self.mlp = MlpBranch(shape, rngs=rngs)

    def __call__(self, latents: jax.Array, groups: Sequence[Tokens], noise: Noise) -> jax.Array:
        """Maps latents [B, N, D] to [B, N, D]. One softmax runs over the tokens of all groups."""
        attended = self.attend(latents, groups)
        update = self.out(attended.astype(latents.dtype))
        latents = latents + update if self.residual else update
        return self.mlp(latents, noise)

    def attend(self, latents: jax.Array, groups: Sequence[Tokens]) -> jax.Array:
        """The weighted sum of the values, [B, N, width]. It is float32 even if the latents are not."""
        tokens = concatenate_groups(groups).astype(jnp.float32)
        weights = self.attention_weights(latents, tokens)
        value = self.split_heads(self.value(self.token_norm(tokens)))
        return einops.rearrange(matmul(weights, value), "b h n d -> b n (h d)")

    def attention_weights(self, latents: jax.Array, tokens: jax.Array) -> jax.Array:
        """softmax(query . key / sqrt(d)) as [B, heads, N, M], for latents [B, N, D] and tokens [B, M, C]."""
        query = self.split_heads(self.query(self.query_norm(latents))).astype(jnp.float32)
        key = self.split_heads(self.key(self.token_norm(tokens)))
        scores = matmul(query, key.mT) * query.shape[-1] ** -0.5
        return jax.nn.softmax(scores, axis=-1)

    def split_heads(self, array: jax.Array) -> jax.Array:
        return einops.rearrange(array, "b n (h d) -> b h n d", h=self.num_heads)
