"""Runs a model over every view of many examples: the engine of validation, `evaluate` and `predict`."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from vidjax.data.examples import Example
from vidjax.data.inputs.base import Inputs
from vidjax.data.loading.views import load_views
from vidjax.data.workers import Workers
from vidjax.errors import MediaError
from vidjax.evaluation.forward import Features, jit_forward
from vidjax.model.blueprint import Weights
from vidjax.model.description import Description
from vidjax.parallel import sharding
from vidjax.parallel.hosts import on_any_host
from vidjax.parallel.out_of_memory import explaining_exhaustion
from vidjax.parallel.shared_memory import SharedMemory

# Input values in one device's batch: one 32x224x224 clip on a CPU, and 16 on an accelerator.
_CPU_BATCH_VALUES = 7_000_000
_ACCELERATOR_BATCH_VALUES = 80_000_000


class Scorer:
    """Views flow through batches of one fixed size, so it compiles once, and device memory is constant.

    Args:
        features: gives these instead of the task's outputs.
        batch_size: views in a global batch, rounded up to a multiple of the device count.
        memory_advice: what to say if a device runs out of memory, in place of advice on `--batch-size`.
    """

    def __init__(
        self,
        description: Description,
        mesh: jax.sharding.Mesh,
        dtype: jax.typing.DTypeLike,
        *,
        workers: Workers,
        features: Features | None = None,
        batch_size: int | None = None,
        memory_advice: str | None = None,
    ):
        self._inputs = description.inputs
        self._mesh = mesh
        self._workers = workers
        # Batches are recycled, since fresh pages would cost more than the copy into them does.
        self._batch_memory = SharedMemory(across_processes=False)
        self._gives_features = features is not None
        per_device = math.ceil(batch_size / mesh.size) if batch_size else self._default_batch_size()
        self._host_batch_size = per_device * len(mesh.local_devices)
        self._forward = jit_forward(description, mesh, dtype, features)
        self._memory_advice = memory_advice or _batch_size_advice(per_device, mesh.size, dtype)

    def __call__(
        self, weights: Weights, examples: Sequence[Example], each_batch: Callable[[], None] = lambda: None
    ) -> Iterator[tuple[int, np.ndarray | MediaError]]:
        """Yields (index, outputs [views, K] or the reason for none) for this host's examples, in order.

        Every host must pass the same examples and read to the end, since they run each batch together.
        """
        indices = range(jax.process_index(), len(examples), jax.process_count())
        # For each example that is loaded but not yet yielded: which of its distinct views each view is.
        loaded: deque[tuple[int, list[int] | MediaError]] = deque()

        def all_views() -> Iterator[np.ndarray]:
            results = load_views(self._inputs, [examples[index] for index in indices], self._workers)
            for index, result in zip(indices, results, strict=True):
                if isinstance(result, MediaError):
                    loaded.append((index, result))
                    continue
                loaded.append((index, result.indices))
                yield from result.distinct

        def failures() -> Iterator[tuple[int, Any]]:
            while loaded and isinstance(loaded[0][1], MediaError):
                yield loaded.popleft()

        rows = self._run(weights, all_views(), each_batch)
        with explaining_exhaustion(lambda: self._memory_advice):
            for first in rows:
                yield from failures()
                index, view_indices = loaded.popleft()
                assert isinstance(view_indices, list)
                others = itertools.islice(rows, max(view_indices))
                outputs = np.stack([first, *others])[view_indices]
                if not self._gives_features:
                    outputs = self._inputs.join_views(examples[index], outputs)
                yield index, outputs
        self._workers.memory.release_unused()
        self._batch_memory.release_unused()
        yield from failures()

    def _run(
        self, weights: Weights, views: Iterator[np.ndarray], each_batch: Callable[[], None]
    ) -> Iterator[np.ndarray]:
        """Yields one row of outputs for each view. A batch is read back only once the next is under way."""
        running: deque[tuple[jax.Array, int]] = deque()
        # A host that runs out of views feeds blanks until all have.
        while on_any_host(bool(rows := list(itertools.islice(views, self._host_batch_size)))):
            each_batch()
            batch = sharding.to_global(self._padded_batch(rows), self._mesh)
            running.append((self._forward(weights, batch), len(rows)))
            if len(running) > 1:
                outputs, num_rows = running.popleft()
                yield from sharding.to_host_rows(outputs)[:num_rows]
        for outputs, num_rows in running:
            yield from sharding.to_host_rows(outputs)[:num_rows]

    def _padded_batch(self, rows: Sequence[np.ndarray]) -> np.ndarray:
        shape = (self._host_batch_size, *self._inputs.host_shape)
        batch = self._batch_memory.empty(shape, self._inputs.host_dtype).values
        if rows:
            np.stack(rows, out=batch[: len(rows)])
        batch[len(rows) :] = 0
        return batch

    def _default_batch_size(self) -> int:
        """On a CPU, a divisor of the view count: larger batches gain nothing, and padding costs time."""
        values = math.prod(self._inputs.host_shape)
        num_views = self._inputs.num_views
        if jax.default_backend() != "cpu":
            return views_per_accelerator(self._inputs)
        fitting = range(1, max(1, _CPU_BATCH_VALUES // values) + 1)
        return max(size for size in fitting[:num_views] if num_views % size == 0)


def views_per_accelerator(inputs: Inputs) -> int:
    """In a batch of the default size."""
    return min(max(1, _ACCELERATOR_BATCH_VALUES // math.prod(inputs.host_shape)), 64)


def validation_advice(num_devices: int) -> str:
    """For a run whose validation does not fit beside its training state."""
    return (
        "Train with --config.eval_every=0, which a run can change when it resumes, and score it with "
        f"`vidjax evaluate --batch-size {num_devices}`."
    )


def _batch_size_advice(per_device: int, num_devices: int, dtype: jax.typing.DTypeLike) -> str:
    if per_device > 1:
        return (
            f"A batch had {per_device * num_devices} views. --batch-size {num_devices} takes the least "
            "memory, and gives the same results."
        )
    if np.dtype(dtype) == np.float32:
        return "Even one view at a time is too much in float32: use --precision bfloat16, or a larger device."
    return "Even one view at a time is too much: use a device with more memory."
