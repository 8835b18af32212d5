"""The forms of attention. Each maps query [B, N, heads, d] and key and value [B, M, heads, d] alike."""

import math
from collections.abc import Callable

import einops
import jax
import jax.numpy as jnp

from vidjax.hardware import cuda_capability
from vidjax.layers.noise import NO_NOISE, Noise

Kernel = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]


def plain(query: jax.Array, key: jax.Array, value: jax.Array, noise: Noise = NO_NOISE) -> jax.Array:
    """Forms every score at once. It takes any number of leading axes."""
    query, key, value = (array.swapaxes(-2, -3) for array in (_scaled(query), key, value))
    weights = jax.nn.softmax(_product("...nd,...md->...nm", query, key)).astype(value.dtype)
    return (noise.attention_dropout(weights) @ value).swapaxes(-2, -3)


def blockwise(query: jax.Array, key: jax.Array, value: jax.Array, *, max_scores: int) -> jax.Array:
    """Goes head by head, holding about `max_scores` scores at a time and none for the backward pass."""
    batch_size, num_queries, num_heads, _ = query.shape
    query, key, value = (
        einops.rearrange(array, "b n h d -> (b h) n d") for array in (_scaled(query), key, value)
    )
    head_scores = num_queries * key.shape[1]
    if head_scores <= max_scores:
        fitting = range(1, min(max_scores // head_scores, len(query)) + 1)
        group = max(size for size in fitting if len(query) % size == 0)
        groups = [array.reshape(-1, group, *array.shape[1:]) for array in (query, key, value)]
        attended = jax.lax.map(lambda heads: _attend(*heads), groups)
    else:
        num_blocks = math.ceil(head_scores / max_scores)
        query = jnp.pad(query, ((0, 0), (0, -num_queries % num_blocks), (0, 0)))
        query = einops.rearrange(query, "g (blocks n) d -> g blocks n d", blocks=num_blocks)
        attended = jax.lax.map(
            lambda head: jax.lax.map(lambda rows: _attend(rows, *head[1:]), head[0]), (query, key, value)
        )
    attended = attended.reshape(batch_size, num_heads, -1, value.shape[-1])[:, :, :num_queries]
    return attended.swapaxes(1, 2)


def cudnn_takes(head_size: int) -> bool:
    """Whether cuDNN's flash attention can run here. It raises, rather than falls back, when it cannot."""
    capability = cuda_capability()
    return capability >= 8 and head_size % 8 == 0 and head_size <= (256 if capability >= 9 else 128)


def cudnn(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    return jax.nn.dot_product_attention(query, key, value, implementation="cudnn")


def splash(query: jax.Array, key: jax.Array, value: jax.Array, *, interpret: bool = False) -> jax.Array:
    """The TPU kernel. Sequences are padded to whole blocks, and the padded keys masked."""
    from jax.experimental.pallas.ops.tpu import splash_attention as tpu

    _, num_queries, num_heads, _ = query.shape
    num_keys = key.shape[1]
    query_block, key_block = _splash_block(num_queries), _splash_block(num_keys)
    query, key, value = (
        jnp.pad(array.swapaxes(1, 2), ((0, 0), (0, 0), (0, -array.shape[1] % block), (0, 0)))
        for array, block in ((_scaled(query), query_block), (key, key_block), (value, key_block))
    )
    lengths = (query.shape[2], key.shape[2])
    kernel = tpu.make_splash_mha_single_device(
        tpu.MultiHeadMask([tpu.FullMask(lengths)] * num_heads),
        block_sizes=tpu.BlockSizes(
            block_q=query_block,
            block_kv=key_block,
            block_q_dkv=query_block,
            block_kv_dkv=key_block,
            block_q_dq=query_block,
            block_kv_dq=key_block,
        ),
        interpret=interpret,
    )
    # Every query, padded ones too, is in the real keys' segment, so that no softmax is empty.
    segments = tpu.SegmentIds(
        q=jnp.zeros(lengths[0], jnp.int32), kv=(jnp.arange(lengths[1]) >= num_keys).astype(jnp.int32)
    )
    attended = jax.vmap(lambda *heads: kernel(*heads, segment_ids=segments))(query, key, value)
    return attended[:, :, :num_queries].swapaxes(1, 2)


def _splash_block(length: int) -> int:
    """The largest block that pads the sequence by under 15% more than the smallest block does."""
    least = length + -length % 128
    return next(block for block in (512, 256, 128) if length + -length % block < 1.15 * least)


def _scaled(query: jax.Array) -> jax.Array:
    return query * query.shape[-1] ** -0.5


def _product(pattern: str, left: jax.Array, right: jax.Array) -> jax.Array:
    return jnp.einsum(pattern, left, right, preferred_element_type=jnp.float32)


@jax.custom_vjp
def _attend(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """One block, [..., N, d] against [..., M, d], with the query already scaled."""
    return _attend_forward(query, key, value)[0]


def _attend_forward(
    query: jax.Array, key: jax.Array, value: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    scores = _product("...nd,...md->...nm", query, key)
    largest = scores.max(-1, keepdims=True)
    weights = jnp.exp(scores - largest)
    total = weights.sum(-1, keepdims=True)
    # Dividing after the product touches N x d numbers instead of N x M.
    attended = (_product("...nm,...md->...nd", weights.astype(value.dtype), value) / total).astype(
        value.dtype
    )
    return attended, (query, key, value, attended, largest + jnp.log(total))


def _attend_backward(saved: tuple[jax.Array, ...], gradient: jax.Array) -> tuple[jax.Array, ...]:
    query, key, value, attended, log_total = saved
    weights = jnp.exp(_product("...nd,...md->...nm", query, key) - log_total)
    mean_gradient = jnp.sum(gradient * attended, -1, jnp.float32, keepdims=True)
    score_gradient = weights * (_product("...nd,...md->...nm", gradient, value) - mean_gradient)
    weights, score_gradient = weights.astype(value.dtype), score_gradient.astype(value.dtype)
    return (
        score_gradient @ key,
        (query.mT @ score_gradient).mT,
        (gradient.mT @ weights).mT,
    )


_attend.defvjp(_attend_forward, _attend_backward)
