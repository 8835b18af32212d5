"""A config's sweep: several runs, side by side in one folder."""

import dataclasses
import logging
import re
from collections.abc import Mapping
from typing import Any

import jax
from ml_collections import ConfigDict

from vidjax.checkpoints.run import Run
from vidjax.config import load_config, override, read_config_file, split_name, with_variants
from vidjax.data.sources.location import Data
from vidjax.errors import UserError, suggest
from vidjax.parallel.hosts import is_lead_host
from vidjax.report.spread import spreads
from vidjax.storage import as_path
from vidjax.training.experiment import Experiment
from vidjax.training.job import open_training_data
from vidjax.training.loop import train

logger = logging.getLogger(__name__)

_NUMERIC_DATA_OPTIONS = ("fold", "folds", "label_offset")
_NUM_SEEDS = 3
_NUM_OFFICIAL_FOLDS = 3  # Of UCF101 and HMDB51.


def train_sweep(name: str, sweep: str, overrides: Mapping[str, object], data: Data, workdir: str) -> None:
    """Trains or continues each run in turn. One that fails does not keep the others from running."""
    folder = as_path(workdir)
    runs = sweep_runs(name, sweep, overrides, data)
    if Run(folder).exists():
        raise UserError(f"{folder} is a run. A sweep needs a folder of its own: choose a new --workdir.")
    failures: dict[str, str] = {}
    for number, (run, (config, run_data)) in enumerate(runs.items(), 1):
        logger.info(f"Run {number} of {len(runs)}: {run}")
        try:
            train(config, run_data, folder / run)
        except UserError as error:
            if jax.process_count() > 1 or str(error) in failures.values():  # It is not this run's own fault.
                raise
            failures[run] = str(error)
            logger.warning(f"{run} failed: {error}")
        jax.clear_caches()
    if is_lead_host():
        for spread in spreads({run: Run(folder / run) for run in runs if run not in failures}):
            logger.info(str(spread))
    if failures:
        raise UserError(f"{len(failures)} of {len(runs)} runs failed, as said above: {', '.join(failures)}.")
    logger.info(f"Finished the sweep. Next: vidjax report {folder}")


def sweep_runs(
    name: str, sweep: str, overrides: Mapping[str, object], data: Data
) -> dict[str, tuple[ConfigDict, Data]]:
    """By the name of each run's folder. What a run changes wins over the command line's flags."""
    file = split_name(name)[0]
    names = read_config_file(file)
    sweeps = names.get("SWEEPS", {})
    if sweep in sweeps:
        texts = sweeps[sweep]
    elif sweep in _BUILT_IN_SWEEPS:
        texts = _BUILT_IN_SWEEPS[sweep](Experiment.from_config(load_config(name, overrides)), data)
    else:
        raise UserError(f"{file} has no sweep {sweep!r}. {suggest(sweep, [*sweeps, *_BUILT_IN_SWEEPS])}")
    runs = {}
    for text in texts:
        config = load_config(name, overrides)
        run_data = data
        for word in text.split():
            field, is_setting, value = word.partition("=")
            option = field.removeprefix("data.")
            if not is_setting:
                with_variants(config, file, names, word)
            elif field.startswith("data.") and option in vars(data):
                change: dict[str, Any] = {option: int(value) if option in _NUMERIC_DATA_OPTIONS else value}
                run_data = dataclasses.replace(run_data, **change)
            else:
                override(config, {field: value})
        Experiment.from_config(config)  # A mistake in the last run shows before the first starts.
        folder = re.sub(r"[^\w.=+-]+", "+", text).strip("+.") or "base"
        if folder in runs:
            raise UserError(f"{file}: the sweep {sweep!r} has two runs named {folder!r}.")
        runs[folder] = (config, run_data)
    return runs


def _each_fold(experiment: Experiment, data: Data) -> list[str]:
    dataset = open_training_data(experiment, dataclasses.replace(data, fold=None))
    num_folds = _NUM_OFFICIAL_FOLDS if dataset.has_own_folds else data.folds
    return [f"data.fold={fold}" for fold in range(1, num_folds + 1)]


def _some_seeds(experiment: Experiment, data: Data) -> list[str]:
    return [f"seed={experiment.seed + offset}" for offset in range(_NUM_SEEDS)]


# Every config has these, unless it defines its own by the same name.
_BUILT_IN_SWEEPS = {"folds": _each_fold, "seeds": _some_seeds}
