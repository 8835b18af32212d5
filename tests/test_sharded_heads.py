"""Run as a program, it takes a step with each head on two simulated devices, and prints the results."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from tests.support import TINY
from vidjax.config import bind, load_config
from vidjax.parallel import sharding
from vidjax.tasks import AttentiveClassification, Regression
from vidjax.training.experiment import Experiment


def compare(task):
    """The loss on a mesh that splits the weights, the same with no mesh, and which weights are split."""
    fields = {"task": bind(task), "frozen": ("backbone",), "backbone.width": 512, "backbone.depth": 1}
    experiment = Experiment.from_config(load_config("vivit/demo", TINY | fields))
    names = tuple(f"output {index}" for index in range(512))
    learner = experiment.learner(experiment.starting_point(names)[0], 16)
    rng = np.random.default_rng(0)
    shapes = learner.blueprint.shapes
    weights = {name: np.float32(rng.uniform(-0.2, 0.2, shapes[name].shape)) for name in shapes}
    batch = {
        "inputs": rng.integers(256, size=(2, *learner.inputs.sample_shape), dtype=np.uint8),
        "targets": np.eye(2, len(names), dtype=np.float32),
    }

    @jax.jit
    def plain_loss(weights):
        inputs = learner.inputs.normalise(learner.inputs.to_float(batch["inputs"]), np.float32)
        return learner.loss(*learner.freezing.split(weights), inputs, batch["targets"], jax.random.key(0))[0]

    mesh = sharding.make_mesh(fsdp=2)
    state, metrics = learner.jit_step(mesh)(
        learner.initial_state(mesh, weights), sharding.to_global(batch, mesh)
    )
    split = [name for name, array in state.weights.items() if not array.is_fully_replicated]
    return {"sharded": float(metrics["loss"]), "plain": float(plain_loss(weights)), "split": split}


@pytest.mark.slow
def test_a_sharded_step_has_the_plain_loss():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    command = [sys.executable, "-m", "tests.test_sharded_heads"]
    root = Path(__file__).parents[1]
    process = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    probe, regression = json.loads(process.stdout)
    assert "probe/keys/kernel" in probe["split"]
    assert "head/kernel" in regression["split"]
    for result in (probe, regression):
        assert result["sharded"] == pytest.approx(result["plain"], rel=1e-5)


if __name__ == "__main__":
    print(json.dumps([compare(AttentiveClassification), compare(Regression)]))
