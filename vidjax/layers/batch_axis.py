"""Keeps activations split by example, so that models need not name a mesh axis."""

from collections.abc import Callable

import jax
from jax.sharding import PartitionSpec

MESH_AXES = ("data", "fsdp")
BATCH_SPEC = PartitionSpec(MESH_AXES)


def _is_split(batch_size: int) -> bool:
    mesh = jax.sharding.get_abstract_mesh()
    return mesh.auto_axes == MESH_AXES and mesh.size > 1 and batch_size % mesh.size == 0


def constrain_batch(array: jax.Array) -> jax.Array:
    """Pins the leading axis to all devices. Without it, FSDP weights pull activations onto their layout."""
    return jax.lax.with_sharding_constraint(array, BATCH_SPEC) if _is_split(len(array)) else array


def per_shard[Result](
    function: Callable[..., Result], *arrays: jax.Array, shared: tuple[jax.Array, ...] = ()
) -> Result:
    """Runs `function` on each device's own examples, followed by the whole of each `shared` array.

    The partitioner cannot split a fused kernel or a loop over examples: it would gather the whole batch.
    """
    if not _is_split(len(arrays[0])):
        return function(*arrays, *shared)
    specs = (BATCH_SPEC,) * len(arrays) + (PartitionSpec(),) * len(shared)
    return jax.shard_map(function, in_specs=specs, out_specs=BATCH_SPEC, check_vma=False)(*arrays, *shared)
