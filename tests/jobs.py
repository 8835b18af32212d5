"""Starts real `vidjax` processes, on simulated CPU devices and over loopback."""

import os
import resource
import socket
import subprocess
import sys
import time
from pathlib import Path

from tests.support import flags, losses

# Everything that draws at random, and SGD, which does not magnify rounding as Adam does.
NOISY = {
    "augment__flip": True,
    "augment__flip_swaps": (("left", "right"),),
    "augment__colour_jitter": 0.8,
    "augment__greyscale": 0.2,
    "augment__randaugment_operations": 1,
    "augment__mixup_alpha": 0.4,
    "backbone__dropout": 0.1,
    "backbone__stochastic_depth": 0.2,
    "learning_rate": 0.1,
    "num_steps": 10,
}
SGD_CONFIG = Path(__file__).parent / "sgd_config.py"


def start(*arguments, devices=1, processes=1, variables=None):
    """One `Popen` for each process of the job."""
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    environment.update(variables or {})
    with socket.create_server(("127.0.0.1", 0)) as probe:
        job = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--num-processes", processes]
    commands = (
        [[*arguments, *job, "--process-id", index] for index in range(processes)]
        if processes > 1
        else [arguments]
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return [
        subprocess.Popen([sys.executable, "-m", "vidjax", *map(str, command)], env=environment, **pipes)
        for command in commands
    ]


def start_on_a_full_disk(*arguments, largest_file):
    """One process, in which a file of more than that many bytes fails to write."""
    # What it wrote to Python's and JAX's caches would be cut short too, and reach the other tests.
    job = start(
        *arguments, variables={"PYTHONDONTWRITEBYTECODE": "1", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    )
    resource.prlimit(job[0].pid, resource.RLIMIT_FSIZE, (largest_file, largest_file))
    return job


def wait(job, timeout):
    """Each process's (stdout, stderr)."""
    try:
        return [process.communicate(timeout=timeout) for process in job]
    finally:
        for process in job:
            process.kill()


def finish(job, status=0, timeout=300):
    """Waits for the job, and returns the first process's (stdout, stderr)."""
    outputs = wait(job, timeout)
    assert [process.returncode for process in job] == [status] * len(job), outputs
    return outputs[0]


def training(data, workdir, **overrides):
    return [
        "train",
        *flags(**NOISY | overrides),
        "--config",
        SGD_CONFIG,
        "--data",
        data,
        "--workdir",
        workdir,
    ]


def wait_until(condition, job, timeout=300):
    deadline = time.monotonic() + timeout
    while not condition():
        assert job[0].poll() is None, job[0].communicate()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def wait_for_step(step, workdir, job):
    def reached():
        try:
            return losses(workdir)[-1][0] >= step
        except (OSError, IndexError, ValueError):  # Not yet written, or half written.
            return False

    wait_until(reached, job)
