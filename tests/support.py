"""What several test files share."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest

import vidjax
from vidjax.checkpoints.run import Run
from vidjax.checkpoints.saved_model import save_model
from vidjax.config import load_config
from vidjax.model.description import Description
from vidjax.storage import (
    as_path,
)
from vidjax.training.experiment import Experiment

REFERENCE = Path(__file__).parent / "reference"
PEER_PYTHON = Path(os.environ.get("VIDJAX_PEER_PYTHON", Path(__file__).parents[1] / ".venv-peers/bin/python"))
needs_peers = pytest.mark.skipif(not PEER_PYTHON.exists(), reason="`make install-peers` installs PyTorch")
TINY = {
    "backbone.width": 16,
    "backbone.mlp_width": 32,
    "backbone.num_heads": 2,
    "inputs.crop_size": 16,
    "inputs.num_clips": 3,
    "batch_size": 8,
    "num_steps": 12,
    "log_every": 1,
    "checkpoint_every": 4,
    "eval_every": 6,
}


def train(data, workdir, config="vivit/demo", **overrides):
    """Trains in this process. In a field's name, write `__` for the dot."""
    from vidjax.training.loop import train

    train(
        load_config(config, TINY | {name.replace("__", "."): value for name, value in overrides.items()}),
        data,
        workdir,
    )


def flags(**overrides):
    fields = TINY | {name.replace("__", "."): value for name, value in overrides.items()}
    return ["--config", "vivit/demo", *(f"--config.{name}={value}" for name, value in fields.items())]


def losses(workdir):
    """(step, loss) for each training row of the log."""
    rows = map(json.loads, (Path(workdir) / "metrics.jsonl").read_text().splitlines())
    return [(row["step"], row["loss"]) for row in rows if "loss" in row]


def final_weights(workdir):
    return Run(workdir).read_weights("last")


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_close(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def table(folder):
    with (folder / "predictions.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def save_random_model(config, folder, overrides=None):
    """A saved model of three classes whose every weight is random, made without compiling anything."""
    experiment, rng = Experiment.from_config(load_config(config, overrides)), np.random.default_rng(0)
    description = Description(experiment.inputs, experiment.backbone, experiment.task, ("a", "b", "c"))
    weights = {
        name: np.float32(rng.uniform(-0.2, 0.2, array.shape) + name.endswith(("scale", "variance")))
        for name, array in description.blueprint.shapes.items()
    }
    save_model(as_path(folder), description, weights)
    return vidjax.load(folder)
