"""Talking to the other hosts of a job. With one host, each function is the identity."""

import json
import logging
import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from vidjax.errors import UserError


def join(coordinator: str | None, num_processes: int | None, process_id: int | None, *, detect: bool) -> None:
    """Connects this process to the job. Only with `detect` does it ask the environment about the cluster."""
    if not detect and not (
        coordinator
        and num_processes
        and process_id in range(num_processes)
        and re.search(r":\d+$", coordinator)
    ):
        raise UserError(
            "Give --coordinator HOST:PORT, --num-processes N and --process-id from 0 to N - 1; or "
            "--detect-cluster."
        )
    # JAX's own service would swallow SIGTERM and report it many steps later. `StopRequests` takes two.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator,
            num_processes,
            process_id,
            cluster_detection_method=None if detect else "deactivate",
            coordinator_bind_address=None
            if detect
            else coordinator,  # By default it listens on every interface.
        )
    except ValueError as error:
        raise UserError(
            f"No cluster was detected ({error}). Give --coordinator, --num-processes and --process-id."
        ) from error
    if not is_lead_host():
        logging.getLogger("vidjax").setLevel(logging.WARNING)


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
