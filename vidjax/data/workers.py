"""Decodes in parallel: in threads on a small machine, and in worker processes on a large one."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from vidjax.data.examples import Example
from vidjax.errors import MediaError
from vidjax.parallel.cores import num_cores
from vidjax.parallel.shared_memory import SharedMemory
from vidjax.parallel.worker_process import WorkerDied, WorkerProcess

# Decoding holds the GIL for part of its time, which more threads than this would wait on.
MAX_THREADS = 4
# A request to a bucket takes several times as long as decoding the clip that it brings.
_REQUESTS_PER_WORKER = 6


class Workers:
    """Decodes `count` examples at once. Processes start as they are needed, and end with this one.

    A result is copied through a socket. For a large one, pass rows of `memory` for the function to write to.
    """

    def __init__(self, count: int | None = None, *, processes: bool | None = None):
        self.count = count or num_cores()
        self._uses_processes = self.count > MAX_THREADS if processes is None else processes
        self.memory = SharedMemory(across_processes=self._uses_processes)
        self._idle: queue.SimpleQueue[WorkerProcess] = queue.SimpleQueue()
        self._free = threading.Semaphore(self.count)

    def num_threads(self, examples: Sequence[Any]) -> int:
        """How many callers keep the workers busy: more, if they spend their time waiting on a bucket."""
        is_remote = len(examples) > 0 and isinstance(examples[0], Example) and examples[0].is_remote
        return self.count * (_REQUESTS_PER_WORKER if is_remote else 1)

    def call[Result](self, function: Callable[..., Result], example: Any, *arguments: Any) -> Result:
        """`function(example, *arguments)`, which must be safe to repeat. Its exceptions are raised here.

        An example that crashes two workers in a row raises a `MediaError`.
        """
        if isinstance(example, Example):
            example = example.preload()
        if not self._uses_processes:
            return function(example, *arguments)
        with self._free:
            return self._call_in_process(function, example, *arguments)

    def _call_in_process[Result](
        self, function: Callable[..., Result], example: Any, *arguments: Any
    ) -> Result:
        try:
            process = self._idle.get_nowait()
        except queue.Empty:
            process = WorkerProcess(self.memory)
        request = (function, example, *arguments)
        try:
            answer = process.ask(request)
        except WorkerDied:
            # The file may be good: the system can kill any worker, even an idle one, to free memory.
            process = WorkerProcess(self.memory)
            try:
                answer = process.ask(request)
            except WorkerDied:
                name = getattr(example, "path", example)
                raise MediaError(f"{name}: the decoder crashed, or ran out of memory") from None
        self._idle.put(process)
        if answer.error is not None:
            raise answer.error
        return answer.result

    def maps_in_processes(self, examples: Sequence[Any]) -> bool:
        return self._uses_processes and not _are_few(examples)

    def map[Result](
        self, function: Callable[..., Result], examples: Sequence[Any], *arguments: Iterable[Any]
    ) -> Generator[Result | MediaError, None, None]:
        """Results in order, with the error in place of a broken example's. Few are held at a time.

        As with the built-in `map`, each of `arguments` gives one more argument for each example.
        """

        def attempt(*values: Any) -> Result | MediaError:
            try:
                return function(*values) if _are_few(examples) else self.call(function, *values)
            except MediaError as error:
                return error

        # Each pending result can be a dozen views, so fewer requests are in flight than in training.
        num_threads = min(self.num_threads(examples), 2 * self.count)
        pool = ThreadPoolExecutor(num_threads)
        pending: deque[Future[Result | MediaError]] = deque()
        try:
            for values in zip(examples, *arguments, strict=True):
                pending.append(pool.submit(attempt, *values))
                if len(pending) > num_threads + 2:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()
        self.memory.release_unused()


def _are_few(examples: Sequence[Any]) -> bool:
    """A few files are done before a process would have started."""
    return len(examples) <= MAX_THREADS
