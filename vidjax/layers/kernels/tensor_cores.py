"""What keeps a matmul on a GPU's tensor cores."""

import jax
import jax.numpy as jnp

# They read 16-bit channels in groups of this many.
CHANNEL_GROUP = 8


@jax.custom_jvp
def matmul_to_float32(left: jax.Array, right: jax.Array) -> jax.Array:
    """`left @ right` for 16-bit operands, without rounding the result. The gradient's matmuls are 16-bit."""
    return jnp.matmul(left, right, preferred_element_type=jnp.float32)


# JAX's own rule would multiply the float32 gradient as it is, with the other operand converted to match.
matmul_to_float32.defjvps(
    lambda tangent, _outputs, _left, right: (tangent @ right).astype(jnp.float32),
    lambda tangent, _outputs, left, _right: (left @ tangent).astype(jnp.float32),
)
