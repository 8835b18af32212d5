"""Exits at once on SIGTERM or Ctrl-C while a run has nothing to save. `StopRequests` takes over later.

The default action would not do: it gives no exit status, and a container's first process is immune to it.
This module loads before JAX does, so it imports only the standard library.
"""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def exit_now(number: int, frame: FrameType | None) -> None:
    os._exit(128 + number)


@contextlib.contextmanager
def on_stop_signals() -> Iterator[None]:
    """Within `with`, either signal ends the process with 128 plus its number."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # Python runs a handler only once a compilation has ended, but it writes to this pipe at once.
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    threading.Thread(target=_watch, args=(reader,), daemon=True).start()
    previous_writer = signal.set_wakeup_fd(writer)
    previous_handlers = {number: signal.signal(number, exit_now) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            if signal.getsignal(number) is exit_now:  # A run that is stopping keeps ignoring SIGTERM.
                signal.signal(number, handler or signal.SIG_DFL)
        signal.set_wakeup_fd(previous_writer)
        os.close(writer)


def _watch(reader: int) -> None:
    while received := os.read(reader, 1):
        number = received[0]
        if signal.getsignal(number) is exit_now:
            exit_now(number, None)
    os.close(reader)
