"""A convolution's matmuls on a CPU, whose fast kernels take no transposed left side.

The kernel's gradient has one, with a row for every position of the clip, so it is transposed beforehand.
"""

import functools

import einops
import jax
import jax.numpy as jnp

from vidjax.layers.kernels.custom_gradient import Arrays, custom_gradient
from vidjax.layers.matmuls import matmul

# Below this many channels on either side, XLA's own transposed matmul is the faster one.
_MIN_TRANSPOSED_WIDTH = 128
# From this many channels on, it pays to transpose them in strips.
_MIN_STRIPPED_WIDTH = 512
_STRIP = 8

_barrier = jax.lax.optimization_barrier  # Keeps XLA from folding a transpose back into the matmul.


def cpu_matmul(inputs: jax.Array, kernel: jax.Array, *, may_transpose: bool = True) -> jax.Array:
    """[..., C] times [C, D]. Inputs that are computed from strided slices are too slow to transpose."""
    transposes = may_transpose and min(kernel.shape) >= _MIN_TRANSPOSED_WIDTH
    return custom_gradient(_forward, functools.partial(_backward, transposes=transposes))(inputs, kernel)


def _forward(inputs: jax.Array, kernel: jax.Array) -> tuple[jax.Array, Arrays]:
    return matmul(inputs, kernel), (inputs, kernel)


def _backward(saved: Arrays, gradient: jax.Array, *, transposes: bool) -> Arrays:
    inputs, kernel = saved
    in_channels, out_channels = kernel.shape
    input_rows = inputs.reshape(-1, in_channels)
    gradient_rows = gradient.reshape(-1, out_channels)
    if not transposes:  # Still as matrices: autodiff's contraction over four axes is slower.
        kernel_gradient = matmul(input_rows.T, gradient_rows)
    elif in_channels <= out_channels:  # The narrower side is the cheaper one to transpose.
        kernel_gradient = matmul(_transposed(input_rows), gradient_rows)
    else:
        kernel_gradient = _barrier(matmul(_transposed(gradient_rows), input_rows)).T
    return matmul(gradient, kernel.T), kernel_gradient


def _transposed(matrix: jax.Array) -> jax.Array:
    """XLA's own copy moves one value at a time. A matmul with a small identity moves whole vectors."""
    if matrix.shape[1] % _STRIP or matrix.shape[1] < _MIN_STRIPPED_WIDTH:
        return _barrier(matrix.T)
    strips = _barrier(einops.rearrange(matrix, "rows (strips k) -> (strips rows) k", k=_STRIP))
    turned = _barrier(matmul(_barrier(jnp.eye(_STRIP, dtype=matrix.dtype)), strips.T))
    return _barrier(einops.rearrange(turned, "k (strips rows) -> (strips k) rows", rows=len(matrix)))
