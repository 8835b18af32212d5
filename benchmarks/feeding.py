"""What a clip costs the training process itself, in CPU time, when worker processes decode."""

import contextlib
import time

import jax
import numpy as np

from benchmarks.footage import footage_files
from benchmarks.harness import Row
from vidjax.data import Example, VideoClips
from vidjax.data.loading.batches import BatchLoader
from vidjax.data.loading.stream import BrokenFiles, TrainingStream
from vidjax.data.loading.transfer import DeviceBatches
from vidjax.data.workers import Workers
from vidjax.parallel import sharding

_BATCH_SIZE = 8
_WARM_UP_STEPS = 4


def measure(num_steps: int) -> list[Row]:
    """Clips of 32 x 224 x 224, from scheduling to `jax.Array`."""
    examples = [Example(str(path)) for path in footage_files()]
    stream = TrainingStream(examples, VideoClips(), lambda _: np.zeros(400, np.float32), 0, 0)
    mesh = sharding.make_mesh(1)
    workers = Workers(2, processes=True)
    steps = range(_WARM_UP_STEPS + num_steps)
    loader = BatchLoader(
        stream, steps=steps, batch_size=_BATCH_SIZE, rows=range(_BATCH_SIZE), workers=workers
    )
    batches = DeviceBatches(loader, mesh, BrokenFiles(0))
    with contextlib.closing(workers), contextlib.closing(batches):

        def seconds_for(count: int) -> float:
            began = time.process_time()
            for _ in range(count):
                batches.take(is_device_idle=lambda: True)
            return time.process_time() - began

        seconds_for(_WARM_UP_STEPS)
        seconds = seconds_for(num_steps)
    return [
        {
            "the training process's CPU ms a clip": f"{1000 * seconds / (num_steps * _BATCH_SIZE):.2f}",
            "device": jax.devices()[0].device_kind,
        }
    ]
