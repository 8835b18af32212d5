"""What the devices at hand are good at."""

from typing import Literal

import jax
import jax.numpy as jnp

Precision = Literal["auto", "float32", "bfloat16"]


def cuda_capability() -> float:
    """The compute capability of the NVIDIA GPU in use, or 0 if there is none."""
    device = jax.local_devices()[0]
    is_cuda = device.platform == "gpu" and "cuda" in device.client.platform_version
    return float(device.compute_capability) if is_cuda else 0.0


def compute_dtype(precision: Precision) -> jnp.dtype:
    """`auto` is bfloat16 where matrix units run it faster: on TPUs, and on GPUs from Ampere on."""
    if precision == "auto":
        precision = "bfloat16" if jax.default_backend() == "tpu" or cuda_capability() >= 8 else "float32"
    return jnp.dtype(precision)
