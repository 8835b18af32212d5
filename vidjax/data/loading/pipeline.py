"""The tf.data pipeline that turns the training stream into batches."""

import json
from collections.abc import Generator, Sequence

import numpy as np

from vidjax.data.loading.stream import BrokenFiles, TrainingStream
from vidjax.data.tensorflow_import import import_tensorflow
from vidjax.data.workers import Workers

Batch = dict[str, np.ndarray]

_PREFETCHED_BATCHES = 2


def training_batches(
    stream: TrainingStream,
    *,
    steps: range,
    batch_size: int,
    rows: Sequence[int],
    workers: Workers,
    broken: BrokenFiles,
) -> Generator[Batch, None, None]:
    """Yields this host's `rows` of each step's global batch, as {"inputs": ..., "targets": ...}.

    If the stream numbers its recordings, a batch also has "recordings", int32 [rows].
    """
    tf = import_tensorflow()
    blank_target = np.zeros_like(stream.target(stream.examples[0]))
    # TensorFlow would wrap an exception in its own, so one crosses as an index into this list.
    errors: list[Exception] = []

    def load(count: np.int64) -> tuple[np.ndarray, np.ndarray, np.int32, str, int]:
        step, row = divmod(int(count), len(rows))
        try:
            sample = stream.load(steps[step] * batch_size + rows[row], workers)
        except Exception as error:
            errors.append(error)
            return (
                np.zeros(stream.inputs.sample_shape, stream.inputs.host_dtype),
                blank_target,
                np.int32(0),
                "[]",
                errors.index(error),
            )
        return sample.inputs, sample.target, np.int32(sample.recording), json.dumps(sample.failures), -1

    types = (
        tf.as_dtype(stream.inputs.host_dtype),
        tf.as_dtype(blank_target.dtype),
        tf.int32,
        tf.string,
        tf.int64,
    )
    num_threads = workers.num_threads(stream.examples)
    options = tf.data.Options()
    options.autotune.enabled = False
    options.threading.private_threadpool_size = num_threads
    dataset = (
        tf.data.Dataset.range(len(steps) * len(rows))
        .map(
            tf.autograph.experimental.do_not_convert(
                lambda count: tuple(tf.numpy_function(load, [count], types))
            ),
            num_parallel_calls=num_threads,
            deterministic=True,
        )
        .batch(len(rows))
        .prefetch(_PREFETCHED_BATCHES)
        .with_options(options)
    )
    for inputs, targets, recordings, failures, error_indices in dataset.as_numpy_iterator():
        if error_indices.max() >= 0:
            raise errors[error_indices[error_indices >= 0][0]]
        for messages in failures:
            for path, message in json.loads(messages):
                broken.add(path, message)
        batch = {"inputs": inputs, "targets": targets}
        if stream.recordings is not None:
            batch["recordings"] = recordings
        yield batch
