"""What keeps a matmul on a GPU's tensor cores."""

import jax
import jax.numpy as jnp

from vidjax.hardware import cuda_capability

# They read 16-bit channels in groups of this many.
CHANNEL_GROUP = 8


def cudnn_takes(head_size: int) -> bool:
    """Whether cuDNN's flash attention can run here. It raises, rather than falls back, when it cannot."""
    capability = cuda_capability()
    # JAX lets larger heads through on later cards too, but nothing here has been compiled for those.
    is_hopper = 9 <= capability < 10
    max_head_size = 256 if is_hopper else 128
    return capability >= 8 and head_size % 8 == 0 and head_size <= max_head_size


@jax.custom_jvp
def matmul_to_float32(left: jax.Array, right: jax.Array) -> jax.Array:
    """`left @ right` for 16-bit operands, without rounding the result. The gradient's matmuls are 16-bit."""
    return jnp.matmul(left, right, preferred_element_type=jnp.float32)


# JAX's own rule would multiply the float32 gradient as it is, with the other operand converted to match.
matmul_to_float32.defjvps(
    lambda tangent, _outputs, _left, right: (tangent @ right).astype(jnp.float32),
    lambda tangent, _outputs, left, _right: (left @ tangent).astype(jnp.float32),
)
