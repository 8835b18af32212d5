"""Plain attention and the fused kernels. Each takes query, key and value [B, length, heads, d]."""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp

from vidjax.hardware import cuda_capability
from vidjax.layers.noise import NO_NOISE, Noise
from vidjax.layers.products import matmul, precision_of

Kernel = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]


def plain(query: jax.Array, key: jax.Array, value: jax.Array, noise: Noise = NO_NOISE) -> jax.Array:
    """Forms every score at once. It takes any number of leading axes."""
    query, key, value = (array.swapaxes(-2, -3) for array in (_scaled(query), key, value))
    scores = jnp.matmul(query, key.mT, precision=precision_of(query, key), preferred_element_type=jnp.float32)
    weights = jax.nn.softmax(scores).astype(value.dtype)
    return matmul(noise.attention_dropout(weights), value).swapaxes(-2, -3)


def head_by_head(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """For accelerators when no fused kernel applies. It holds one head's scores, and recomputes them."""
    heads = [jnp.moveaxis(array, 2, 0)[..., None, :] for array in (query, key, value)]
    return jnp.moveaxis(jax.lax.map(jax.checkpoint(lambda head: plain(*head)), heads)[..., 0, :], 0, 2)


def cudnn_takes(head_size: int) -> bool:
    """Whether cuDNN's flash attention can run here. It raises, rather than falls back, when it cannot."""
    capability = cuda_capability()
    # JAX lets larger heads through on later cards too, but nothing here has been compiled for those.
    is_hopper = 9 <= capability < 10
    max_head_size = 256 if is_hopper else 128
    return capability >= 8 and head_size % 8 == 0 and head_size <= max_head_size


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
