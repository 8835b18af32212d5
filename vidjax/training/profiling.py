"""Captures a profile of some steps."""

import contextlib
import logging
import pathlib
import tempfile

import jax

from vidjax.storage import (
    BucketPath,
    Path,
    upload_folder,
)

logger = logging.getLogger(__name__)


class Profiler(contextlib.ExitStack):
    def __init__(self, folder: Path, steps: range):
        super().__init__()
        self._folder = folder
        self._steps = steps
        self._is_tracing = False

    def before(self, step: int, state: object) -> None:
        """Call it before each step. It waits for `state` at both ends, so the trace holds whole steps."""
        if (step in self._steps) != self._is_tracing:
            jax.block_until_ready(state)
            self._is_tracing = not self._is_tracing
            if self._is_tracing:
                self.callback(
                    logger.info,
                    f"Wrote a profile to {self._folder}. Open it with XProf, or at ui.perfetto.dev.",
                )
                self.enter_context(jax.profiler.trace(self._local_folder()))
            else:
                self.close()

    def _local_folder(self) -> str:
        """The profiler writes only to a disk. For a bucket, closing uploads what it wrote."""
        if not isinstance(self._folder, BucketPath):
            return str(self._folder)
        local = self.enter_context(tempfile.TemporaryDirectory(prefix="vidjax-"))
        self.callback(upload_folder, pathlib.Path(local), self._folder)
        return local
