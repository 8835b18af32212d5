"""What the devices at hand are good at."""

import re
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp

Precision = Literal["auto", "float32", "bfloat16"]


class Accelerator(NamedTuple):
    device_kind: str  # A pattern for what JAX calls it.
    memory: float  # Bytes.
    bfloat16_flops: float | None  # The maker's peak for dense matrix products.


ACCELERATORS = {
    "a100-40gb": Accelerator("NVIDIA A100.*40GB", 40e9, 312e12),
    "a100": Accelerator("NVIDIA A100.*80GB.*", 80e9, 312e12),
    "l4": Accelerator("NVIDIA L4", 24e9, 121e12),
    "h100-pcie": Accelerator("NVIDIA H100 PCIe", 80e9, 756e12),
    "h100": Accelerator("NVIDIA H100 80GB HBM3", 80e9, 989e12),
    "h200": Accelerator("NVIDIA H200", 141e9, 989e12),
    "v4": Accelerator("TPU v4", 32e9, 275e12),
    "v5e": Accelerator("TPU v5( lite|e)", 16e9, 197e12),
    "v5p": Accelerator("TPU v5p?", 95e9, 459e12),
    "v6e": Accelerator("TPU v6( lite|e)", 32e9, 918e12),
    "cpu": Accelerator("cpu", 16e9, None),
}


def peak_flops(device_kind: str) -> float | None:
    """One device's peak in bfloat16, if it is a known accelerator."""
    return next(
        (
            known.bfloat16_flops
            for known in ACCELERATORS.values()
            if re.fullmatch(known.device_kind, device_kind)
        ),
        None,
    )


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
