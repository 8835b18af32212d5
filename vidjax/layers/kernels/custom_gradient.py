"""A hand-written backward pass that, unlike `jax.custom_vjp`, leaves `jax.jvp` and `jax.hessian` working.

JAX gets reverse mode by transposing the linear map from input tangents to the output tangent. Here that
map is one primitive, whose transpose is the given backward pass. So `jax.grad` runs exactly that code, and
forward mode runs its transpose. `jax.custom_derivatives.linear_call` does the same, but cannot be vmapped.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

type Arrays = tuple[jax.Array, ...]
type Forward = Callable[..., tuple[jax.Array, Arrays]]  # From inputs to the output and the residuals.
# From residuals and the output's gradient to the inputs'.
type Backward = Callable[[Arrays, jax.Array], Arrays]


def custom_gradient(forward: Forward, backward: Backward) -> Callable[..., jax.Array]:
    """The function that gives the output of `forward`, and whose gradient is `backward`."""

    @jax.custom_jvp
    def function(*inputs: jax.Array) -> jax.Array:
        output, _ = forward(*inputs)
        return output

    @function.defjvp
    def function_jvp(inputs: Arrays, tangents: Arrays) -> tuple[jax.Array, jax.Array]:
        output, residuals = forward(*inputs)
        output_tangent = _output_tangent.bind(
            *residuals,
            *tangents,
            backward=backward,
            num_residuals=len(residuals),
            shape=output.shape,
            dtype=output.dtype,
        )
        return output, output_tangent

    return function


def _evaluate(
    *operands: jax.Array, backward: Backward, num_residuals: int, shape: tuple[int, ...], dtype: Any
) -> jax.Array:
    """Forward mode. `backward` is linear in the gradient, so its VJP at any point is its transpose."""
    residuals = operands[:num_residuals]
    tangents = operands[num_residuals:]
    _, transposed = jax.vjp(lambda gradient: backward(residuals, gradient), jnp.zeros(shape, dtype))
    return transposed(tangents)[0]


def _result_type(*_operands: Any, shape: tuple[int, ...], dtype: Any, **_: Any) -> jax.core.ShapedArray:
    return jax.core.ShapedArray(shape, dtype)


def _transpose(
    gradient: jax.Array, *operands: Any, backward: Backward, num_residuals: int, **_: Any
) -> list[jax.Array | None]:
    """Reverse mode. Only the operands that are being differentiated get a gradient."""
    gradients = backward(operands[:num_residuals], ad.instantiate_zeros(gradient))
    return [
        result if ad.is_undefined_primal(operand) else None
        for operand, result in zip(operands, [None] * num_residuals + list(gradients), strict=True)
    ]


def _jvp(operands: Sequence[jax.Array], tangents: Sequence[Any], **parameters: Any) -> Any:
    """Derivatives of forward mode itself."""
    dense_tangents = tuple(map(ad.instantiate_zeros, tangents))
    return jax.jvp(lambda *arrays: _evaluate(*arrays, **parameters), tuple(operands), dense_tangents)


def _vmap(
    operands: Sequence[jax.Array],
    axes: Sequence[int | None],
    *,
    backward: Backward,
    shape: tuple[int, ...],
    **parameters: Any,
) -> tuple[jax.Array, int]:
    pairs = list(zip(operands, axes, strict=True))
    size = next(operand.shape[axis] for operand, axis in pairs if axis is not None)
    batched = [batching.bdim_at_front(operand, axis, size) for operand, axis in pairs]
    return _output_tangent.bind(*batched, backward=jax.vmap(backward), shape=(size, *shape), **parameters), 0


# Its operands are the residuals, and then the tangent of each input.
_output_tangent = Primitive("vidjax_output_tangent")
_output_tangent.def_impl(_evaluate)
_output_tangent.def_abstract_eval(_result_type)
mlir.register_lowering(_output_tangent, mlir.lower_fun(_evaluate, multiple_results=False))
ad.primitive_transposes[_output_tangent] = _transpose
ad.primitive_jvps[_output_tangent] = _jvp
batching.primitive_batchers[_output_tangent] = _vmap
