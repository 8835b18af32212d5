"""Decodes in parallel: in threads on a small machine, and in worker processes on a large one."""

import contextlib
import os
import pickle
import queue
import socket
import subprocess
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import cloudpickle
import numpy as np

from vidjax.errors import MediaError

Result = TypeVar("Result")

# Decoding holds the GIL for part of its time, which more threads than this would wait on.
MAX_THREADS = 4


def num_cores() -> int:
    """The cores that this process may use, which under a scheduler are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    """Serves up to `count` threads at once. Processes start as they are needed, and end with this one."""

    def __init__(self, count: int | None = None, *, processes: bool | None = None):
        self.count = count or num_cores()
        self._uses_processes = self.count > MAX_THREADS if processes is None else processes
        self._idle: queue.SimpleQueue[_Process] = queue.SimpleQueue()

    def call(self, function: Callable[..., Result], example: Any, *arguments: Any) -> Result:
        """`function(example, *arguments)`. A crash of the worker is a `MediaError` for that example."""
        if not self._uses_processes:
            return function(example, *arguments)
        try:
            process = self._idle.get_nowait()
        except queue.Empty:
            process = _Process()
        try:
            succeeded, value = process.ask((function, example, *arguments))
        except ConnectionError:
            process.close()
            raise MediaError(
                f"{getattr(example, 'path', example)}: the decoder crashed, or ran out of memory"
            ) from None
        self._idle.put(process)
        if not succeeded:
            raise value
        return value

    def map(
        self, function: Callable[[Any], Result], examples: Sequence[Any]
    ) -> Iterator[Result | MediaError]:
        """Results in order, with the error in place of a broken example's. Few are held at a time."""

        def attempt(example: Any) -> Result | MediaError:
            try:
                # A few files are done before a process would have started.
                return function(example) if len(examples) <= MAX_THREADS else self.call(function, example)
            except MediaError as error:
                return error

        pool = ThreadPoolExecutor(self.count)
        pending: deque[Future[Result | MediaError]] = deque()
        try:
            for example in examples:
                pending.append(pool.submit(attempt, example))
                if len(pending) > self.count + 2:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()


class _Process:
    """Not a `multiprocessing` pool: that reruns the user's script, and copies each clip under the GIL."""

    def __init__(self) -> None:
        self._connection, theirs = socket.socketpair()
        environment = os.environ | {
            "JAX_PLATFORMS": "cpu",
            "OPENBLAS_NUM_THREADS": "1",
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        with theirs:
            # Apart from the terminal, it never gets Ctrl-C: the run decides when to stop.
            process = subprocess.Popen(
                [sys.executable, "-c", f"import {__name__} as workers; workers.serve()"],
                stdin=theirs.fileno(),
                env=environment,
                start_new_session=True,
            )
        self.close = weakref.finalize(self, _end, process, self._connection)
        try:
            _receive(self._connection)
        except ConnectionError:
            raise OSError("A worker process could not start; its error is above.") from None

    def ask(self, request: tuple[Any, ...]) -> tuple[bool, Any]:
        _send(self._connection, request)
        return _receive(self._connection)


def _end(process: subprocess.Popen[bytes], connection: socket.socket) -> None:
    connection.close()
    process.kill()
    process.wait()


def serve() -> None:
    """A worker's life: it answers requests until the other end closes."""
    connection = socket.socket(fileno=sys.stdin.fileno())
    with contextlib.suppress(ConnectionError):
        _send(connection, "ready")
        while True:
            try:
                function, *arguments = _receive(connection)
                answer = (True, function(*arguments))
            except ConnectionError:
                raise
            except Exception as error:
                answer = (False, error)
            _send(connection, answer)


def _send(connection: socket.socket, message: object) -> None:
    """Arrays travel beside the pickle, straight from their own memory."""
    buffers: list[pickle.PickleBuffer] = []
    parts = [memoryview(cloudpickle.dumps(message, 5, buffers.append)), *(buffer.raw() for buffer in buffers)]
    connection.sendall(np.array([len(parts), *(part.nbytes for part in parts)], np.int64).tobytes())
    for part in parts:
        connection.sendall(part)


def _receive(connection: socket.socket) -> Any:
    def read(size: int) -> np.ndarray:
        data = np.empty(size, np.uint8)
        rest = data.data
        while rest:
            if not (count := connection.recv_into(rest, 0, socket.MSG_WAITALL)):
                raise ConnectionError
            rest = rest[count:]
        return data

    header, *buffers = map(read, read(8 * read(8).view(np.int64)[0]).view(np.int64))
    return pickle.loads(header.data, buffers=buffers)
