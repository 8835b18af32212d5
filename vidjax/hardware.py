"""What the devices at hand are good at."""

import contextlib
import re
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp

Precision = Literal["auto", "float32", "bfloat16"]

# The GPU that is being compiled for, if it is not the one at hand. It is part of the key of JAX's caches.
ABSENT_GPU = jax.make_user_context(default_value=None)


class Gpu(NamedTuple):
    """What XLA asks of an NVIDIA GPU when it compiles for one."""

    name: str
    capability: tuple[int, int]
    multiprocessors: int
    clock_ghz: float
    bandwidth: float  # Bytes a second.
    l2_cache_mib: int


class Tpu(NamedTuple):
    """What libtpu asks for when it compiles for a slice that is not there."""

    name: str
    num_axes: int  # Of the grid that its chips form.
    chip_config: str


class Accelerator(NamedTuple):
    device_kind: str  # A pattern for what JAX calls it.
    memory: float  # Bytes.
    bfloat16_flops: float | None  # The maker's peak for dense matmuls.
    gpu: Gpu | None = None
    tpu: Tpu | None = None


_T4 = Gpu("Tesla T4", (7, 5), 40, 1.59, 320e9, 4)
_A100_40GB = Gpu("NVIDIA A100-SXM4-40GB", (8, 0), 108, 1.41, 1555e9, 40)
_A100 = Gpu("NVIDIA A100-SXM4-80GB", (8, 0), 108, 1.41, 2039e9, 40)
_L4 = Gpu("NVIDIA L4", (8, 9), 58, 2.04, 300e9, 48)
_H100_PCIE = Gpu("NVIDIA H100 PCIe", (9, 0), 114, 1.755, 2039e9, 50)
_H100 = Gpu("NVIDIA H100 80GB HBM3", (9, 0), 132, 1.98, 3352e9, 50)
_H200 = Gpu("NVIDIA H200", (9, 0), 132, 1.98, 4800e9, 50)

ACCELERATORS = {
    "t4": Accelerator("Tesla T4", 16e9, None, _T4),
    "a100-40gb": Accelerator("NVIDIA A100.*40GB", 40e9, 312e12, _A100_40GB),
    "a100": Accelerator("NVIDIA A100.*80GB.*", 80e9, 312e12, _A100),
    "l4": Accelerator("NVIDIA L4", 24e9, 121e12, _L4),
    "h100-pcie": Accelerator("NVIDIA H100 PCIe", 80e9, 756e12, _H100_PCIE),
    "h100": Accelerator("NVIDIA H100 80GB HBM3", 80e9, 989e12, _H100),
    "h200": Accelerator("NVIDIA H200", 141e9, 989e12, _H200),
    "v4": Accelerator("TPU v4", 32e9, 275e12, tpu=Tpu("v4", 3, "megacore")),
    "v5e": Accelerator("TPU v5( lite|e)", 16e9, 197e12, tpu=Tpu("v5e", 2, "default")),
    "v5p": Accelerator("TPU v5p?", 95e9, 459e12, tpu=Tpu("v5", 3, "megacore")),
    "v6e": Accelerator("TPU v6( lite|e)", 32e9, 918e12, tpu=Tpu("v6e", 2, "default")),
    "cpu": Accelerator("cpu", 16e9, None),
}


def peak_flops(device_kind: str) -> float | None:
    """One device's peak in bfloat16, if it is a known accelerator."""
    for known in ACCELERATORS.values():
        if re.fullmatch(known.device_kind, device_kind):
            return known.bfloat16_flops
    return None


def cuda_capability() -> float:
    """The compute capability of the NVIDIA GPU that is being compiled for, or 0 if there is none."""
    if ABSENT_GPU.value is not None:
        major, minor = ABSENT_GPU.value.capability
        return major + minor / 10
    device = jax.local_devices()[0]
    is_cuda = device.platform == "gpu" and "cuda" in device.client.platform_version
    return float(device.compute_capability) if is_cuda else 0.0


def compute_dtype(precision: Precision) -> jnp.dtype:
    """`auto` is bfloat16 where matrix units run it faster: on TPUs, and on GPUs from Ampere on."""
    if precision == "auto":
        precision = "bfloat16" if jax.default_backend() == "tpu" or cuda_capability() >= 8 else "float32"
    return jnp.dtype(precision)


def matmul_precision(dtype: jax.typing.DTypeLike) -> contextlib.AbstractContextManager[object]:
    """For float32, keeps accelerators from rounding the operands of any matmul that is traced inside.

    Our own layers ask for that themselves. This reaches those of users and libraries.
    """
    if jnp.dtype(dtype) == jnp.float32:
        return jax.default_matmul_precision("highest")
    return contextlib.nullcontext()
