"""Attention rollout (Abnar and Zuidema, 2020): how much each input token feeds the pooled features."""

import jax
import jax.numpy as jnp

from vidjax.layers import Noise
from vivit_jax.encoder import Encoder


def rollout(encoder: Encoder, tokens: jax.Array, pooled_share: jax.Array) -> jax.Array:
    """Follows the pooled output back to `tokens` [B, ..., N, D], and returns their shares [B, ..., N].

    `pooled_share` [B, ...] is the weight of each sequence. Heads are averaged, and a residual passes half.
    """
    tokens, layers = encoder.with_positions(tokens), []
    for block in encoder.blocks.unstacked():
        for branch, pattern in block.attentions().values():
            layers.append((pattern, *branch.heads(tokens)[:2]))
            tokens = branch(tokens, Noise(), pattern)
        tokens = block.mlp(tokens, Noise())
    has_class_token, length = encoder.class_token is not None, tokens.shape[-2]
    shares = pooled_share[..., None] * (
        jnp.arange(length) == 0 if has_class_token else jnp.ones(length) / length
    )
    for pattern, query, key in reversed(layers):
        # Attention is linear in its values, so its transpose moves the shares without forming the matrix.
        each_head = jnp.broadcast_to(shares[..., None, None], (*query.shape[:-1], 1))
        _, transposed = jax.vjp(lambda values: pattern(query, key, values, Noise()), each_head)  # noqa: B023
        shares = (shares + transposed(each_head)[0].mean((-2, -1))) / 2
    return shares[..., int(has_class_token) :]
