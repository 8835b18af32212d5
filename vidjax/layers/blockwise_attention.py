"""Attention for CPUs, in blocks of plain matrix products that stay in the cache.

Scores are laid out [keys, queries]. Then neither pass transposes them, and reductions run along whole rows.
"""

import math

import einops
import jax
import jax.numpy as jnp

_BLOCK_SCORES = 1_300_000
_VECTOR_LANES = 16  # A block of queries that is no multiple of this runs a quarter slower.


def blockwise(
    query: jax.Array, key: jax.Array, value: jax.Array, *, max_scores: int = _BLOCK_SCORES
) -> jax.Array:
    """Takes [B, length, heads, d]. Holds about `max_scores` scores at a time, and none for the gradient."""
    dtype = value.dtype  # The work is float32: XLA's CPU backend lacks some of the products in bfloat16.
    query, key, value = (array.astype(jnp.float32) for array in (query, key, value))
    batch_size, num_queries, num_heads, head_size = query.shape
    head_scores, all_heads = num_queries * key.shape[1], batch_size * num_heads
    # Short sequences go several heads at a time, and long ones a block of queries at a time.
    group = max(
        size
        for size in range(1, all_heads + 1)
        if all_heads % size == 0 and (size == 1 or size * head_scores <= max_scores)
    )
    num_blocks = math.ceil(head_scores / max_scores)
    query = jnp.pad(
        query * head_size**-0.5, ((0, 0), (0, -num_queries % (num_blocks * _VECTOR_LANES)), (0, 0), (0, 0))
    )
    query, key, value = (
        array.swapaxes(1, 2).reshape(-1, group, array.shape[1], array.shape[3])
        for array in (query, key, value)
    )
    query = einops.rearrange(query, "groups g (blocks n) d -> groups blocks g n d", blocks=num_blocks)
    attended = jax.lax.map(lambda heads: _attend(*heads), (query, key, value))
    attended = einops.rearrange(attended, "groups blocks g n d -> (groups g) (blocks n) d")
    return einops.rearrange(attended[:, :num_queries], "(b h) n d -> b n h d", h=num_heads).astype(dtype)


@jax.custom_vjp
def _attend(queries: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """Scaled queries [blocks, heads, n, d] against key and value [heads, M, d]."""
    return _forward(queries, key, value)[0]


def _forward(queries: jax.Array, key: jax.Array, value: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    # With a row of ones, the product with the values also sums the weights, which spares a pass over them.
    values_and_ones = jnp.concatenate([value, jnp.ones_like(value[..., :1])], axis=-1).mT

    def attend(query: jax.Array) -> tuple[jax.Array, jax.Array]:
        scores = key @ query.mT
        # The select keeps XLA's CPU backend from fusing the maximum into the product, which slows both.
        largest = jnp.nan_to_num(scores.max(-2, keepdims=True))
        sums = values_and_ones @ jnp.exp(scores - largest)
        weighted, total = sums[:, :-1], sums[:, -1:]
        return (weighted / total).mT, largest + jnp.log(total)

    attended, log_totals = jax.lax.map(attend, queries)
    return attended, (queries, key, value, attended, log_totals)


def _backward(saved: tuple[jax.Array, ...], gradients: jax.Array) -> tuple[jax.Array, ...]:
    queries, key, value, attended, log_totals = saved
    mean_gradients = jnp.sum(gradients * attended, -1)[..., None, :]
    transposed_key = key.mT

    def add_block(
        sums: tuple[jax.Array, jax.Array], block: tuple[jax.Array, ...]
    ) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
        query, gradient, log_total, mean_gradient = block
        weights = jnp.exp(key @ query.mT - log_total)
        score_gradient = weights * (value @ gradient.mT - mean_gradient)
        sums = (sums[0] + score_gradient @ query, sums[1] + weights @ gradient)
        return sums, (transposed_key @ score_gradient).mT

    zeros = (jnp.zeros(key.shape), jnp.zeros(value.shape))
    sums, query_gradients = jax.lax.scan(add_block, zeros, (queries, gradients, log_totals, mean_gradients))
    return query_gradients, *sums


_attend.defvjp(_forward, _backward)
