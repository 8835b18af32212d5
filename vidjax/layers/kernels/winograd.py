"""Convolution by Winograd's F(2, 3): along each axis, two outputs take four products instead of six.

See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", CVPR 2016. Only the rounding differs
from that of the plain sum.
"""

import functools

import jax
import jax.numpy as jnp

from vidjax.layers.products import project


@jax.custom_vjp
def winograd(clips: jax.Array, kernel: jax.Array) -> jax.Array:
    """Convolves [B, T, H, W, C] with a kernel [t, h, w, C, D] of sides 1 or 3, keeping the size."""
    return _convolve(clips, kernel)


def _backward(saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The input's gradient is itself such a convolution, which is faster than the transposed steps."""
    clips, kernel = saved
    (kernel_gradient,) = jax.vjp(functools.partial(_convolve, clips), kernel)[1](gradient)
    return _convolve(gradient, jnp.flip(kernel, (0, 1, 2)), transposed=True), kernel_gradient


@functools.partial(jax.jit, static_argnames="transposed")  # Traced once for all the layers of one shape.
def _convolve(clips: jax.Array, kernel: jax.Array, transposed: bool = False) -> jax.Array:
    """`transposed` swaps the kernel's C and D inside the products, where that costs nothing."""
    axes = [axis for axis in (1, 2, 3) if kernel.shape[axis - 1] == 3]
    margins = [(1, 1 + length % 2) if axis in axes else (0, 0) for axis, length in enumerate(clips.shape)]
    inputs, taps = [jnp.pad(clips, margins)], [kernel]
    for axis in axes:
        inputs = [term for part in inputs for term in _input_terms(part, axis)]
        taps = [term for part in taps for term in _kernel_terms(part, axis - 1)]
    products = [
        project(part, tap[0, 0, 0].T if transposed else tap[0, 0, 0], may_copy=False)
        for part, tap in zip(inputs, taps, strict=True)
    ]
    for axis in reversed(axes):
        products = [_outputs(products[first : first + 4], axis) for first in range(0, len(products), 4)]
    return products[0][:, : clips.shape[1], : clips.shape[2], : clips.shape[3]]


def _input_terms(padded: jax.Array, axis: int) -> list[jax.Array]:
    """From the four values under each pair of outputs."""
    length = padded.shape[axis] - 3
    a, b, c, d = (jax.lax.slice_in_dim(padded, first, first + length, 2, axis) for first in range(4))
    return [a - c, b + c, c - b, b - d]


def _kernel_terms(kernel: jax.Array, axis: int) -> list[jax.Array]:
    a, b, c = jnp.split(kernel, 3, axis)
    return [a, (a + b + c) / 2, (a - b + c) / 2, c]


def _outputs(products: list[jax.Array], axis: int) -> jax.Array:
    a, b, c, d = products
    return jax.lax.collapse(jnp.stack([a + b + c, b - c - d], axis + 1), axis, axis + 2)


winograd.defvjp(lambda clips, kernel: (_convolve(clips, kernel), (clips, kernel)), _backward)
