"""Talking to the other hosts of a job. With one host, each function is the identity."""

import json
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils


def is_lead_host() -> bool:
    """The one host that writes logs and records."""
    return jax.process_index() == 0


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
