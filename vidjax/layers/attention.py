"""The one attention call, which picks its form by platform, dtype, head size and length."""

import jax
import jax.numpy as jnp

from vidjax.layers.batch_axis import per_shard
from vidjax.layers.kernels import attention as kernels
from vidjax.layers.kernels.blockwise_attention import blockwise
from vidjax.layers.kernels.platforms import by_platform
from vidjax.layers.noise import NO_NOISE, Noise

# Fused kernels work on tiles of 128 tokens; shorter sequences would be mostly padding.
MIN_FUSED_LENGTH = 128
# Up to here, a CPU keeps the scores for the gradient in less time than it takes to form them again.
MAX_PLAIN_CPU_LENGTH = 256


def attention(query: jax.Array, key: jax.Array, value: jax.Array, noise: Noise = NO_NOISE) -> jax.Array:
    """softmax(q.k / sqrt(d)) v for query [B, ..., N, heads, d] and key and value [B, ..., M, heads, d]."""
    # No fused kernel draws the same dropout mask on every platform and mesh.
    if noise.drops_attention or min(query.shape[-3], key.shape[-3]) < MIN_FUSED_LENGTH:
        return kernels.plain(query, key, value, noise)
    return per_shard(_attend_on_platform, query, key, value)


def _attend_on_platform(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    is_short = max(query.shape[-3], key.shape[-3]) <= MAX_PLAIN_CPU_LENGTH
    forms: dict[str, kernels.Kernel] = {"cpu": kernels.plain if is_short else blockwise}
    # The fused kernels multiply in 16 bits, and have one head size for keys and values.
    is_16_bit = query.dtype in (jnp.bfloat16, jnp.float16) and query.dtype == key.dtype == value.dtype
    if is_16_bit and query.shape[-1] == value.shape[-1]:
        forms["tpu"] = kernels.splash
        if kernels.cudnn_takes(query.shape[-1]):
            forms["cuda"] = kernels.cudnn
    attended = by_platform(
        *(array.reshape(-1, *array.shape[-3:]) for array in (query, key, value)),
        default=kernels.head_by_head,
        **forms,
    )
    return attended.reshape(*query.shape[:-1], value.shape[-1])
