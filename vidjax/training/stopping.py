"""Turns SIGTERM and Ctrl-C into a stop at a step that every host agrees on."""

import signal
import threading
from types import FrameType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vidjax.parallel import hosts, sharding
from vidjax.training import early_exit


class Stopped(KeyboardInterrupt):
    """Training was asked to stop, and has saved its state."""

    def __init__(self, signal_number: int):
        super().__init__(signal.Signals(signal_number).name)
        self.exit_status = 128 + signal_number


class StopRequests:
    """Within `with`, a signal only leaves a note for `poll`. A second Ctrl-C ends the process at once."""

    def __init__(self, mesh: jax.sharding.Mesh):
        self._mesh = mesh
        self._received = 0
        self._previous_handlers: dict[int, Any] = {}
        self._vote: jax.Array | None = None
        self._highest = jax.jit(jnp.max, out_shardings=sharding.replicated(mesh))

    def __enter__(self) -> "StopRequests":
        if threading.current_thread() is threading.main_thread():
            for number in early_exit.STOP_SIGNALS:
                self._previous_handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        # A signal after the last `poll` must not be lost, or a sweep would go on to its next run.
        late_signal = max(hosts.gather_json(self._received)) if error_type is None else 0
        is_stopping = error_type is Stopped or late_signal
        for number, handler in self._previous_handlers.items():
            if is_stopping and handler is early_exit.exit_now:
                # The checkpoint may still be on its way to disk, and launchers often repeat SIGTERM.
                handler = signal.SIG_IGN if number == signal.SIGTERM else signal.SIG_DFL
            signal.signal(number, handler or signal.SIG_DFL)
        if late_signal:
            raise Stopped(late_signal)

    def poll(self) -> int:
        """The signal that any host has received, or 0. All hosts must call it at the same points."""
        if jax.process_count() == 1:
            return self._received
        # Reading the last call's vote, not this one's, keeps the host from waiting for the device.
        mine = np.full(len(self._mesh.local_devices), self._received, np.int32)
        earlier = self._vote
        self._vote = self._highest(sharding.to_global(mine, self._mesh))
        return 0 if earlier is None else int(earlier)

    def raise_if_requested(self) -> None:
        if number := self.poll():
            raise Stopped(number)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self._received = number
        signal.signal(signal.SIGINT, signal.SIG_DFL)
