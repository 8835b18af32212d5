"""Attention for CPUs, in blocks of plain matrix products that stay in the cache."""

import functools
import math

import einops
import jax
import jax.numpy as jnp

_BLOCK_SCORES = 2_500_000
_BACKWARD_SHARE = 2  # The backward pass holds this many arrays of scores, so its blocks are smaller.
_VECTOR_LANES = 16  # Rows of scores that are no multiple of this run slower.


def blockwise(
    query: jax.Array, key: jax.Array, value: jax.Array, *, max_scores: int = _BLOCK_SCORES
) -> jax.Array:
    """Takes [B, length, heads, d]. Holds about `max_scores` scores at a time, and none for the gradient."""
    batch_size, num_queries, num_heads, head_size = query.shape
    head_scores, all_heads = num_queries * key.shape[1], batch_size * num_heads
    # Short sequences go several heads at a time, and long ones a block of queries at a time.
    group = max(
        size
        for size in range(1, max(1, min(all_heads, max_scores // head_scores)) + 1)
        if all_heads % size == 0
    )
    leading = (-1, group) if group > 1 else (-1,)  # Plain matrices are faster than batches of one.
    # In float32: XLA's CPU backend lacks some of the products in bfloat16.
    groups = [
        array.astype(jnp.float32).swapaxes(1, 2).reshape(*leading, array.shape[1], array.shape[3])
        for array in (query, key, value)
    ]
    num_blocks = math.ceil(head_scores / max_scores)
    attended = jax.lax.map(
        lambda heads: _attend(heads[0] * head_size**-0.5, heads[1], heads[2], num_blocks), groups
    )
    return attended.reshape(batch_size, num_heads, num_queries, -1).swapaxes(1, 2).astype(value.dtype)


def _pad(array: jax.Array, multiple: int, mode: str = "constant") -> jax.Array:
    return jnp.pad(array, [(0, 0)] * (array.ndim - 2) + [(0, -array.shape[-2] % multiple), (0, 0)], mode)


def _split(array: jax.Array, num_blocks: int, multiple: int) -> jax.Array:
    """Pads [..., N, d] with zeros, and cuts it into [blocks, ..., n, d]."""
    return einops.rearrange(
        _pad(array, num_blocks * multiple), "... (blocks n) d -> blocks ... n d", blocks=num_blocks
    )


def _join(blocks: jax.Array, length: int) -> jax.Array:
    return einops.rearrange(blocks, "blocks ... n d -> ... (blocks n) d")[..., :length, :]


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def _attend(query: jax.Array, key: jax.Array, value: jax.Array, num_blocks: int) -> jax.Array:
    """A scaled query [..., N, d] against key and value [..., M, d]."""
    return _forward(query, key, value, num_blocks)[0]


def _forward(
    query: jax.Array, key: jax.Array, value: jax.Array, num_blocks: int
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    # Copies of the last key leave the highest score as it is. Taking their weights out of the total
    # afterwards is faster than masking them.
    transposed_key, padded_value = _pad(key, _VECTOR_LANES, "edge").mT, _pad(value, _VECTOR_LANES)
    num_copies = padded_value.shape[-2] - value.shape[-2]

    def attend(block: jax.Array) -> tuple[jax.Array, jax.Array]:
        scores = block @ transposed_key
        # The select keeps XLA's CPU backend from fusing the maximum into the product, which slows both.
        highest = jnp.nan_to_num(scores.max(-1, keepdims=True))
        weights = jnp.exp(scores - highest)
        total = weights.sum(-1, keepdims=True) - num_copies * weights[..., -1:]
        # Dividing after the product touches n x d numbers instead of n x M.
        return weights @ padded_value / total, highest + jnp.log(total)

    attended, log_total = (
        _join(blocks, query.shape[-2]) for blocks in jax.lax.map(attend, _split(query, num_blocks, 1))
    )
    return attended, (query, key, value, attended, log_total)


def _backward(num_blocks: int, saved: tuple[jax.Array, ...], gradient: jax.Array) -> tuple[jax.Array, ...]:
    """Scores are laid out [keys, queries] here, so that no product has to transpose them."""
    query, key, value, attended, log_total = saved
    # The barriers keep XLA from folding the transposes into a slower kind of product.
    transposed_key = jax.lax.optimization_barrier(key.mT)

    def add_block(
        sums: tuple[jax.Array, jax.Array], block: list[jax.Array]
    ) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
        query, gradient, log_total, mean_gradient = block  # A padded query has no gradient, and adds nothing.
        weights = jnp.exp(key @ query.mT - log_total.mT)
        score_gradient = weights * (value @ gradient.mT - mean_gradient.mT)
        query_gradient = jax.lax.optimization_barrier(transposed_key @ score_gradient).mT
        return (sums[0] + score_gradient @ query, sums[1] + weights @ gradient), query_gradient

    count = num_blocks * _BACKWARD_SHARE if num_blocks > 1 else 1
    mean_gradient = jnp.nan_to_num(jnp.sum(gradient * attended, -1, keepdims=True))  # A select, as above.
    rows = (query, gradient, log_total, mean_gradient)
    blocks = [_split(array, count, _VECTOR_LANES) for array in rows]
    sums, query_gradient = jax.lax.scan(add_block, (jnp.zeros_like(key), jnp.zeros_like(value)), blocks)
    return _join(query_gradient, query.shape[-2]), *sums


_attend.defvjp(_forward, _backward)
