"""Attention for CPUs, in blocks of matmuls that stay in the cache.

As in FlashAttention (Dao et al., 2022), the backward pass recomputes the attention weights.
"""

import functools
import math

import einops
import jax
import jax.numpy as jnp

from vidjax.layers.kernels.custom_gradient import Arrays, custom_gradient
from vidjax.layers.kernels.grouping import largest_divisor

_BLOCK_SCORES = 2_500_000
_BACKWARD_ARRAYS = 2  # The backward pass holds this many arrays of scores, so its blocks are smaller.
_VECTOR_LANES = 16  # Rows of scores that are no multiple of this run slower.


def blockwise(
    query: jax.Array, key: jax.Array, value: jax.Array, *, max_scores: int = _BLOCK_SCORES
) -> jax.Array:
    """Takes [B, length, heads, d]. Holds about `max_scores` scores at a time, and none for the gradient."""
    batch_size, num_queries, num_heads, head_size = query.shape
    scores_per_head = num_queries * key.shape[1]
    # Short sequences go several heads at a time, and long ones a block of queries at a time.
    group_size = largest_divisor(batch_size * num_heads, at_most=max_scores // scores_per_head)
    num_blocks = math.ceil(scores_per_head / max_scores)
    attend = custom_gradient(
        functools.partial(_forward, num_blocks=num_blocks),
        functools.partial(_backward, num_blocks=num_blocks),
    )

    def group_heads(array: jax.Array) -> jax.Array:
        leading = (-1, group_size) if group_size > 1 else (-1,)  # Matrices are faster than batches of one.
        # In float32: XLA's CPU backend lacks some of the matmuls in bfloat16.
        return array.astype(jnp.float32).swapaxes(1, 2).reshape(*leading, array.shape[1], array.shape[3])

    def attend_group(group: Arrays) -> jax.Array:
        queries, keys, values = group
        return attend(queries * head_size**-0.5, keys, values)

    attended = jax.lax.map(attend_group, (group_heads(query), group_heads(key), group_heads(value)))
    return attended.reshape(batch_size, num_heads, num_queries, -1).swapaxes(1, 2).astype(value.dtype)


def _forward(
    query: jax.Array, key: jax.Array, value: jax.Array, *, num_blocks: int
) -> tuple[jax.Array, Arrays]:
    """A scaled query [..., N, d] against key and value [..., M, d]."""
    # Copies of the last key leave the highest score as it is. Taking their weights out of the total
    # afterwards is faster than masking them.
    transposed_key = _pad(key, _VECTOR_LANES, "edge").mT
    padded_value = _pad(value, _VECTOR_LANES)
    num_copies = padded_value.shape[-2] - value.shape[-2]

    def attend_block(block: jax.Array) -> tuple[jax.Array, jax.Array]:
        scores = block @ transposed_key
        # The select keeps XLA's CPU backend from fusing the maximum into the matmul, which slows both.
        highest = jnp.nan_to_num(scores.max(-1, keepdims=True))
        weights = jnp.exp(scores - highest)
        total = weights.sum(-1, keepdims=True) - num_copies * weights[..., -1:]
        # Dividing after the matmul touches n x d numbers instead of n x M.
        return weights @ padded_value / total, highest + jnp.log(total)

    attended_blocks, log_total_blocks = jax.lax.map(attend_block, _split(query, num_blocks, 1))
    attended = _join(attended_blocks, query.shape[-2])
    log_total = _join(log_total_blocks, query.shape[-2])
    return attended, (query, key, value, attended, log_total)


def _backward(residuals: Arrays, gradient: jax.Array, *, num_blocks: int) -> Arrays:
    """Scores are laid out [keys, queries] here, so that no matmul has to transpose them."""
    query, key, value, attended, log_total = residuals
    # The barriers keep XLA from folding the transposes into a slower kind of matmul.
    transposed_key = jax.lax.optimization_barrier(key.mT)

    def add_block(sums: Arrays, block: list[jax.Array]) -> tuple[Arrays, jax.Array]:
        key_gradient, value_gradient = sums
        query, gradient, log_total, mean_gradient = block  # A padded query has no gradient, and adds nothing.
        weights = jnp.exp(key @ query.mT - log_total.mT)
        score_gradient = weights * (value @ gradient.mT - mean_gradient.mT)
        query_gradient = jax.lax.optimization_barrier(transposed_key @ score_gradient).mT
        key_gradient += score_gradient @ query
        value_gradient += weights @ gradient
        return (key_gradient, value_gradient), query_gradient

    if num_blocks > 1:
        num_blocks *= _BACKWARD_ARRAYS
    mean_gradient = jnp.nan_to_num(jnp.sum(gradient * attended, -1, keepdims=True))  # A select, as above.
    per_query = (query, gradient, log_total, mean_gradient)
    blocks = [_split(array, num_blocks, _VECTOR_LANES) for array in per_query]
    zeros: Arrays = (jnp.zeros_like(key), jnp.zeros_like(value))
    (key_gradient, value_gradient), query_gradient = jax.lax.scan(add_block, zeros, blocks)
    return _join(query_gradient, query.shape[-2]), key_gradient, value_gradient


def _pad(array: jax.Array, multiple: int, mode: str = "constant") -> jax.Array:
    """Pads the N of [..., N, d] to a multiple."""
    margins = [(0, 0)] * array.ndim
    margins[-2] = (0, -array.shape[-2] % multiple)
    return jnp.pad(array, margins, mode)


def _split(array: jax.Array, num_blocks: int, multiple: int) -> jax.Array:
    """Pads [..., N, d] with zeros, and cuts it into [blocks, ..., n, d]."""
    padded = _pad(array, num_blocks * multiple)
    return einops.rearrange(padded, "... (blocks n) d -> blocks ... n d", blocks=num_blocks)


def _join(blocks: jax.Array, length: int) -> jax.Array:
    return einops.rearrange(blocks, "blocks ... n d -> ... (blocks n) d")[..., :length, :]
