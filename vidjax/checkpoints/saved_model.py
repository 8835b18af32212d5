"""A saved model: a folder with `model.json` and `model.safetensors`. `read_model` also accepts a run."""

import contextlib
import json
import logging
from collections.abc import Collection, Iterator

import numpy as np
import safetensors.numpy

from vidjax.checkpoints.run import Run
from vidjax.errors import UserError
from vidjax.model.blueprint import Weights
from vidjax.model.description import Description
from vidjax.storage import Path, as_path, write_whole
from vidjax.storage.hub import Repository
from vidjax.storage.records import read_record, write_record

logger = logging.getLogger(__name__)

FORMAT = "vidjax model"
VERSION = 2
RECORD_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"


def is_vidjax_model(path: Path) -> bool:
    return path.is_dir() and ((path / RECORD_FILE).exists() or Run(path).exists())


def check_free(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} already exists. Choose a new folder; nothing was overwritten.")


def save_model(folder: Path, description: Description, weights: Weights) -> None:
    check_free(folder)
    arrays = {name: np.asarray(array, order="C") for name, array in weights.items()}
    write_whole(folder / WEIGHTS_FILE, safetensors.numpy.save(arrays))
    # The record comes last, since it marks the folder as whole.
    write_record(folder / RECORD_FILE, FORMAT, VERSION, description.to_json())


def _locate(path: Path) -> Path:
    """The folder of a run or a saved model, which a Hub name is downloaded to."""
    if not path.exists() and (repository := Repository(str(path))).is_plausible:
        record = repository.fetch(RECORD_FILE)
        if record is None or repository.fetch(WEIGHTS_FILE) is None:
            raise repository.not_found("model")
        logger.info(f"{path} is not a folder here: using that model from the Hugging Face Hub.")
        path = as_path(record.parent)
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a run directory or a saved model.")
    if not is_vidjax_model(path):
        raise UserError(
            f"{path} is neither a run directory nor a saved model. "
            f"If it is another project's checkpoint, turn it into one with `vidjax convert`."
        )
    return path


def read_description(path: Path, trusted: Collection[str] = ()) -> Description:
    """What `read_model` would build, without reading the weights or choosing a checkpoint."""
    path = _locate(path)
    run = Run(path)
    stored = run.read()["model"] if run.exists() else read_record(path / RECORD_FILE, FORMAT, VERSION)
    with _loading(path):
        return Description.from_json(stored, trusted)


@contextlib.contextmanager
def _loading(path: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise UserError(f"Cannot load {path}: its description has no {json.dumps(error.args[0])}.") from error
    except (UserError, TypeError) as error:
        raise UserError(f"Cannot load {path}: {error}") from error


def read_model(
    path: Path, checkpoint: str | int = "last", trusted: Collection[str] = ()
) -> tuple[Description, Weights]:
    """Reads a saved model, from a path or a Hub name, or a run's `checkpoint` (see `Run.progress`)."""
    path = _locate(path)
    run = Run(path)
    if run.exists():
        run_record = run.read()
        progress = run.progress(checkpoint, run_record)
        stored = run_record["model"] | {"progress": progress.to_json(), "new_weights": ()}
        weights = run.read_weights(progress.step, averaged=progress.averaged)
    elif checkpoint != "last":
        raise UserError(
            f"{path} is a saved model, which has one set of weights and no {checkpoint!r} checkpoint."
        )
    else:
        stored = read_record(path / RECORD_FILE, FORMAT, VERSION)
        try:
            weights = safetensors.numpy.load((path / WEIGHTS_FILE).read_bytes())
        except safetensors.SafetensorError as error:
            raise UserError(f"{path / WEIGHTS_FILE} is damaged: {error}.") from error
    with _loading(path):
        description = Description.from_json(stored, trusted)
        description.blueprint.check(weights, whole=True)
    if description.progress and not description.progress.finished:
        logger.warning(
            f"{path} is from an unfinished run: these are the weights of step {description.progress.step} "
            f"of {description.progress.num_steps}."
        )
    return description, weights
