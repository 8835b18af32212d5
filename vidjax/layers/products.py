"""The product of activations and a kernel."""

import functools

import jax

from vidjax.layers.platforms import by_platform

# Below this many channels on either side, XLA's own transposed product is the faster one on a CPU.
_MIN_TRANSPOSED_WIDTH = 128


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def project(inputs: jax.Array, kernel: jax.Array, may_copy: bool = True) -> jax.Array:
    """[..., C] times [C, D], with a gradient that is laid out for the platform.

    Turn `may_copy` off for inputs that are computed from strided slices: they are slow to transpose.
    """
    return inputs @ kernel


def _forward(inputs: jax.Array, kernel: jax.Array, _: bool) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return inputs @ kernel, (inputs, kernel)


def _backward(
    may_copy: bool, saved: tuple[jax.Array, jax.Array], gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    inputs, kernel = saved
    rows = (inputs.reshape(-1, kernel.shape[0]), gradient.reshape(-1, kernel.shape[1]))
    if not may_copy or min(kernel.shape) < _MIN_TRANSPOSED_WIDTH:
        return gradient @ kernel.T, _sum_over_rows(*rows)
    return gradient @ kernel.T, by_platform(*rows, default=_sum_over_rows, cpu=_transposing_first)


def _sum_over_rows(inputs: jax.Array, gradient: jax.Array) -> jax.Array:
    return inputs.T @ gradient


def _transposing_first(inputs: jax.Array, gradient: jax.Array) -> jax.Array:
    """XLA's fast CPU kernels take no transposed left side. The barrier keeps the copy apart."""
    if inputs.shape[1] <= gradient.shape[1]:
        return jax.lax.optimization_barrier(inputs.T) @ gradient
    return jax.lax.optimization_barrier(jax.lax.optimization_barrier(gradient.T) @ inputs).T


project.defvjp(_forward, _backward)
