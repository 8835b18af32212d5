"""Captures a profile of some steps."""

import contextlib
import logging

import jax
from etils import epath

logger = logging.getLogger(__name__)


class Profiler(contextlib.ExitStack):
    def __init__(self, folder: epath.Path, steps: range):
        super().__init__()
        self._folder, self._steps = folder, steps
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
                self.enter_context(jax.profiler.trace(str(self._folder)))
            else:
                self.close()
