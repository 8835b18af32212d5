"""Worker processes: signals, deaths and exceptions."""

import errno
import os
import signal
import subprocess
import sys
import threading
import time

import fsspec.asyn
import pytest

from tests.processes import children, wait_until_ended
from vidjax.data.workers import Workers
from vidjax.errors import MediaError


@pytest.fixture
def workers():
    workers = Workers(1, processes=True)
    yield workers
    workers.close()


def worker_id(workers):
    return workers.call(lambda _: os.getpid(), None)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_worker_ignores_stop_signals_from_its_first_moment(workers):
    earlier, signalled, done = set(children(os.getpid())), set(), threading.Event()

    def signal_new_children():
        while not done.wait(0.001):
            for child in set(children(os.getpid())) - earlier:
                os.kill(child, signal.SIGTERM)
                os.kill(child, signal.SIGINT)
                signalled.add(child)

    sender = threading.Thread(target=signal_new_children)
    sender.start()
    try:
        answered = {workers.call(lambda _: time.sleep(0.05) or os.getpid(), None) for _ in range(3)}
    finally:
        done.set()
        sender.join()
    assert len(answered) == 1
    assert signalled == answered
    assert signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, ())


def test_a_worker_killed_from_outside_costs_no_example(workers):
    first = worker_id(workers)
    os.kill(first, signal.SIGKILL)
    assert worker_id(workers) != first


def test_a_file_that_crashes_its_worker_is_named(workers):
    with pytest.raises(MediaError, match=r"bad\.mp4: the decoder crashed"):
        workers.call(lambda _: os.kill(os.getpid(), signal.SIGKILL), "bad.mp4")
    assert workers.call(len, "good.mp4") == 8


def test_exceptions_arrive_as_themselves_and_the_worker_lives_on(workers):
    class Unreachable(OSError):
        def __init__(self, url, *, attempts):
            super().__init__(errno.ETIMEDOUT, f"{url} failed {attempts} times")
            self.attempts = attempts
            self.lock = threading.Lock()  # Cannot be pickled.

    class Prefixed(Exception):
        def __init__(self, url):
            super().__init__(f"cannot reach {url}")

    def fail(make_error):
        raise make_error()

    first = worker_id(workers)
    for make_error in (
        lambda: ConnectionResetError(errno.ECONNRESET, "reset by the server"),
        lambda: KeyError("label"),
        lambda: Prefixed("a.mp4"),
        lambda: Unreachable("a.mp4", attempts=3),
    ):
        expected = make_error()
        with pytest.raises(type(expected)) as caught:
            workers.call(fail, make_error)
        assert type(caught.value) is type(expected)
        assert str(caught.value) == str(expected)
        assert "in fail" in caught.value.__notes__[0]
    assert (caught.value.attempts, caught.value.errno) == (3, errno.ETIMEDOUT)
    with pytest.raises(TypeError, match="pickle"):
        workers.call(lambda _: threading.Lock(), None)
    assert worker_id(workers) == first


def test_a_worker_can_use_fsspecs_event_loop_after_its_parent_has(workers):
    def through_event_loop(value):
        async def identity():
            return value

        return fsspec.asyn.sync(fsspec.asyn.get_loop(), identity, timeout=10)

    assert through_event_loop(1) == 1
    assert workers.call(through_event_loop, 2) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_busy_worker_does_not_outlive_a_killed_parent():
    script = (
        "import os, time; from vidjax.data.workers import Workers;"
        "Workers(1, processes=True).call(lambda _: print(os.getpid(), flush=True) or time.sleep(60), None)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        worker = int(parent.stdout.readline())
        parent.kill()
        wait_until_ended([worker])
