"""A trained model, ready for files."""

import functools
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import numpy as np
from etils import epath

from vidjax.blueprint import Weights
from vidjax.checkpoints.description import Description
from vidjax.checkpoints.saved_model import read_model, save_model
from vidjax.data.examples import Example
from vidjax.data.location import Data, DataLike
from vidjax.data.sources import find_files, open_dataset
from vidjax.data.workers import Workers
from vidjax.errors import MediaError, UserError
from vidjax.hardware import Precision, compute_dtype
from vidjax.tasks import Prediction, Task
from vidjax.training import sharding
from vidjax.training.evaluation import Evaluation, evaluate
from vidjax.training.scoring import Scorer

PathLike = str | os.PathLike[str]
Files = PathLike | Iterable[PathLike]


def load(
    model: PathLike,
    *,
    checkpoint: str | int = "last",
    batch_size: int | None = None,
    precision: Precision = "auto",
    trusted_modules: Collection[str] = (),
) -> "Model":
    """Opens a run directory or a saved model.

    Args:
        checkpoint: for a run: "last", "best" or a step.
        batch_size: views in one batch. It changes speed and memory, not results.
        trusted_modules: modules outside this project from which the model may import its classes.
    """
    if batch_size is not None and batch_size < 1:
        raise UserError(f"The batch size must be positive, not {batch_size}.")
    path = epath.Path(model).expanduser()
    return Model(str(path), *read_model(path, checkpoint, trusted_modules), batch_size, precision)


class Model:
    """`files` is one path or many, and a folder stands for the media files below it, in name order."""

    def __init__(
        self,
        name: str,
        description: Description,
        weights: Weights,
        batch_size: int | None,
        precision: Precision,
    ):
        self.name = name
        self.description = description
        mesh = sharding.make_mesh(None, sharding.num_bytes(weights))
        blueprint = description.blueprint
        self._weights = blueprint.complete(
            weights, shardings=sharding.state_shardings(blueprint.shapes, mesh)
        )
        make_scorer = functools.partial(
            Scorer, description, mesh, compute_dtype(precision), batch_size=batch_size, workers=Workers()
        )
        self._outputs, self._features = make_scorer(), make_scorer(features=True)

    @property
    def class_names(self) -> list[str]:
        return list(self.description.class_names)

    @property
    def module(self) -> Any:
        """The NNX module, in evaluation mode. It takes a normalised batch."""
        return self.description.blueprint.assemble(self._weights)

    def predict(self, files: Files) -> list[Prediction]:
        """One prediction for each file. Raises `MediaError` at a broken one."""
        return [_unless_broken(result) for result in self.predict_each(files)]

    def predict_each(self, files: Files) -> Iterator[Prediction | MediaError]:
        """Yields predictions as they are ready, and the error in the place of a broken file's."""
        task = self._task()
        for path, outputs in self._score(self._outputs, files):
            yield (
                outputs if isinstance(outputs, MediaError) else task.predict(path, task.merge_views(outputs))
            )

    def embed(self, files: Files) -> np.ndarray:
        """Pooled features [files, width], averaged over the views. Raises `MediaError` at a broken file."""
        return np.stack([_unless_broken(features) for _, features in self.embed_each(files)])

    def embed_each(self, files: Files) -> Iterator[tuple[str, np.ndarray | MediaError]]:
        for path, features in self._score(self._features, files):
            yield path, features if isinstance(features, MediaError) else features.mean(axis=0)

    def evaluate(
        self, data: DataLike, split: str = "val", progress: Callable[[int], None] = lambda total: None
    ) -> Evaluation:
        """Scores each example of a split once. `progress` is called after each, with their number."""
        task = self._task()
        dataset = open_dataset(Data.of(data), self.description.inputs.kind)
        examples = dataset.for_evaluation(split, self.description.trained_on)
        references = (
            dataset.for_evaluation("train", self.description.trained_on) if task.num_references else ()
        )
        return evaluate(
            self._outputs,
            self._weights,
            task,
            examples,
            references=references,
            each_example=lambda: progress(len(examples)),
        )

    def save(self, folder: PathLike) -> None:
        """Writes a saved model: the weights and their description, without the optimiser's state."""
        save_model(epath.Path(folder), self.description, self._weights)

    def _task(self) -> Task:
        if self.description.task is None:
            raise UserError(
                f"{self.name} has no head, so it cannot name a class. Train one with "
                f"`vidjax train --config.init.source={self.name} ...`, or get features with `vidjax embed`."
            )
        return self.description.task

    def _score(self, scorer: Scorer, files: Files) -> Iterator[tuple[str, np.ndarray | MediaError]]:
        paths: list[str] = []
        for file in [files] if isinstance(files, str | os.PathLike) else files:
            is_folder = epath.Path(file).is_dir()
            paths += (
                find_files(epath.Path(file), self.description.inputs.kind) if is_folder else [os.fspath(file)]
            )
        for index, outputs in scorer(self._weights, [Example(path) for path in paths]):
            if not isinstance(outputs, MediaError) and not np.isfinite(outputs).all():
                raise UserError(f"{self.name} gives outputs that are not finite for {paths[index]}.")
            yield paths[index], outputs


def _unless_broken(result: Any) -> Any:
    if isinstance(result, MediaError):
        raise result
    return result
