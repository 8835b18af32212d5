"""The tf.data pipeline that turns the training stream into batches.

It schedules and prefetches the numbers of tasks. The clips themselves stay where the workers wrote them.
"""

from collections.abc import Generator

import numpy as np

from vidjax.data.loading.batches import BatchLoader, LoadedBatch
from vidjax.data.tensorflow_import import import_tensorflow

PREFETCHED_BATCHES = 2


def schedule(loader: BatchLoader) -> Generator[LoadedBatch, None, None]:
    """Runs the loader's tasks in parallel and ahead of time, and yields its batches in order."""
    tf = import_tensorflow()

    def run(task: np.int64) -> np.int64:
        loader.run(int(task))
        return task

    options = tf.data.Options()
    options.autotune.enabled = False
    options.threading.private_threadpool_size = loader.num_threads
    finished_tasks = (
        tf.data.Dataset.range(loader.num_batches * loader.tasks_per_batch)
        .map(
            tf.autograph.experimental.do_not_convert(lambda task: tf.numpy_function(run, [task], tf.int64)),
            num_parallel_calls=loader.tasks_ahead,
            deterministic=True,
        )
        .batch(loader.tasks_per_batch)
        .prefetch(PREFETCHED_BATCHES)
        .with_options(options)
    )
    iterator = iter(finished_tasks)
    try:
        for number, _ in enumerate(iterator):
            yield loader.take(number)
    finally:
        loader.cancel()
        del iterator  # Waits for the tasks that are running.
