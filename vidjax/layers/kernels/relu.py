"""The ReLU at the end of a residual block."""

import jax
import jax.numpy as jnp

from vidjax.layers.kernels.platforms import expected_platform


def stored_relu(inputs: jax.Array) -> jax.Array:
    """`jax.nn.relu`, where the next layer keeps the result for its own gradient anyway."""
    return _relu_from_output(inputs) if expected_platform() == "cuda" else jax.nn.relu(inputs)


@jax.custom_jvp
def _relu_from_output(inputs: jax.Array) -> jax.Array:
    """Without the barrier, XLA finds the gradient's mask again from both branches, and stores their sum."""
    return jax.lax.optimization_barrier(jax.nn.relu(inputs))


_relu_from_output.defjvps(lambda tangent, outputs, _inputs: jnp.where(outputs > 0, tangent, 0))
