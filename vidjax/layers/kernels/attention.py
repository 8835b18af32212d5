"""Chooses an implementation of attention. Each takes query, key and value [B, length, heads, d]."""

import functools
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp

from vidjax.layers.batch_axis import per_shard
from vidjax.layers.kernels.blockwise_attention import blockwise
from vidjax.layers.kernels.platforms import by_platform
from vidjax.layers.kernels.tensor_cores import cudnn_takes

type Kernel = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]

# Fused kernels work on tiles of 128 tokens; shorter sequences would be mostly padding.
MIN_FUSED_LENGTH = 128
# Up to here, a CPU keeps the scores for the gradient in less time than it takes to compute them again.
MAX_PLAIN_CPU_LENGTH = 256


def attend_on_platform(query: jax.Array, key: jax.Array, value: jax.Array, *, plain: Kernel) -> jax.Array:
    """Computes what `plain` does for [B, ..., length, heads, d], by platform, dtype, head size and length."""
    lengths = (query.shape[-3], key.shape[-3])
    if min(lengths) < MIN_FUSED_LENGTH:
        return plain(query, key, value)

    implementations: dict[str, Kernel] = {"cpu": plain if max(lengths) <= MAX_PLAIN_CPU_LENGTH else blockwise}
    # The fused kernels multiply in 16 bits, and have one head size for keys and values.
    is_16_bit = query.dtype in (jnp.bfloat16, jnp.float16) and query.dtype == key.dtype == value.dtype
    if is_16_bit and query.shape[-1] == value.shape[-1]:
        implementations["tpu"] = splash
        if cudnn_takes(query.shape[-1]):
            implementations["cuda"] = cudnn

    def attend(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
        sequences = [array.reshape(-1, *array.shape[-3:]) for array in (query, key, value)]
        default = functools.partial(head_by_head, plain=plain)
        attended = by_platform(*sequences, default=default, **implementations)
        return attended.reshape(*query.shape[:-1], value.shape[-1])

    return per_shard(attend, query, key, value)


def head_by_head(query: jax.Array, key: jax.Array, value: jax.Array, *, plain: Kernel) -> jax.Array:
    """For accelerators when no fused kernel applies. It holds one head's scores, and recomputes them."""
    heads = [jnp.moveaxis(array, 2, 0)[..., None, :] for array in (query, key, value)]  # [heads, B, N, 1, d]
    attended = jax.lax.map(jax.checkpoint(lambda head: plain(*head)), heads)
    return jnp.moveaxis(attended[..., 0, :], 0, 2)


def cudnn(
    query: jax.Array, key: jax.Array, value: jax.Array, *, implementation: Literal["cudnn", "xla"] = "cudnn"
) -> jax.Array:
    """The GPU kernel. JAX refuses its gradient at odd lengths, so those get one more token, of zeros.

    With `implementation="xla"`, the same padding and masking run on any platform.
    """
    batch_size, num_queries, _, _ = query.shape
    num_keys = key.shape[1]
    # Only the added key is masked. The added query attends like any other, so the kernel leaves no row of
    # its output unwritten. That row is dropped, and so adds nothing to any gradient.
    key_lengths = jnp.full(batch_size, num_keys, jnp.int32) if num_keys % 2 else None
    attended = jax.nn.dot_product_attention(
        _pad_to_even_length(query),
        _pad_to_even_length(key),
        _pad_to_even_length(value),
        key_value_seq_lengths=key_lengths,
        implementation=implementation,
    )
    return attended[:, :num_queries]


def _pad_to_even_length(array: jax.Array) -> jax.Array:
    return jnp.pad(array, ((0, 0), (0, array.shape[1] % 2), (0, 0), (0, 0)))


def splash(query: jax.Array, key: jax.Array, value: jax.Array, *, interpret: bool = False) -> jax.Array:
    """The TPU kernel. Sequences are padded to whole blocks, and the padded keys masked."""
    from jax.experimental.pallas.ops.tpu import splash_attention as tpu

    _, num_queries, num_heads, head_size = query.shape
    num_keys = key.shape[1]
    query_block = _splash_block(num_queries)
    key_block = _splash_block(num_keys)
    query = _pad_to_blocks(query * head_size**-0.5, query_block)
    key = _pad_to_blocks(key, key_block)
    value = _pad_to_blocks(value, key_block)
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


def _pad_to_blocks(array: jax.Array, block: int) -> jax.Array:
    """From [B, length, heads, d] to [B, heads, padded length, d]."""
    return jnp.pad(array.swapaxes(1, 2), ((0, 0), (0, 0), (0, -array.shape[1] % block), (0, 0)))


def _splash_block(length: int) -> int:
    """The largest block that pads the sequence by under 15% more than the smallest block does."""
    least = length + -length % 128
    return next(block for block in (512, 256, 128) if length + -length % block < 1.15 * least)
