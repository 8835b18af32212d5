"""A process that runs functions for its parent, and the socket between the two.

The process is a new interpreter, never a fork: fsspec's event loop and JAX's threads do not survive one.
`multiprocessing` would rerun the user's script. It and loky also copy each clip several times under the
GIL, where this socket sends arrays straight from their own memory.
"""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import traceback
import weakref
from typing import Any, NamedTuple

import numpy as np

from vidjax.errors import UserError
from vidjax.parallel.shared_memory import SharedMemory

# A pickle, then the memory of each array in it.
type _Message = list[memoryview]


class WorkerDied(Exception):
    """The process ended before it answered."""


class Answer(NamedTuple):
    result: Any = None
    error: Exception | None = None


class WorkerProcess:
    """Deaf to SIGTERM and Ctrl-C, since the parent decides when to stop. It ends when the parent does.

    It can write to the arrays of `memory`.
    """

    def __init__(self, memory: SharedMemory):
        assert memory.descriptor is not None
        self._connection, theirs = socket.socketpair()
        with theirs:
            process = _start(theirs.fileno(), memory.descriptor)
        self.close = weakref.finalize(self, _end, process, self._connection)
        try:
            _receive(self._connection)
        except ConnectionError:
            self.close()
            raise OSError("A worker process could not start; its error is above.") from None

    def ask(self, request: tuple[Any, ...]) -> Answer:
        """Runs `(function, *arguments)` in the process."""
        message = _encode(request)
        try:
            _send(self._connection, message)
            reply = _receive(self._connection)
        except ConnectionError:
            self.close()
            raise WorkerDied from None
        except BaseException:
            self.close()  # An abandoned request must not go on writing to shared memory.
            raise
        return _decode(reply)


def _start(descriptor: int, memory_descriptor: int) -> subprocess.Popen[bytes]:
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "OPENBLAS_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    # A child inherits this thread's signal mask, which covers it from its first instruction.
    # A handler would leave it exposed while Python starts.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
    try:
        return subprocess.Popen(
            [sys.executable, "-c", f"import {__name__} as worker; worker.serve({descriptor})"],
            stdin=subprocess.PIPE,  # See `_exit_with_parent`.
            pass_fds=[descriptor, memory_descriptor],
            env=environment,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _end(process: subprocess.Popen[bytes], connection: socket.socket) -> None:
    with process, connection:  # Closes both, and waits for the process.
        process.kill()


def serve(descriptor: int) -> None:
    """A worker's life: it answers requests until the other end closes."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    connection = socket.socket(fileno=descriptor)
    with contextlib.suppress(ConnectionError):
        _send(connection, _encode("ready"))
        while True:
            _send(connection, _answer(_receive(connection)))


def _exit_with_parent() -> None:
    """Nothing is written to stdin, so this read returns when the parent is gone, even during a request."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _answer(request: _Message) -> _Message:
    try:
        function, *arguments = _decode(request)
        return _encode(Answer(result=function(*arguments)))
    except Exception as error:
        if not isinstance(error, UserError):  # A pickle holds no traceback.
            error.add_note("In a worker process:\n" + "".join(traceback.format_tb(error.__traceback__)))
        sendable: Any = error if _survives_pickling(error) else _ErrorCopy(error)
        return _encode(Answer(error=sendable))


def _survives_pickling(value: object) -> bool:
    try:
        copy = _decode(_encode(value))
        return not isinstance(value, Exception) or str(copy) == str(value)
    except Exception:
        return False


class _ErrorCopy:
    """Unpickles as the exception, where plain pickling would fail or change its message.

    Pickle calls the constructor with `args`, which many constructors do not take, and a network error may
    hold a connection. This skips the constructor, and sends what cannot be pickled as its `repr`.
    """

    def __init__(self, error: Exception):
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        def sendable(value: object) -> object:
            return value if _survives_pickling(value) else repr(value)

        arguments = tuple(map(sendable, self._error.args))
        attributes = {name: sendable(value) for name, value in vars(self._error).items()}
        if isinstance(self._error, OSError):  # It keeps these outside `vars`.
            for name in ("errno", "strerror", "filename"):
                if (value := getattr(self._error, name)) is not None:
                    attributes[name] = value
        return _rebuild_error, (type(self._error), arguments), attributes


def _rebuild_error(error_type: type[Exception], arguments: tuple[Any, ...]) -> Exception:
    error = error_type.__new__(error_type)
    error.args = arguments
    return error


def _encode(value: object) -> _Message:
    import cloudpickle  # Here, so that the models import without it.

    buffers: list[pickle.PickleBuffer] = []
    header = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return [memoryview(header), *(buffer.raw() for buffer in buffers)]


def _decode(message: _Message) -> Any:
    header, *buffers = message
    return pickle.loads(header, buffers=buffers)


def _send(connection: socket.socket, message: _Message) -> None:
    """Sends the number of parts and the size of each as int64, and then the parts."""
    sizes = [part.nbytes for part in message]
    connection.sendall(np.array([len(sizes), *sizes], np.int64).tobytes())
    for part in message:
        connection.sendall(part)


def _receive(connection: socket.socket) -> _Message:
    def read(size: int) -> memoryview:
        data = np.empty(size, np.uint8).data
        rest = data
        while rest:
            if not (count := connection.recv_into(rest, 0, socket.MSG_WAITALL)):
                raise ConnectionError
            rest = rest[count:]
        return data

    (num_parts,) = np.frombuffer(read(8), np.int64).tolist()
    sizes = np.frombuffer(read(8 * num_parts), np.int64).tolist()
    return [read(size) for size in sizes]
