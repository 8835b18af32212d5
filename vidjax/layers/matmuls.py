"""Matmuls that keep the precision of their operands."""

import jax
import jax.numpy as jnp


def precision_of(*operands: jax.typing.ArrayLike) -> jax.lax.Precision | None:
    """Unless told otherwise, GPUs round float32 operands to TF32, and TPUs round them to bfloat16."""
    is_float32 = jnp.result_type(*operands) == jnp.float32
    return jax.lax.Precision.HIGHEST if is_float32 else None


def matmul(left: jax.typing.ArrayLike, right: jax.typing.ArrayLike) -> jax.Array:
    """`left @ right`. Float32 operands are multiplied in float32 on every platform."""
    return jnp.matmul(left, right, precision=precision_of(left, right))
