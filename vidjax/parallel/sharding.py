"""The (data, fsdp) mesh, and the one rule that turns shapes into shardings.

The batch is split over both axes. Weights and optimiser state are split over `fsdp` alone.
"""

import math
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from vidjax.errors import UserError
from vidjax.layers.batch_axis import BATCH_SPEC, MESH_AXES

type AnyMesh = Mesh | AbstractMesh

# Gathering a smaller array costs more than holding a copy of it on every device.
_MIN_SHARDED_SIZE = 1024
# By default the state may fill this fraction of a device, and the rest is left for activations.
_STATE_FRACTION_OF_MEMORY = 0.25


def make_mesh(fsdp: int | None, state_bytes: int = 0) -> Mesh:
    """A mesh over all devices. With `fsdp` unset, the state is split only as far as it must be to fit."""
    devices = jax.devices()
    if fsdp is None:
        memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
        fsdp = least_fsdp(len(devices), state_bytes, memory) if memory else 1
    shape = mesh_shape(len(devices), fsdp)
    # On one TPU slice the layout follows the chips' links. Elsewhere `fsdp` takes neighbours on a host.
    slices = {_slice_index(device) for device in devices}
    if devices[0].platform == "tpu" and len(slices) == 1:
        grid = mesh_utils.create_device_mesh(shape, allow_split_physical_axes=True)
    else:
        grid = np.reshape(np.array(devices), shape)
    return Mesh(grid, MESH_AXES, axis_types=(AxisType.Auto,) * 2)


def _slice_index(device: Any) -> int:
    """JAX gives a device this attribute only where there can be several slices."""
    try:
        return device.slice_index
    except AttributeError:
        return 0


def abstract_mesh(num_devices: int, fsdp: int) -> AbstractMesh:
    """A mesh of devices that are not here, for planning and lowering."""
    return AbstractMesh(mesh_shape(num_devices, fsdp), MESH_AXES, axis_types=(AxisType.Auto,) * 2)


def mesh_shape(num_devices: int, fsdp: int) -> tuple[int, int]:
    if fsdp < 1 or num_devices % fsdp:
        raise UserError(
            f"fsdp={fsdp} does not divide the {num_devices} device(s). Use one of {divisors(num_devices)}."
        )
    return num_devices // fsdp, fsdp


def least_fsdp(num_devices: int, state_bytes: int, device_bytes: int) -> int:
    """Over how few devices the state can be split, to fit on each."""
    for count in divisors(num_devices):
        if state_bytes / count <= _STATE_FRACTION_OF_MEMORY * device_bytes:
            return count
    return num_devices


def state_shardings(shapes: Any, mesh: AnyMesh) -> Any:
    """Splits each large array along its longest axis that `fsdp` divides."""
    count = mesh.shape["fsdp"]

    def shard(array: jax.ShapeDtypeStruct) -> NamedSharding:
        axes = [axis for axis, length in enumerate(array.shape) if length % count == 0]
        if count == 1 or array.size < _MIN_SHARDED_SIZE or not axes:
            return NamedSharding(mesh, PartitionSpec())
        longest = max(reversed(axes), key=array.shape.__getitem__)
        return NamedSharding(mesh, PartitionSpec(*[None] * longest, "fsdp"))

    return jax.tree.map(shard, shapes)


def batch_sharding(mesh: AnyMesh) -> NamedSharding:
    return NamedSharding(mesh, BATCH_SPEC)


def replicated(mesh: AnyMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def host_rows(mesh: Mesh, batch_size: int) -> list[int]:
    """The rows of a global batch that this host's devices hold, in rising order."""
    slices = batch_sharding(mesh).addressable_devices_indices_map((batch_size,)).values()
    return sorted(row for index in slices if index is not None for row in range(batch_size)[index[0]])


def to_global(batch: Any, mesh: Mesh) -> Any:
    """Joins each host's `host_rows` into global arrays."""
    return jax.tree.map(
        lambda rows: jax.make_array_from_process_local_data(batch_sharding(mesh), rows), batch
    )


def to_host_rows(array: jax.Array) -> np.ndarray:
    """The inverse of `to_global`."""
    shards = sorted(array.addressable_shards, key=lambda shard: shard.index[0].start or 0)
    return np.concatenate([shard.data for shard in shards])


def num_bytes(shapes: Any) -> int:
    return sum(array.size * array.dtype.itemsize for array in jax.tree.leaves(shapes))


def bytes_on_each_device(sharded_shapes: Any) -> int:
    return sum(
        math.prod(array.sharding.shard_shape(array.shape)) * array.dtype.itemsize
        for array in jax.tree.leaves(sharded_shapes)
    )


def divisors(number: int) -> list[int]:
    return [count for count in range(1, number + 1) if number % count == 0]
