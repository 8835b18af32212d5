"""Talking to the other hosts of a job. With one host, each function is the identity."""

import importlib.util
import json
import logging
import os
import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from vidjax.errors import UserError
from vidjax.parallel import launchers


def join(coordinator: str | None, num_processes: int | None, process_id: int | None, *, detect: bool) -> None:
    """Connects this process to the job. Only with `detect` does it ask the environment about the cluster."""
    if not detect:
        settings = _explicit_settings(coordinator, num_processes, process_id)
    elif launchers.is_open_mpi_5():
        settings = _open_mpi_5_settings(coordinator)
    else:
        settings = {
            "coordinator_address": coordinator,
            "num_processes": num_processes,
            "process_id": process_id,
        }
    # JAX's own service would swallow SIGTERM and report it many steps later. `StopRequests` takes two.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(**settings)
    except ValueError as error:
        raise UserError(
            f"No cluster was detected ({error}). Start the command with srun or mpirun, or give "
            "--coordinator, --num-processes and --process-id."
        ) from error
    if not is_lead_host():
        logging.getLogger("vidjax").setLevel(logging.WARNING)


def _explicit_settings(
    coordinator: str | None, num_processes: int | None, process_id: int | None
) -> dict[str, Any]:
    has_address = coordinator and re.search(r":\d+$", coordinator)
    has_rank = num_processes and process_id in range(num_processes)
    if not (has_address and has_rank):
        raise UserError(
            "Give --coordinator HOST:PORT, --num-processes N and --process-id from 0 to N - 1; or "
            "--detect-cluster."
        )
    return {
        "coordinator_address": coordinator,
        "num_processes": num_processes,
        "process_id": process_id,
        "cluster_detection_method": "deactivate",
        # JAX's default is to listen on every interface.
        "coordinator_bind_address": os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or coordinator,
    }


def _open_mpi_5_settings(coordinator: str | None) -> dict[str, Any]:
    """Open MPI 5 tells each process its rank, but not where rank 0 is.

    JAX needs mpi4py for it, even when it is given the coordinator.
    """
    coordinator = coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS")
    if not coordinator:
        if importlib.util.find_spec("mpi4py") is None:
            raise UserError(
                "Open MPI 5 does not say where process 0 runs. Add --coordinator HOST:PORT, with the first "
                "host and a free port, or run `pip install mpi4py`."
            )
        return {"cluster_detection_method": "mpi4py"}
    num_processes = int(os.environ["OMPI_COMM_WORLD_SIZE"])
    process_id = int(os.environ["OMPI_COMM_WORLD_RANK"])
    settings = _explicit_settings(coordinator, num_processes, process_id)
    if not os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        # One GPU for each process, as JAX arranges under the launchers that it knows.
        settings["local_device_ids"] = [int(os.environ["OMPI_COMM_WORLD_LOCAL_RANK"])]
    return settings


def check_joined() -> None:
    """A pod's hosts find each other's TPUs unasked, but need JAX's distributed service to checkpoint."""
    if jax.process_count() > 1 and not jax.distributed.is_initialized():
        raise UserError(
            f"This is one of {jax.process_count()} hosts of a pod, but it was started without the cluster "
            "flags. Add --detect-cluster to the command on every host. In Python, call "
            "jax.distributed.initialize() first."
        )


def is_lead_host() -> bool:
    """The one host that writes logs and records."""
    return jax.process_index() == 0


def on_any_host(condition: bool) -> bool:
    return condition if jax.process_count() == 1 else bool(multihost_utils.process_allgather(condition).any())


def gather_json(value: Any) -> list[Any]:
    """Every host's value, in host order."""
    return [json.loads(data) for data in _gather_bytes(json.dumps(value).encode())]


def gather_rows(rows: Mapping[int, np.ndarray]) -> tuple[list[int], np.ndarray]:
    """Joins the hosts' numbered float32 rows, and returns the numbers and the rows in rising order."""
    numbers = [number for host in gather_json(list(rows)) for number in host]
    data = b"".join(_gather_bytes(b"".join(row.astype(np.float32).tobytes() for row in rows.values())))
    return sorted(numbers), np.frombuffer(data, np.float32).reshape(len(numbers), -1)[np.argsort(numbers)]


def _gather_bytes(data: bytes) -> list[bytes]:
    if jax.process_count() == 1:
        return [data]
    lengths = multihost_utils.process_allgather(np.int32(len(data)))
    padded = multihost_utils.process_allgather(np.frombuffer(data.ljust(lengths.max() + 1), np.uint8))
    return [row[:length].tobytes() for row, length in zip(padded, lengths, strict=True)]
