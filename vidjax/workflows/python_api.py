"""Training from a script or a notebook."""

import logging
from collections.abc import Mapping, Sequence

from ml_collections import ConfigDict

from vidjax.config import load_config, override
from vidjax.console import show_messages
from vidjax.data.sources.location import DataLike
from vidjax.errors import UserError
from vidjax.inference.model import Model, load
from vidjax.storage import PathLike
from vidjax.training import loop
from vidjax.training.experiment import Experiment
from vidjax.training.trackers.listeners import Callback


def train(
    config: str | ConfigDict,
    data: DataLike,
    workdir: PathLike,
    overrides: Mapping[str, object] | None = None,
    *,
    callbacks: Sequence[Callback] = (),
) -> Model:
    """Does what `vidjax train` does, and returns the trained model.

    Args:
        config: what --config takes, or a config from `vidjax.config.load_config`, which is left unchanged.
        data: what --data takes, a `vidjax.data.Data` with its options, or `vidjax.data.from_arrays(...)`.
        overrides: fields by their dotted names, such as {"inputs.stride": 4}.
        callbacks: each is called with `(step, metrics)` for every training and validation row of the log,
            on the first host. One that raises gets a warning, and training goes on.
    """
    for callback in callbacks:
        if not callable(callback):
            raise UserError(f"callbacks takes functions of (step, metrics), but {callback!r} is not one.")
    config = load_config(config) if isinstance(config, str) else config.copy_and_resolve_references()
    override(config, overrides or {})
    if not logging.getLogger("vidjax").handlers and logging.getLogger("vidjax").level == logging.NOTSET:
        show_messages()
    loop.train(config, data, workdir, callbacks=callbacks)
    return load(workdir, trusted_modules=Experiment.from_config(config).modules())
