"""Signals, crashes, full disks and damage never cost a run its place."""

import fcntl
import random
import shutil
import signal
import time

import chex
import numpy as np
import pytest

import vidjax
from tests import jobs
from tests.support import final_weights, flags, losses, snapshot, train
from vidjax import UserError
from vidjax.checkpoints.run import Run
from vidjax.training import resuming

LONGER = {"num_steps": 150, "checkpoint_every": 10, "eval_every": 40}


@pytest.fixture(scope="module")
def unbroken(videos, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken") / "run"
    jobs.finish(jobs.start(*jobs.training(videos, workdir, **LONGER)))
    return workdir


def assert_identical(workdir, expected):
    assert losses(workdir) == losses(expected)
    assert [row["step"] for row in Run(workdir).metrics()] == [row["step"] for row in Run(expected).metrics()]
    assert Run(workdir).scores() == Run(expected).scores()
    chex.assert_trees_all_equal(final_weights(workdir), final_weights(expected))


@pytest.mark.slow
def test_signals_save_and_the_run_ends_bit_identical(videos, unbroken, tmp_path):
    arguments = jobs.training(videos, tmp_path, **LONGER)
    job = jobs.start(*arguments)
    time.sleep(2)  # Still starting up: there is nothing to save.
    job[0].send_signal(signal.SIGINT)
    jobs.finish(job, status=130, timeout=5)
    for number, step in (
        (signal.SIGTERM, 13),
        (signal.SIGINT, 40),
        (signal.SIGTERM, 101),
    ):  # Step 40 evaluates.
        job = jobs.start(*arguments)
        jobs.wait_for_step(step, tmp_path, job)
        job[0].send_signal(number)
        assert "Run the same command to continue" in jobs.finish(job, status=128 + number, timeout=20)[1]
        assert Run(tmp_path).steps()[-1] == losses(tmp_path)[-1][0] >= step
    jobs.finish(jobs.start(*arguments, "--config.num_workers=5"))  # Five workers are processes.
    assert_identical(tmp_path, unbroken)


@pytest.mark.slow
def test_kill_9_at_any_moment_and_the_run_ends_bit_identical(videos, unbroken, tmp_path):
    arguments, rng = jobs.training(videos, tmp_path, **LONGER), random.Random(0)
    for attempt, step in enumerate([1, *sorted(rng.sample(range(15, 120), 5))]):
        job = jobs.start(*arguments)
        jobs.wait_for_step(
            max([step, *(done + 1 for done, _ in losses(tmp_path))]) if attempt else step, tmp_path, job
        )
        if attempt % 2:
            began = time.time()
            jobs.wait_until(lambda began=began: saving_since(tmp_path, began), job)
        time.sleep(rng.uniform(0, 0.03))
        job[0].kill()
        jobs.finish(job, status=-signal.SIGKILL)
    jobs.finish(jobs.start(*arguments))
    assert_identical(tmp_path, unbroken)


def saving_since(workdir, moment):
    try:
        return any(
            path.stat().st_mtime >= moment for path in workdir.glob("checkpoints/*.orbax-checkpoint-tmp*")
        )
    except FileNotFoundError:  # It has just been renamed.
        return False


@pytest.mark.slow
def test_a_full_disk_is_explained_and_keeps_the_last_checkpoint(trained, run_copy, videos):
    shutil.rmtree(run_copy / "checkpoints" / "12")
    arguments = ["train", *flags(), "--data", videos, "--workdir", run_copy]
    # More workers would be processes, whose shared memory counts as a file too.
    job = jobs.start_on_a_full_disk(*arguments, "--config.num_workers=2", largest_file=20_000)
    message = jobs.finish(job, status=1)[1]
    assert "A checkpoint could not be written" in message
    assert "File too large" in message
    assert "Traceback" not in message, message
    assert Run(run_copy).steps() == [6, 8]
    train(videos, run_copy)
    assert_identical(run_copy, trained)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        # Near the start, among the arrays: the end of the file is an index that may never be read.
        lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:],
    ],
    ids=["cut", "one bit"],
)
def test_a_damaged_newest_checkpoint_is_set_aside(trained, run_copy, videos, caplog, damage):
    file = max(
        (path for path in (run_copy / "checkpoints" / "12" / "weights").rglob("*") if path.is_file()),
        key=lambda path: path.stat().st_size,
    )
    file.write_bytes(damage(file.read_bytes()))
    (run_copy / "checkpoints" / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="checkpoints/12 is damaged"):
        vidjax.load(run_copy)
    train(videos, run_copy)
    assert "the run goes back to step 8" in caplog.text
    assert_identical(run_copy, trained)
    assert len(list(run_copy.glob("damaged-checkpoint-12-*"))) == 1
    assert (run_copy / "checkpoints" / "notes.txt").read_text() == "mine"


def test_a_line_cut_short_by_a_crash_is_written_again(trained, run_copy, videos):
    (run_copy / "metrics.jsonl").write_bytes((trained / "metrics.jsonl").read_bytes()[:-20])
    train(videos, run_copy)
    assert_identical(run_copy, trained)


def test_divergence_stops_the_run_and_saves_nothing_after_it(videos, tmp_path):
    with pytest.raises(UserError, match="not finite"):
        train(videos, tmp_path, learning_rate=1e30, checkpoint_every=1)
    assert Run(tmp_path).steps()
    chex.assert_tree_all_finite(final_weights(tmp_path))


def test_two_runs_cannot_share_a_directory(run_copy, videos):
    with (run_copy / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        before = snapshot(run_copy)
        with pytest.raises(UserError, match="Another process is training"):
            train(videos, run_copy, num_steps=20)
        assert snapshot(run_copy) == before


def test_safe_changes_are_named_and_recorded_even_after_the_data_moves(run_copy, videos, tmp_path, caplog):
    train(shutil.copytree(videos, tmp_path / "moved"), run_copy, num_steps=14, log_every=2)
    assert "log_every: 1 -> 2" in caplog.text
    assert "from 12 to 14 steps. The schedule is laid out again" in caplog.text
    assert [step for step, _ in losses(run_copy)] == [*range(1, 13), 14]
    record = Run(run_copy).read()
    assert (record["config"]["num_steps"], record["config"]["backbone.factory"]) == (14, "vivit_jax.ViViT")
    assert {"jax", "flax", "vidjax"} <= set(record["versions"])


def test_a_package_that_is_not_installed_has_no_version(monkeypatch):
    monkeypatch.setattr(resuming, "_PACKAGES", ("numpy", "a-checkout"))
    versions = resuming.describe_software()["versions"]
    assert (versions["numpy"], versions["a-checkout"]) == (np.__version__, None)
