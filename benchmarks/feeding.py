"""What a clip costs the training process itself, in CPU time, when worker processes decode."""

import contextlib
import itertools
import time

import jax
import numpy as np

from benchmarks.footage import footage_files
from benchmarks.harness import Row
from vidjax.data import Example, VideoClips
from vidjax.data.loading.pipeline import training_batches
from vidjax.data.loading.stream import BrokenFiles, TrainingStream
from vidjax.data.workers import Workers
from vidjax.parallel import sharding

_BATCH_SIZE = 8
_WARM_UP_STEPS = 4


def measure(num_steps: int) -> list[Row]:
    """Clips of 32 x 224 x 224, from scheduling to `jax.Array`."""
    examples = [Example(str(path)) for path in footage_files()]
    stream = TrainingStream(examples, VideoClips(), lambda _: np.zeros(400, np.float32), 0, 0)
    mesh = sharding.make_mesh(1)
    with contextlib.closing(Workers(2, processes=True)) as workers:
        batches = training_batches(
            stream,
            steps=range(_WARM_UP_STEPS + num_steps),
            batch_size=_BATCH_SIZE,
            rows=range(_BATCH_SIZE),
            workers=workers,
            broken=BrokenFiles(0),
        )

        def seconds_for(count: int) -> float:
            began = time.process_time()
            for batch in itertools.islice(batches, count):
                jax.block_until_ready(sharding.to_global(batch, mesh))
            return time.process_time() - began

        seconds_for(_WARM_UP_STEPS)
        seconds = seconds_for(num_steps)
    return [
        {
            "the training process's CPU ms a clip": f"{1000 * seconds / (num_steps * _BATCH_SIZE):.2f}",
            "device": jax.devices()[0].device_kind,
        }
    ]
