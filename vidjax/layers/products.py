"""Matmuls that keep the precision of their operands, and the product of activations and a kernel."""

import functools

import einops
import jax
import jax.numpy as jnp

from vidjax.layers.kernels.platforms import by_platform

# Below this many channels on either side, XLA's own transposed product is the faster one on a CPU.
_MIN_TRANSPOSED_WIDTH = 128
# From this many channels on, it pays to transpose them in strips of eight.
_MIN_STRIPPED_WIDTH, _STRIP = 512, 8

_apart = jax.lax.optimization_barrier  # Keeps XLA from merging a step into the next.


def precision_of(*operands: jax.typing.ArrayLike) -> jax.lax.Precision | None:
    """Unless told otherwise, GPUs round float32 operands to TF32, and TPUs round them to bfloat16."""
    is_float32 = jnp.result_type(*operands) == jnp.float32
    return jax.lax.Precision.HIGHEST if is_float32 else None


def matmul(left: jax.typing.ArrayLike, right: jax.typing.ArrayLike) -> jax.Array:
    """`left @ right`. Float32 operands are multiplied in float32 on every platform."""
    return jnp.matmul(left, right, precision=precision_of(left, right))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def project(inputs: jax.Array, kernel: jax.Array, may_copy: bool = True) -> jax.Array:
    """[..., C] times [C, D], with a gradient that is laid out for the platform.

    Turn `may_copy` off for inputs that are computed from strided slices: they are slow to transpose.
    """
    return matmul(inputs, kernel)


def _forward(inputs: jax.Array, kernel: jax.Array, _: bool) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return matmul(inputs, kernel), (inputs, kernel)


def _backward(
    may_copy: bool, saved: tuple[jax.Array, jax.Array], gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    inputs, kernel = saved
    rows = (inputs.reshape(-1, kernel.shape[0]), gradient.reshape(-1, kernel.shape[1]))
    input_gradient = matmul(gradient, kernel.T)
    if not may_copy or min(kernel.shape) < _MIN_TRANSPOSED_WIDTH:
        return input_gradient, _sum_over_rows(*rows)
    return input_gradient, by_platform(*rows, default=_sum_over_rows, cpu=_transposing_first)


def _sum_over_rows(inputs: jax.Array, gradient: jax.Array) -> jax.Array:
    return matmul(inputs.T, gradient)


def _transposing_first(inputs: jax.Array, gradient: jax.Array) -> jax.Array:
    """XLA's fast CPU kernels take no transposed left side, so the narrower side is transposed beforehand."""
    if inputs.shape[1] <= gradient.shape[1]:
        return _transposed(inputs) @ gradient
    return _apart(_transposed(gradient) @ inputs).T


def _transposed(matrix: jax.Array) -> jax.Array:
    """XLA's own copy moves one value at a time. A product with a small identity moves whole vectors."""
    if matrix.shape[1] % _STRIP or matrix.shape[1] < _MIN_STRIPPED_WIDTH:
        return _apart(matrix.T)
    strips = _apart(einops.rearrange(matrix, "rows (strips k) -> (strips rows) k", k=_STRIP))
    turned = _apart(_apart(jnp.eye(_STRIP, dtype=matrix.dtype)) @ strips.T)
    return _apart(einops.rearrange(turned, "k (strips rows) -> (strips k) rows", rows=len(matrix)))


project.defvjp(_forward, _backward)
