"""Convolution by Winograd's F(2, 3): along each axis, two outputs take four multiplications instead of six.

See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", CVPR 2016. Only the rounding differs
from that of the plain sum.
"""

import functools
import math

import jax
import jax.numpy as jnp

from vidjax.layers.kernels.cpu_matmul import cpu_matmul
from vidjax.layers.kernels.custom_gradient import Arrays, custom_gradient

_MIN_WIDTH = 64
_MIN_POSITIONS = 256


def suits_winograd(clips: jax.Array, kernel: jax.Array, strides: tuple[int, ...]) -> bool:
    """Its sums would lose too much in 16 bits, and only a large layer repays them and their compilation."""
    return (
        kernel.shape[:3] in ((3, 1, 1), (1, 3, 3))
        and tuple(strides) == (1, 1, 1)
        and clips.dtype == jnp.float32
        and min(kernel.shape[3:]) >= _MIN_WIDTH
        and math.prod(clips.shape[1:4]) >= _MIN_POSITIONS
    )


def winograd(clips: jax.Array, kernel: jax.Array) -> jax.Array:
    """Convolves [B, T, H, W, C] with a kernel [t, h, w, C, D] of sides 1 or 3, keeping the size."""
    return custom_gradient(_forward, _backward)(clips, kernel)


def _forward(clips: jax.Array, kernel: jax.Array) -> tuple[jax.Array, Arrays]:
    return _convolve(clips, kernel), (clips, kernel)


def _backward(saved: Arrays, gradient: jax.Array) -> Arrays:
    """The input's gradient is itself such a convolution, which is faster than the transposed steps."""
    clips, kernel = saved
    (kernel_gradient,) = jax.vjp(functools.partial(_convolve, clips), kernel)[1](gradient)
    return _convolve(gradient, jnp.flip(kernel, (0, 1, 2)), transposed=True), kernel_gradient


@functools.partial(jax.jit, static_argnames="transposed")  # Traced once for all the layers of one shape.
def _convolve(clips: jax.Array, kernel: jax.Array, transposed: bool = False) -> jax.Array:
    """`transposed` swaps the kernel's C and D inside the matmuls, where that costs nothing."""
    axes = [axis for axis in (1, 2, 3) if kernel.shape[axis - 1] == 3]
    margins = [(1, 1 + length % 2) if axis in axes else (0, 0) for axis, length in enumerate(clips.shape)]
    inputs = [jnp.pad(clips, margins)]
    taps = [kernel]
    for axis in axes:
        inputs = [term for part in inputs for term in _input_terms(part, axis)]
        taps = [term for part in taps for term in _kernel_terms(part, axis - 1)]
    matmuls = [
        cpu_matmul(part, tap[0, 0, 0].T if transposed else tap[0, 0, 0])
        for part, tap in zip(inputs, taps, strict=True)
    ]
    for axis in reversed(axes):
        matmuls = [_outputs(matmuls[first : first + 4], axis) for first in range(0, len(matmuls), 4)]
    return matmuls[0][:, : clips.shape[1], : clips.shape[2], : clips.shape[3]]


def _input_terms(padded: jax.Array, axis: int) -> list[jax.Array]:
    """From the four values under each pair of outputs."""
    length = padded.shape[axis] - 3
    a, b, c, d = (jax.lax.slice_in_dim(padded, first, first + length, 2, axis) for first in range(4))
    return [a - c, b + c, c - b, b - d]


def _kernel_terms(kernel: jax.Array, axis: int) -> list[jax.Array]:
    a, b, c = jnp.split(kernel, 3, axis)
    return [a, (a + b + c) / 2, (a - b + c) / 2, c]


def _outputs(matmuls: list[jax.Array], axis: int) -> jax.Array:
    a, b, c, d = matmuls
    return jax.lax.collapse(jnp.stack([a + b + c, b - c - d], axis + 1), axis, axis + 2)
