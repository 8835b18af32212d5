"""Whole runs, as processes, with their data and their directory on a real S3 server."""

import signal
import time

import chex
import pytest

from tests import jobs
from tests.support import final_weights
from vidjax.checkpoints.run import Run
from vidjax.storage import upload_folder

pytestmark = pytest.mark.slow

FIELDS = {"num_steps": 60, "checkpoint_every": 10, "eval_every": 20}


def history(workdir):
    return [(row["step"], row.get("loss"), row.get("val_loss")) for row in Run(workdir).metrics()]


def test_a_run_survives_kill_9_and_an_outage_and_ends_bit_identical(
    videos, bucket, s3_server, tmp_path, monkeypatch
):
    jobs.finish(jobs.start(*jobs.training(videos, tmp_path / "local", **FIELDS)))
    upload_folder(videos, bucket / "data")
    run = Run(bucket / "run")

    def start_on_a_new_machine(name, *flags):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        for variable in ("XDG_CACHE_HOME", "TMPDIR"):
            monkeypatch.setenv(variable, str(tmp_path / name))
        return jobs.start(*jobs.training(bucket / "data", run.path, **FIELDS), *flags)

    def wait_for(condition, job):
        jobs.wait_until(lambda: time.sleep(0.05) or condition(), job)

    job = start_on_a_new_machine("first")
    wait_for((run.checkpoints / "20").exists, job)  # Its upload has begun.
    job[0].kill()
    jobs.finish(job, status=-signal.SIGKILL)
    saved = run.steps()[-1]

    job = start_on_a_new_machine("second", "--config.num_workers=5")  # Five workers are processes.
    wait_for(lambda: run.steps()[-1] > saved, job)
    assert run.steps()[-1] < FIELDS["num_steps"]
    with s3_server.stopped():
        time.sleep(10)
    messages = jobs.finish(job)[1]
    assert f"Resuming from step {saved}" in messages
    assert "does not answer" in messages
    assert "broken" not in messages
    assert history(run.path) == history(tmp_path / "local")
    chex.assert_trees_all_equal(final_weights(run.path), final_weights(tmp_path / "local"))


def test_several_processes_are_refused_a_run_directory_on_s3(videos, bucket):
    job = jobs.start(*jobs.training(videos, bucket), processes=2)
    outputs = jobs.wait(job, timeout=120)
    assert all(process.returncode for process in job)
    assert any("Several processes cannot write checkpoints" in errors for _, errors in outputs)
    assert not bucket.exists()
