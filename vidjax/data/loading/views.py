"""Loads the views of many examples, for evaluation and prediction."""

import contextlib
import functools
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vidjax.data.examples import Example
from vidjax.data.inputs.base import Inputs
from vidjax.data.workers import Workers
from vidjax.errors import MediaError
from vidjax.parallel.shared_memory import SharedRows


class Views(NamedTuple):
    """An example's different views, and for each view its index among those.

    A short or square video repeats some.
    """

    distinct: list[np.ndarray]
    indices: list[int]


def load_views(inputs: Inputs, examples: Sequence[Example], workers: Workers) -> Iterator[Views | MediaError]:
    """In order, with the error in place of a broken example's views."""
    if not workers.maps_in_processes(examples):
        yield from workers.map(functools.partial(_distinct_views, inputs), examples)
        return

    pending: deque[SharedRows] = deque()

    def outputs() -> Iterator[SharedRows]:
        for _ in examples:
            pending.append(workers.memory.empty((inputs.num_views, *inputs.host_shape), inputs.host_dtype))
            yield pending[-1]

    results = workers.map(functools.partial(_write_views, inputs), examples, outputs())
    with contextlib.closing(results):
        for result in results:
            out = pending.popleft()
            if isinstance(result, MediaError):
                yield result
                continue
            num_written, rest = result
            yield Views([*out.values[:num_written], *rest.distinct], rest.indices)


def _write_views(inputs: Inputs, example: Example, out: SharedRows) -> tuple[int, Views]:
    """In a worker: how many views it wrote to `out`, and the rest, if the example has more than is usual."""
    distinct, indices = _distinct_views(inputs, example)
    num_written = min(len(distinct), len(out))
    out.write(distinct[:num_written])
    return num_written, Views(distinct[num_written:], indices)


def _distinct_views(inputs: Inputs, example: Example) -> Views:
    distinct: list[np.ndarray] = []
    indices = []
    for view in inputs.views(example):
        matches = (index for index, other in enumerate(distinct) if _are_identical(view, other))
        index = next(matches, len(distinct))
        is_new = index == len(distinct)
        if is_new:
            distinct.append(view)
        indices.append(index)
    return Views(distinct, indices)


def _are_identical(view: np.ndarray, other: np.ndarray) -> bool:
    # Comparing a few values first tells most pairs apart at once.
    return np.array_equal(view.ravel()[::1009], other.ravel()[::1009]) and np.array_equal(view, other)
