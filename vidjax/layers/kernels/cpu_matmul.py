"""A layer's matmul on a CPU, where the kernel's gradient is the slow part.

That gradient sums over every position of every clip. XLA's matmul runs down all those rows for each tile of
its result, so they fall out of the cache. Here it sums over blocks of rows, and then adds up the blocks.
"""

import functools

import jax
import jax.numpy as jnp

from vidjax.layers.kernels.custom_gradient import Arrays, custom_gradient
from vidjax.layers.kernels.grouping import largest_divisor
from vidjax.layers.matmuls import matmul, precision_of

_MIN_BLOCK_ROWS = 256
_MAX_BLOCK_ROWS = 1024
# For a kernel that is wider both ways, the blocks' sums would take more memory than the activations do.
_MAX_WIDTH = 512


def cpu_matmul(inputs: jax.Array, kernel: jax.Array) -> jax.Array:
    """[..., C] times [C, D]."""
    rows = jax.lax.collapse(inputs, 0, -1)
    block_rows = largest_divisor(len(rows), at_most=_MAX_BLOCK_ROWS)
    # Blocks that straddle two devices would make each gather the whole batch.
    is_on_one_device = jax.sharding.get_abstract_mesh().size <= 1
    if is_on_one_device and _MIN_BLOCK_ROWS <= block_rows < len(rows) and min(kernel.shape) <= _MAX_WIDTH:
        outputs = custom_gradient(_forward, functools.partial(_backward, block_rows=block_rows))(rows, kernel)
    else:
        outputs = matmul(rows, kernel)
    return outputs.reshape(*inputs.shape[:-1], kernel.shape[1])


def _forward(rows: jax.Array, kernel: jax.Array) -> tuple[jax.Array, Arrays]:
    return matmul(rows, kernel), (rows, kernel)


def _backward(saved: Arrays, gradient: jax.Array, *, block_rows: int) -> Arrays:
    rows, kernel = saved
    block_gradients = jnp.einsum(
        "brc,brd->bcd",
        rows.reshape(-1, block_rows, rows.shape[1]),
        gradient.reshape(-1, block_rows, gradient.shape[1]),
        precision=precision_of(rows, gradient),
        preferred_element_type=jnp.promote_types(kernel.dtype, jnp.float32),
    )
    # The barrier keeps XLA from merging the two sums into one again.
    kernel_gradient = jax.lax.optimization_barrier(block_gradients).sum(axis=0)
    return matmul(gradient, kernel.T), kernel_gradient.astype(kernel.dtype)
