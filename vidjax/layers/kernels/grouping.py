"""Splits work into groups of a size that suits the platform."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from vidjax.layers.kernels.platforms import expected_platform
from vidjax.layers.kernels.tensor_cores import cudnn_takes

_FUSED_CHANNELS = 64


class ChunkPlan(NamedTuple):
    """How to attend to more tokens than there is memory for their scores."""

    max_values: int  # In a chunk's scores or tokens, for each example.
    matmul_dtype: jax.typing.DTypeLike  # Of the operands. Sums are float32.
    fused_channels: int = 0  # Tokens that can be made this narrow take fused attention, and no chunks.


def chunk_plan(dtype: jax.typing.DTypeLike) -> ChunkPlan:
    """For a model that computes in `dtype`. Either plan runs on any platform."""
    if expected_platform() == "cuda":
        # Each chunk costs a dozen kernel launches. Float16 has too little range for the gradients of weights
        # that are spread over so many tokens.
        if dtype != jnp.bfloat16:
            return ChunkPlan(2**25, jnp.float32)
        return ChunkPlan(2**25, jnp.bfloat16, _FUSED_CHANNELS if cudnn_takes(_FUSED_CHANNELS) else 0)
    return ChunkPlan(2**20, jnp.float32)  # The scores stay in a CPU's cache.


def unrolls_layers(scan_layers: bool | None) -> bool:
    """As the setting says, or by platform if it is None.

    On a GPU, a loop over layers copies every saved activation into a stacked buffer and out again.
    """
    return expected_platform() == "cuda" if scan_layers is None else not scan_layers


def largest_divisor(number: int, *, at_most: int) -> int:
    """The largest group size that divides `number` and is within the limit, or else 1."""
    return max((size for size in range(1, min(number, at_most) + 1) if number % size == 0), default=1)
