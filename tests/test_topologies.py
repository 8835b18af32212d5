"""The same run on one device, on eight, and on two processes."""

import json
import re
import shutil
import signal
import subprocess
import sys

import chex
import jax
import pytest

from tests import jobs
from tests.support import assert_close, final_weights, losses, table
from vidjax.checkpoints.run import Run
from vidjax.config import load_config, read_config_file, shipped_configs
from vidjax.model.description import Description
from vidjax.parallel import sharding
from vidjax.training.experiment import Experiment

# 129 tokens, so that attention takes the path that runs on each shard.
LONG = {"inputs__crop_size": 64}


@pytest.fixture(scope="module")
def on_one_device(videos, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("one") / "run"
    jobs.finish(jobs.start(*jobs.training(videos, workdir, **LONG)))
    return workdir


def assert_same_run(workdir, expected):
    assert_close(losses(workdir), losses(expected), 1e-5)
    chex.assert_trees_all_close(final_weights(workdir), final_weights(expected), rtol=0, atol=1e-5)
    assert Run(workdir).scores() == Run(expected).scores()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("processes", "devices", "fsdp"), [(1, 8, 1), (1, 8, 8), (1, 8, 2), (2, 1, 1), (2, 2, 4)]
)
def test_losses_and_weights_agree_on_any_mesh(
    videos, on_one_device, tmp_path, command, processes, devices, fsdp
):
    jobs.finish(
        jobs.start(*jobs.training(videos, tmp_path, fsdp=fsdp, **LONG), devices=devices, processes=processes)
    )
    assert_same_run(tmp_path, on_one_device)
    scores = [
        [
            json.loads(line)["score"]
            for line in command("predict", run, videos / "test", "--json").out.splitlines()
        ]
        for run in (tmp_path, on_one_device)
    ]
    assert_close(*scores, 1e-5)


@pytest.mark.slow
def test_saved_on_two_processes_and_resumed_on_one(videos, on_one_device, tmp_path):
    job = jobs.start(*jobs.training(videos, tmp_path, fsdp=2, **LONG), processes=2)
    jobs.wait_for_step(1, tmp_path, job)
    job[1].send_signal(signal.SIGTERM)  # To one process only: both must stop at the same step.
    jobs.finish(job, status=143)
    assert 1 < Run(tmp_path).steps()[-1] < 10
    assert "fsdp: 2 -> None" in jobs.finish(jobs.start(*jobs.training(videos, tmp_path, **LONG)))[1]
    assert_same_run(tmp_path, on_one_device)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "layouts"), [(13, [(1, 1, 5), (1, 8, 64), (2, 1, 2), (3, 2, 7)]), (1, [(2, 1, 4)])]
)
def test_each_video_is_scored_once_on_any_topology(trained, videos, tmp_path, command, count, layouts):
    for path in sorted(videos.glob("train/*/*"), key=lambda path: path.name)[:count]:
        (tmp_path / "data" / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / "data" / path.parent.name)
    (tmp_path / "data" / path.parent.name / "broken.mp4").touch()
    arguments = ["evaluate", trained, "--data", tmp_path / "data", "--split=all", "--output"]
    expected = json.loads(command(*arguments, tmp_path / "expected", status=1).out)
    assert (expected["num_examples"], expected["num_skipped"], len(table(tmp_path / "expected"))) == (
        count,
        1,
        count,
    )
    for processes, devices, batch_size in layouts:
        jobs.finish(
            jobs.start(
                *arguments, tmp_path / "out", "--batch-size", batch_size, processes=processes, devices=devices
            ),
            status=1,
        )
        metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
        assert len(metrics.pop("skipped")) == 1
        assert metrics == expected | {"loss": pytest.approx(expected["loss"], abs=1e-6)}
        for row, expected_row in zip(table(tmp_path / "out"), table(tmp_path / "expected"), strict=True):
            assert row | {"score": float(row["score"])} == expected_row | {
                "score": pytest.approx(float(expected_row["score"]), abs=1e-6)
            }


@pytest.mark.slow
def test_a_mistake_on_one_host_ends_the_job(videos, tmp_path):
    job = jobs.start(*jobs.training(videos, tmp_path, batch_size=3), processes=2)
    ends = [
        (errors, process.returncode) for process, (_, errors) in zip(job, jobs.wait(job, 90), strict=True)
    ]
    # Whichever finds the mistake first explains it and leaves. JAX then aborts a host that is still behind.
    explained = [errors for errors, status in ends if status != -signal.SIGABRT]
    assert explained and all("must be a multiple of 2" in errors for errors in explained), ends
    assert {status for _, status in ends} <= {1, -signal.SIGABRT}


@pytest.mark.slow
def test_fsdp_over_eight_holds_an_eighth_and_gathers_no_batch():
    """Also that batch-norm statistics span the global batch."""
    result = subprocess.run([sys.executable, "-m", "tests.eight_devices"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    facts = json.loads(result.stdout)
    assert 1 / 8 <= facts["share_on_a_device"] < 1.1 / 8
    assert facts["gathered"]
    assert not [shape for shape in facts["gathered"] if re.search(r"\b129\b", shape)]
    assert_close(facts["batch_norm_mean"], facts["global_mean"], 1e-6)


def lowering_cases():
    """Each shipped config, and one config's variants of the model."""
    variants = [
        name
        for name, fields in read_config_file("vivit/kinetics400")["VARIANTS"].items()
        if name.startswith("factorised")
    ]
    return [*shipped_configs(), *(f"vivit/kinetics400:{name}" for name in variants)]


@pytest.mark.parametrize(
    "name",
    [
        name if name == "vivit/kinetics400" else pytest.param(name, marks=pytest.mark.slow)
        for name in lowering_cases()
    ],
)
def test_the_train_step_lowers_for_64_tpus(name):
    experiment = Experiment.from_config(
        load_config(name, {"precision": "bfloat16", "batch_size": 64, "remat": True})
    )
    description = Description(
        experiment.inputs, experiment.backbone, experiment.task, ("turn left", "turn right")
    )
    learner, mesh = experiment.learner(description, 1000), sharding.abstract_mesh(64, fsdp=8)
    batch = jax.tree.map(
        lambda array: array.update(sharding=sharding.batch_sharding(mesh)), learner.batch_shapes(64)
    )
    with jax.default_matmul_precision("default"):
        exported = jax.export.export(learner.jit_step(mesh), platforms=["tpu"])(
            learner.sharded_shapes(mesh), batch
        )
    assert exported.nr_devices == 64
    if name.startswith("vivit/") and name != "vivit/demo":  # The demo's 33 tokens need no kernel.
        assert "tpu_custom_call" in exported.mlir_module()
        assert "splash" in exported.mlir_module()
