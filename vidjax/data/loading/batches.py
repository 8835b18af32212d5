"""Assembles training batches in shared memory. What schedules the work is in `pipeline`."""

import dataclasses
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vidjax.data.loading.stream import Failure, Sample, TrainingStream
from vidjax.data.workers import Workers
from vidjax.parallel.shared_memory import SharedRows

# "inputs" and "targets". If the stream numbers its recordings, also "recordings", int32 [rows].
type Batch = dict[str, np.ndarray]


class LoadedBatch(NamedTuple):
    """`failures` are the broken files that were replaced in it."""

    batch: Batch
    failures: list[Failure]


@dataclasses.dataclass
class _Assembly:
    """A batch that is being loaded. The dictionaries are by row."""

    inputs: SharedRows
    samples: dict[int, Sample] = dataclasses.field(default_factory=dict)
    errors: dict[int, Exception] = dataclasses.field(default_factory=dict)


class BatchLoader:
    """Loads this host's `rows` of the global batch of each of `steps`.

    The work is cut into tasks, numbered from 0, with `tasks_per_batch` for each batch. A scheduler calls
    `run` for every task, from any thread and in any order, and `take` once all of a batch's have returned.
    """

    def __init__(
        self, stream: TrainingStream, *, steps: range, batch_size: int, rows: Sequence[int], workers: Workers
    ):
        self.num_batches = len(steps)
        self.tasks_per_batch = len(rows)
        self.num_threads = workers.num_threads(stream.examples)
        # How many tasks to keep scheduled, so that one slow file does not leave the other threads idle.
        self.tasks_ahead = 2 * self.num_threads * stream.repeats
        self._stream = stream
        self._steps = steps
        self._batch_size = batch_size
        self._rows = rows
        self._workers = workers
        self._assemblies: dict[int, _Assembly] = {}
        self._lock = threading.Lock()
        self._is_cancelled = False

    def run(self, task: int) -> None:
        """A task is a row. The first of an example's repeats loads them all. Errors are kept for `take`."""
        number, row = divmod(task, self.tasks_per_batch)
        positions = self._repeats_from(number, row)
        if self._is_cancelled or not positions:
            return
        assembly = self._assembly(number)
        try:
            out = assembly.inputs.part(row, row + len(positions))
            samples = self._stream.load_into(out, positions, self._workers)
        except Exception as error:
            assembly.errors[row] = error
        else:
            assembly.samples.update(enumerate(samples, row))

    def take(self, number: int) -> LoadedBatch:
        """The batch is the caller's for as long as it keeps it. Raises the error of the first failed row."""
        assembly = self._assemblies.pop(number)
        if assembly.errors:
            raise assembly.errors[min(assembly.errors)]
        samples = [assembly.samples[row] for row in range(len(self._rows))]
        batch = {"inputs": assembly.inputs.values, "targets": np.stack([sample.target for sample in samples])}
        if self._stream.recordings is not None:
            batch["recordings"] = np.array([sample.recording for sample in samples], np.int32)
        return LoadedBatch(batch, [failure for sample in samples for failure in sample.failures])

    def cancel(self) -> None:
        """Tasks that have not begun will do nothing, and no more batches can be taken."""
        self._is_cancelled = True

    def _repeats_from(self, number: int, row: int) -> list[int]:
        """The positions of `row` and of the repeats after it; or none, if it is itself a repeat."""
        repeats = self._stream.repeats
        first_position = self._steps[number] * self._batch_size
        draw = (first_position + self._rows[row]) // repeats
        if row > 0 and (first_position + self._rows[row - 1]) // repeats == draw:
            return []
        positions = [first_position + later for later in self._rows[row : row + repeats]]
        return [position for position in positions if position // repeats == draw]

    def _assembly(self, number: int) -> _Assembly:
        with self._lock:
            if number not in self._assemblies:
                inputs = self._stream.empty_inputs(len(self._rows), self._workers)
                self._assemblies[number] = _Assembly(inputs)
            return self._assemblies[number]
