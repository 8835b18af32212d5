"""The training pipeline's batches, as they are before they are copied to the devices."""

import contextlib

from vidjax.data.loading.batches import BatchLoader
from vidjax.data.loading.pipeline import schedule


def training_batches(stream, *, broken, **options):
    with contextlib.closing(schedule(BatchLoader(stream, **options))) as batches:
        for batch, failures in batches:
            broken.add_all(failures)
            yield batch
