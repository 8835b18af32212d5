"""SIGTERM and Ctrl-C as a scheduler or a terminal sends them: to the workers too."""

import os
import signal
import subprocess
import sys
import time

import pytest

from tests import jobs
from tests.processes import children, wait_until_ended
from tests.support import losses
from vidjax.checkpoints.run import Run
from vidjax.parallel import sharding
from vidjax.training.stopping import Stopped, StopRequests

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def start(videos, tmp_path):
    """Starts a run with worker processes, in a process group of its own. One broken file would end it."""
    started = []

    def start(**overrides):
        fields = {"num_steps": 5000, "checkpoint_every": 5000, "eval_every": 5000} | overrides
        arguments = jobs.training(videos, tmp_path / "run", num_workers=5, max_broken_files=0, **fields)
        process = subprocess.Popen(
            [sys.executable, "-m", "vidjax", *map(str, arguments)],
            env=os.environ | {"JAX_PLATFORMS": "cpu"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        started.append(process)
        return [process]

    yield start
    for process in started:
        process.kill()


def assert_saved_and_stopped(job, workers, workdir, status):
    message = jobs.finish(job, status=status, timeout=60)[1]
    assert "Run the same command to continue" in message
    for complaint in ("broken", "Not scored", "Traceback"):
        assert complaint not in message, message
    assert Run(workdir).steps()[-1] == losses(workdir)[-1][0]
    wait_until_ended(workers)


@pytest.mark.slow
def test_sigterm_while_the_workers_start_exits_with_nothing_to_save(start, tmp_path):
    job = start()
    jobs.wait_until(lambda: len(children(job[0].pid)) > 1, job)
    workers = children(job[0].pid)
    os.killpg(job[0].pid, signal.SIGTERM)
    message = jobs.finish(job, status=143, timeout=30)[1]
    assert "Traceback" not in message, message
    assert not Run(tmp_path / "run").exists()
    wait_until_ended(workers)


@pytest.mark.slow
def test_sigterm_to_the_workers_first_and_then_repeatedly_to_the_group(start, tmp_path):
    job, workdir = start(), tmp_path / "run"
    jobs.wait_for_step(2, workdir, job)
    workers = children(job[0].pid)
    assert len(workers) > 1
    for worker in workers:
        os.kill(worker, signal.SIGTERM)
    jobs.wait_for_step(losses(workdir)[-1][0] + 6, workdir, job)  # Past the prefetched batches.
    assert set(workers) <= set(children(job[0].pid))
    deadline = time.monotonic() + 60
    while job[0].poll() is None and time.monotonic() < deadline:
        os.killpg(job[0].pid, signal.SIGTERM)
        time.sleep(0.005)
    assert_saved_and_stopped(job, workers, workdir, 143)


@pytest.mark.slow
def test_ctrl_c_to_the_group_during_validation(start, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "false")
    job, workdir = start(eval_every=3), tmp_path / "run"
    # The first validation starts once this step's checkpoint is under way, and has to compile.
    jobs.wait_until(lambda: any(workdir.glob("checkpoints/3*")), job)
    workers = children(job[0].pid)
    os.killpg(job[0].pid, signal.SIGINT)
    assert_saved_and_stopped(job, workers, workdir, 130)
    assert Run(workdir).steps()[-1] in (3, 4)


def test_a_signal_after_the_last_poll_still_stops():
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(Stopped, match="SIGTERM"), StopRequests(sharding.make_mesh(1, 0)) as stop:
        assert not stop.poll()
        signal.raise_signal(signal.SIGTERM)
    assert signal.getsignal(signal.SIGTERM) == before


def test_an_early_signal_does_not_wait_for_native_code():
    script = (
        "import hashlib; from vidjax.training import early_exit\n"
        "with early_exit.on_stop_signals():\n"
        "    print(flush=True)\n"
        "    hashlib.pbkdf2_hmac('sha256', b'', b'', 10**9)"  # Minutes in one call, like a compilation.
    )
    process = subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE)
    process.stdout.readline()
    time.sleep(0.2)
    process.terminate()
    jobs.finish([process], status=143, timeout=10)
