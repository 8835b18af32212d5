"""Copies batches to the devices while earlier steps run."""

import concurrent.futures
import time
from collections import deque
from collections.abc import Callable

import jax

from vidjax.data.loading import pipeline
from vidjax.data.loading.batches import BatchLoader
from vidjax.data.loading.stream import BrokenFiles, Failure
from vidjax.parallel import sharding

type DeviceBatch = dict[str, jax.Array]

# A copy may have to wait for the steps that were dispatched before it, so one ahead would not always overlap.
_BATCHES_AHEAD = 2
_POLL_SECONDS = 0.002


class DeviceBatches:
    """The loader's batches as global arrays. A thread keeps the next few on the devices.

    That thread talks to no other host. Errors and broken files count only when their batch is taken, so how
    far it has got never shows in a run.
    """

    def __init__(self, loader: BatchLoader, mesh: jax.sharding.Mesh, broken: BrokenFiles):
        self._loader = loader
        self._mesh = mesh
        self._broken = broken
        self._host_batches = pipeline.schedule(loader)
        self._thread = concurrent.futures.ThreadPoolExecutor(1, thread_name_prefix="transfer")
        self._transfers: deque[concurrent.futures.Future[tuple[DeviceBatch, list[Failure]]]] = deque()
        self._num_unrequested = loader.num_batches

    def take(self, is_device_idle: Callable[[], bool]) -> tuple[DeviceBatch, float]:
        """The next batch, and the seconds for which the device had nothing to do but wait for it."""
        while self._num_unrequested and len(self._transfers) <= _BATCHES_AHEAD:
            self._transfers.append(self._thread.submit(self._transfer_next))
            self._num_unrequested -= 1
        transfer = self._transfers.popleft()
        while not transfer.done() and not is_device_idle():
            concurrent.futures.wait([transfer], timeout=_POLL_SECONDS)
        idle_since = time.perf_counter()
        batch, failures = transfer.result()
        idle_seconds = time.perf_counter() - idle_since
        self._broken.add_all(failures)
        return batch, idle_seconds

    def close(self) -> None:
        self._loader.cancel()
        self._thread.shutdown(cancel_futures=True)
        self._transfers.clear()
        self._host_batches.close()

    def _transfer_next(self) -> tuple[DeviceBatch, list[Failure]]:
        batch, failures = next(self._host_batches)
        # Waiting here makes a slow copy count as input wait.
        return jax.block_until_ready(sharding.to_global(batch, self._mesh)), failures
