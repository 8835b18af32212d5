"""What a run records about itself, and whether a new command may continue it."""

import importlib.metadata
import json
import logging
import platform
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vidjax.checkpoints.run import Run
from vidjax.data.examples import Dataset, Example, signatures
from vidjax.data.names import digest
from vidjax.errors import UserError
from vidjax.storage import (
    absolute,
    as_path,
)
from vidjax.training.experiment import Experiment

logger = logging.getLogger(__name__)

# These change how the run is watched or laid out on the hardware, or how long it is.
_SAFE_TO_CHANGE = {
    *("log_every", "checkpoint_every", "eval_every"),
    *("fsdp", "accumulation_steps", "remat", "scan_layers", "num_workers", "max_broken_files"),
    *("num_steps", "num_epochs", "min_steps"),
}
_PACKAGES = ("vidjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "av")
_NUM_SAMPLED_FILES = 64


def describe_data(dataset: Dataset, train: Sequence[Example]) -> dict[str, Any]:
    """Enough to tell whether other data is the same training set, perhaps moved."""
    sample = train[:: max(1, len(train) // _NUM_SAMPLED_FILES)]
    return {
        "location": str(absolute(as_path(dataset.location))),
        "num_examples": len(train),
        "names": digest(
            json.dumps([dataset.class_names, *((example.name, example.labels) for example in train)])
        ),
        "sizes": digest("".join(signatures(sample))),
    }


def describe_software() -> dict[str, Any]:
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    checkout = Path(__file__).parents[2]
    commit = None
    if (checkout / ".git").exists() and shutil.which("git"):
        command = [
            "git",
            "-C",
            str(checkout),
            "describe",
            "--always",
            "--dirty",
            "--abbrev=40",
            "--exclude=*",
        ]
        commit = subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or None
    return {"versions": {"python": platform.python_version(), **versions}, "commit": commit}


def check_same_experiment(run: Run, experiment: Experiment, data: dict[str, Any], num_steps: int) -> None:
    """Refuses a change that would make the rest of the run another experiment, and names the others."""
    record = run.read()
    old, new = record["config"], json.loads(json.dumps(experiment.fields(), default=repr))
    changes = {
        name: f"{name}: {old[name]!r} -> {new[name]!r}"
        for name in old
        if name in new and old[name] != new[name]
    }
    # A part that is switched off is one field set to None; switched on, it is a factory and its fields.
    for name in sorted(old.keys() ^ new.keys()):
        if name.endswith(".factory"):
            changes[name] = f"{name}: {old.get(name)!r} -> {new.get(name)!r}"
    # A field that is newer than the run had its default there.
    for name in sorted(experiment.fields(changed_only=True).keys() - old.keys()):
        factory = f"{name.rpartition('.')[0]}.factory".lstrip(".")
        if factory not in changes:
            changes[name] = f"{name}: its default -> {new[name]!r}"
    unsafe = [text for name, text in changes.items() if name not in _SAFE_TO_CHANGE]
    before = record["data"]
    # In the same place, a file whose size has changed is taken to have been repaired.
    if before["names"] != data["names"] or (
        before["location"] != data["location"] and before["sizes"] != data["sizes"]
    ):
        unsafe.append(
            f"data: {before['num_examples']} training examples in {before['location']} -> "
            f"{data['num_examples']} in {data['location']}, with other files or labels"
        )
    if unsafe:
        raise UserError(
            f"{run.path} holds a different experiment:\n  " + "\n  ".join(unsafe) + "\n"
            f"Choose a new --workdir; nothing was changed. To start from this run's weights there, "
            f"add --config.init.source={run.path}."
        )
    done = max(run.steps(), default=0)
    if num_steps < done:
        raise UserError(f"{run.path} is already at step {done}, past the {num_steps} steps now asked for.")
    if changes:
        logger.info("Resuming with changed fields:\n  " + "\n  ".join(changes.values()))
    if num_steps != record["num_steps"]:
        logger.warning(
            f"The run changes from {record['num_steps']} to {num_steps} steps. The schedule is laid out "
            f"again over the new length, so the learning rate jumps at step {done}, and the result will "
            f"differ from that of a run that had {num_steps} steps from the start."
        )
