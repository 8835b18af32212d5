"""Scaled dot-product attention: Vaswani et al., "Attention Is All You Need", 2017, equation 1."""

import jax
import jax.numpy as jnp

from vidjax.layers.kernels.attention import attend_on_platform
from vidjax.layers.matmuls import matmul, precision_of
from vidjax.layers.noise import NO_NOISE, Noise


def attention(query: jax.Array, key: jax.Array, value: jax.Array, noise: Noise = NO_NOISE) -> jax.Array:
    """What `plain_attention` computes, by the implementation that suits the platform and the shapes."""
    if noise.drops_attention:  # No fused kernel draws the same dropout mask on every platform and mesh.
        return plain_attention(query, key, value, noise)
    return attend_on_platform(query, key, value, plain=plain_attention)


def plain_attention(query: jax.Array, key: jax.Array, value: jax.Array, noise: Noise = NO_NOISE) -> jax.Array:
    """softmax(q.k / sqrt(d)) v for query [B, ..., N, heads, d] and key and value [B, ..., M, heads, d]."""
    head_size = query.shape[-1]
    query = (query * head_size**-0.5).swapaxes(-2, -3)  # [B, ..., heads, N, d]
    key = key.swapaxes(-2, -3)  # [B, ..., heads, M, d]
    value = value.swapaxes(-2, -3)
    scores = jnp.matmul(query, key.mT, precision=precision_of(query, key), preferred_element_type=jnp.float32)
    weights = jax.nn.softmax(scores).astype(value.dtype)  # [B, ..., heads, N, M]
    return matmul(noise.attention_dropout(weights), value).swapaxes(-2, -3)
