"""Lets benchmarks that were started together compile together, and then be timed one at a time.

On a GPU machine nearly all of a benchmark's time is compilation, which leaves most cores idle.
"""

import contextlib
import fcntl
import functools
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

_CORES_PER_COMPILATION = 4


@contextlib.contextmanager
def sharing_the_machine() -> Iterator[Callable[[], None]]:
    """Gives a function that waits until no other benchmark is compiling or being timed."""
    with Path(tempfile.gettempdir(), f"vidjax-benchmarks-{os.getuid()}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        # A change of mode first gives up the shared lock, so two benchmarks cannot wait for each other.
        yield functools.partial(fcntl.flock, lock, fcntl.LOCK_EX)


def compile_together(sides: Mapping[str, Callable[[], Any]]) -> dict[str, Any]:
    """Each side's result. They run in turn on a machine with few cores."""
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // _CORES_PER_COMPILATION)) as pool:
        started = {name: pool.submit(prepare) for name, prepare in sides.items()}
    return {name: future.result() for name, future in started.items()}
