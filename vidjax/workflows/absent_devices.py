"""Accelerators that are not in this machine. Programs can be compiled for them, but not run."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from jax._src.cudnn import fused_attention_stablehlo
from jax.experimental import topologies
from jax.sharding import AxisType, Mesh

from vidjax.errors import UserError
from vidjax.hardware import ABSENT_GPU, Accelerator, Gpu, Tpu
from vidjax.layers.batch_axis import MESH_AXES
from vidjax.parallel.sharding import mesh_shape

# What XLA needs to compile for an absent GPU.
GPU_COMPILER_OPTIONS: dict[str, Any] = {
    "xla_gpu_autotune_level": 0,  # It times kernels on a device.
    "xla_gpu_mock_custom_calls": True,  # For the attention calls that `_answering_for` renames.
}

_CUDNN_VERSION = (9, 12)  # The oldest that JAX's CUDA 13 plugin installs.


class _Multiprocessor(NamedTuple):
    shared_memory_kib: int
    block_shared_memory_kib: int  # The most that one block can opt in to.
    threads: int
    float32_units: int


_MULTIPROCESSORS = {  # By compute capability.
    (7, 5): _Multiprocessor(64, 64, 1024, 64),
    (8, 0): _Multiprocessor(164, 163, 2048, 64),
    (8, 9): _Multiprocessor(100, 99, 1536, 128),
    (9, 0): _Multiprocessor(228, 227, 2048, 128),
}


@contextlib.contextmanager
def absent_mesh(accelerator: Accelerator, num_devices: int = 1, fsdp: int = 1) -> Iterator[Mesh]:
    """A mesh of those devices. What is traced inside picks the kernels that it would pick on them."""
    with contextlib.ExitStack() as stack:
        if accelerator.gpu:
            devices = _gpus(accelerator.gpu, accelerator.memory, num_devices)
            stack.enter_context(_answering_for(accelerator.gpu))
        else:
            assert accelerator.tpu is not None
            devices = _tpus(accelerator.tpu, num_devices)
        grid = np.reshape(np.array(devices), mesh_shape(num_devices, fsdp))
        yield Mesh(grid, MESH_AXES, axis_types=(AxisType.Auto,) * 2)


def _gpus(gpu: Gpu, memory: float, count: int) -> list[jax.Device]:
    try:
        topology = topologies.get_topology_desc(
            gpu.name, "cuda", target_config=_target_config(gpu, memory), topology=f"1x1x{count}"
        )
    except NotImplementedError as error:  # No plugin has registered the platform.
        raise UserError(
            "Compiling for a GPU needs the `compile` extra, on Linux: pip install 'vidjax[compile]'."
        ) from error
    return topology.devices


def _target_config(gpu: Gpu, memory: float) -> str:
    """XLA's `GpuTargetConfigProto`, as text."""
    major, minor = gpu.capability
    multiprocessor = _MULTIPROCESSORS[gpu.capability]
    features = "ACCELERATED_FEATURES" if major >= 9 else "NONE"  # Hopper's own instructions: sm_90a.
    return f"""
        platform_name: "CUDA"
        device_description_str: "{gpu.name}"
        dnn_version_info {{ major: {_CUDNN_VERSION[0]} minor: {_CUDNN_VERSION[1]} }}
        gpu_device_info {{
            cuda_compute_capability {{ major: {major} minor: {minor} feature_extension: {features} }}
            device_memory_size: {int(memory)}
            memory_bandwidth: {int(gpu.bandwidth)}
            l2_cache_size: {gpu.l2_cache_mib * 2**20}
            clock_rate_ghz: {gpu.clock_ghz}
            core_count: {gpu.multiprocessors}
            fpus_per_core: {multiprocessor.float32_units}
            threads_per_core_limit: {multiprocessor.threads}
            shared_memory_per_core: {multiprocessor.shared_memory_kib * 1024}
            shared_memory_per_block_optin: {multiprocessor.block_shared_memory_kib * 1024}
            shared_memory_per_block: 49152
            threads_per_block_limit: 1024
            threads_per_warp: 32
            registers_per_core_limit: 65536
            registers_per_block_limit: 65536
            block_dim_limit_x: 2147483647
            block_dim_limit_y: 65535
            block_dim_limit_z: 65535
        }}
    """


@contextlib.contextmanager
def _answering_for(gpu: Gpu) -> Iterator[None]:
    """JAX's cuDNN attention asks the attached GPU three questions, and has no public way to answer them.

    Its checks of shapes and dtypes still run, against these answers. XLA would then have cuDNN build the
    kernels, which takes a driver. So each call gets a name that XLA does not know, and keeps its buffers.
    """

    def parsed(capability: str) -> tuple[int, ...]:
        return tuple(map(int, capability.split(".")))

    real_name = fused_attention_stablehlo.get_custom_call_name
    answers = mock.patch.multiple(
        fused_attention_stablehlo,
        get_custom_call_name=lambda *kind: f"{real_name(*kind)}$absent",
        check_cudnn_version=lambda: _CUDNN_VERSION[0] * 10_000 + _CUDNN_VERSION[1] * 100,
        check_compute_capability=lambda least: gpu.capability >= parsed(least),
        is_cuda_compute_capability_equal=lambda other: gpu.capability == parsed(other),
    )
    with answers, ABSENT_GPU(gpu):
        yield


def _tpus(tpu: Tpu, count: int) -> list[jax.Device]:
    """The first chips of the smallest slice that has enough."""
    sides = [2, 2, 1][: tpu.num_axes]  # One host.
    while math.prod(sides) < count:
        sides = sorted(sides)
        sides = sorted([2 * sides[0], *sides[1:]])
    try:
        topology = topologies.get_topology_desc(
            f"{tpu.name}:{'x'.join(map(str, sides))}",
            "tpu",
            chip_config_name=tpu.chip_config,
            chips_per_host_bounds=(2, 2, 1),
            num_slices=1,
        )
    except RuntimeError as error:
        if "TPU support not installed" not in str(error):
            raise
        raise UserError("Compiling for a TPU needs the `tpu` extra: pip install 'vidjax[tpu]'.") from error
    return topology.devices[:count]
