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

from vidjax.checkpoints.run import Run, built_fields
from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example
from vidjax.data.recordings import is_known
from vidjax.data.splits import version_1
from vidjax.errors import UserError
from vidjax.model.calls import Call, none_means_default
from vidjax.storage import absolute, as_path
from vidjax.training.experiment import Experiment
from vidjax.training.roster import ChangedDataError, Roster, match_roster

logger = logging.getLogger(__name__)

# These change how the run is watched or laid out on the hardware, or how long it is.
_SAFE_TO_CHANGE = {
    "log_every",
    "checkpoint_every",
    "eval_every",
    "wandb",
    "mlflow",
    "fsdp",
    "accumulation_steps",
    "remat",
    "scan_layers",
    "num_workers",
    "max_broken_files",
    "allow_duplicates",
    "trust",
    "num_steps",
    "num_epochs",
    "min_steps",
    "early_stopping_patience",
}
# Factories that stored runs know by an earlier name.
_MOVED = dict.fromkeys(
    ("vidjax.checkpoints.own_models.start_from", "vidjax.converting.own_models.start_from"),
    "vidjax.converting.pipeline.start_from",
)
_PACKAGES = ("vidjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "av")


def describe_data(dataset: Dataset, roster: Roster) -> dict[str, Any]:
    """`num_unreadable` counts listed files that cannot be opened. Deeper damage shows only in training."""
    listed = dataset.training_examples
    return {
        "location": str(absolute(as_path(dataset.location))),
        "num_examples": len(roster.train),
        "num_listed": len(listed) + len(dataset.missing),
        "num_missing": len(dataset.missing),
        "num_unreadable": sum(not is_known(identity) for identity in dataset.identities(listed)),
    }


def _installed_version(package: str) -> str | None:
    """None for vidjax itself, when it runs from a checkout that was never installed."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def describe_software() -> dict[str, Any]:
    versions = {name: _installed_version(name) for name in _PACKAGES}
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


def resume_roster(run: Run, record: dict[str, Any], experiment: Experiment, dataset: Dataset) -> Roster:
    """The run's own roster. Refuses a change that would make the rest of it another experiment."""
    changes = _changed_fields(record, experiment)
    unsafe = [text for name, text in changes.items() if name not in _SAFE_TO_CHANGE]
    try:
        if tuple(record["model"]["class_names"]) != dataset.class_names:
            raise ChangedDataError(f"{dataset.location} has other classes")
        if record["version"] == 1:
            roster = _version_1_roster(record["data"], experiment, dataset)
        else:
            roster = match_roster(record["roster"], dataset, run.broken_files())
    except ChangedDataError as error:
        unsafe.append(f"data: {error}")
    if unsafe:
        raise UserError(
            f"{run.path} holds a different experiment:\n  " + "\n  ".join(unsafe) + "\n"
            f"Choose a new --workdir; nothing was changed. To start from this run's weights there, "
            f"add --config.init.source={run.path}."
        )
    _check_length(run, record["num_steps"], experiment.total_steps(len(roster.train)))
    if changes:
        logger.info("Resuming with changed fields:\n  " + "\n  ".join(changes.values()))
    return roster


def _changed_fields(record: dict[str, Any], experiment: Experiment) -> dict[str, str]:
    """A line for each field in which this command differs from the one that began the run."""
    old = _requested_fields(record, experiment)
    new = json.loads(json.dumps(experiment.fields(), default=repr))
    not_default = experiment.fields(changed_only=True)
    changes = {}
    for name, value in new.items():
        if name in old and old[name] != value:
            changes[name] = f"{name}: {old[name]!r} -> {value!r}"
    # A part that is switched off is one field set to None; switched on, it is a factory and its fields.
    for name in sorted(old.keys() - new.keys()):
        if name.endswith(".factory"):
            changes[name] = f"{name}: {old[name]!r} -> None"
    # A field or a part that is newer than the run had its default there. Factories come before their fields.
    for name in not_default:
        part = name.removesuffix(".factory").rpartition(".")[0]
        if name not in old and f"{part}.factory" not in changes:
            before = "None" if name.removesuffix(".factory") in old else "its default"
            changes[name] = f"{name}: {before} -> {new[name]!r}"

    # A checkpoint may have given the backbone other values than the command asked for.
    built = built_fields(record["config"], record["model"])
    for name in _chosen_fields(experiment.backbone, "backbone."):
        if built.get(name) == new[name]:
            changes.pop(name, None)
        elif built.get(name) is not None and record.get("obeys_config"):
            changes[name] = f"{name}: {built[name]!r} -> {new[name]!r}"
    return changes


def _requested_fields(record: dict[str, Any], experiment: Experiment) -> dict[str, Any]:
    """The fields of the command that began the run, as this version would write them."""
    fields = {}
    for name, value in record.get("requested_config", record["config"]).items():
        part, _, argument = name.rpartition(".")
        if value is None and part == "backbone" and none_means_default(experiment.backbone.factory, argument):
            continue
        fields[name] = _MOVED.get(value, value) if argument == "factory" else value
    return fields


def _chosen_fields(call: Call, prefix: str) -> list[str]:
    names = [f"{prefix}factory"] if call.is_chosen("factory") else []
    for name, value in call.arguments.items():
        if isinstance(value, Call):
            names += _chosen_fields(value, f"{prefix}{name}.")
        elif call.is_chosen(name):
            names.append(prefix + name)
    return names


def _version_1_roster(before: dict[str, Any], experiment: Experiment, dataset: Dataset) -> Roster:
    """Such a run kept no roster. It is made again by that version's rules, which went by names and sizes."""
    pool = dataset.training_examples
    held_out: Sequence[Example] = ()
    if experiment.is_scored_on(dataset) and not dataset.has_validation:
        pool, held_out = version_1.hold_out(pool)
    train = version_1.labelled_subset(pool, experiment.label_fraction)
    now = version_1.describe_training_set(dataset.class_names, train)
    has_moved = before["location"] != str(absolute(as_path(dataset.location)))
    # In the same place, a file whose size has changed is taken to have been repaired.
    if before["names"] != now["names"] or (has_moved and before["sizes"] != now["sizes"]):
        raise ChangedDataError(
            f"{before['num_examples']} training examples in {before['location']} -> {len(train)} in "
            f"{dataset.location}, with other files or labels"
        )
    used = set(train)
    return Roster(train, [example for example in pool if example not in used], held_out)


def _check_length(run: Run, planned: int, num_steps: int) -> None:
    done = max(run.steps(), default=0)
    if num_steps < done:
        raise UserError(f"{run.path} is already at step {done}, past the {num_steps} steps now asked for.")
    if num_steps != planned:
        logger.warning(
            f"The run changes from {planned} to {num_steps} steps. The schedule is laid out "
            f"again over the new length, so the learning rate jumps at step {done}, and the result will "
            f"differ from that of a run that had {num_steps} steps from the start."
        )
