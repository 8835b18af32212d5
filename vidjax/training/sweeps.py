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
from vidjax.data.location import Data
from vidjax.errors import UserError, suggest
from vidjax.storage import (
    as_path,
)
from vidjax.training.experiment import Experiment
from vidjax.training.loop import train

logger = logging.getLogger(__name__)

_NUMERIC_DATA_OPTIONS = ("fold", "folds", "label_offset")


def train_sweep(name: str, sweep: str, overrides: Mapping[str, object], data: Data, workdir: str) -> None:
    """Trains or continues each run in turn. One that fails does not keep the others from running."""
    folder, runs = as_path(workdir), sweep_runs(name, sweep, overrides, data)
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
    if failures:
        raise UserError(f"{len(failures)} of {len(runs)} runs failed, as said above: {', '.join(failures)}.")
    logger.info(f"Finished the sweep. Next: vidjax report {folder}")


def sweep_runs(
    name: str, sweep: str, overrides: Mapping[str, object], data: Data
) -> dict[str, tuple[ConfigDict, Data]]:
    """By the name of each run's folder. What a run changes wins over the command line's flags."""
    file = split_name(name)[0]
    names = read_config_file(file)
    if sweep not in (sweeps := names.get("SWEEPS", {})):
        raise UserError(
            f"{file} has no sweep {sweep!r}. {suggest(sweep, sweeps) if sweeps else 'It defines no SWEEPS.'}"
        )
    runs = {}
    for text in sweeps[sweep]:
        config, run_data = load_config(name, overrides), data
        for word in text.split():
            field, is_setting, value = word.partition("=")
            if not is_setting:
                with_variants(config, file, names, word)
            elif (option := field.removeprefix("data.")) != field and option in vars(data):
                change: dict[str, Any] = {option: int(value) if option in _NUMERIC_DATA_OPTIONS else value}
                run_data = dataclasses.replace(run_data, **change)
            else:
                override(config, {field: value})
        Experiment.from_config(config)  # A mistake in the last run shows before the first starts.
        if (folder := re.sub(r"[^\w.=+-]+", "+", text).strip("+.") or "base") in runs:
            raise UserError(f"{file}: the sweep {sweep!r} has two runs named {folder!r}.")
        runs[folder] = (config, run_data)
    return runs
