"""The flags that would make a run fit, once it has run out of device memory."""

import dataclasses
import math

import jax

from vidjax.hardware import Accelerator, compute_dtype
from vidjax.model.description import Description
from vidjax.training.experiment import Experiment
from vidjax.training.planning import Planner

# When a run fails although its estimate fits, the advice brings the estimate down to this fraction.
_FRACTION_OF_FAILED_ESTIMATE = 0.6


def training_advice(experiment: Experiment, description: Description, mesh: jax.sharding.Mesh) -> str:
    """For a run that has just run out of memory on `mesh`."""
    device = mesh.local_devices[0]
    limit = (device.memory_stats() or {}).get("bytes_limit", math.inf)
    is_bfloat16 = compute_dtype(experiment.precision) == "bfloat16"
    as_run = dataclasses.replace(
        experiment, fsdp=mesh.shape["fsdp"], precision="bfloat16" if is_bfloat16 else "float32"
    )
    planner = Planner(as_run, description, Accelerator(device.device_kind, limit, None), mesh.size)

    estimate = planner.total(planner.layout)
    budget = limit if estimate > limit else _FRACTION_OF_FAILED_ESTIMATE * estimate
    remedy = planner.remedy(budget) or min(planner.alternatives(), key=planner.total)
    if remedy == planner.layout or planner.total(remedy) > limit:
        return planner.last_resort()
    return (
        f"Add {planner.flags(remedy)}: for the same batch, that takes an estimated "
        f"{planner.total(remedy) / 1e9:.3g} GB on each device in place of {estimate / 1e9:.3g}."
    )
