"""A trained model, ready for files."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, Literal

import jax
import numpy as np
from PIL import Image

from vidjax.blueprint import Weights
from vidjax.checkpoints.description import Description
from vidjax.checkpoints.saved_model import check_free, read_model, save_model
from vidjax.checkpoints.stablehlo import export_stablehlo
from vidjax.data import VideoClips, sampling
from vidjax.data.arrays import InMemory
from vidjax.data.examples import Example
from vidjax.data.location import DataLike
from vidjax.data.sources import find_files, open_dataset
from vidjax.data.workers import Workers
from vidjax.errors import MediaError, UserError, check_choice
from vidjax.focus import FocusPainter
from vidjax.hardware import Precision, compute_dtype
from vidjax.storage import (
    BucketPath,
    PathLike,
    as_path,
    path_text,
)
from vidjax.tasks import Prediction, Task
from vidjax.training import sharding
from vidjax.training.evaluation import Evaluation, evaluate
from vidjax.training.scoring import Scorer

Files = PathLike | Iterable[PathLike | np.ndarray]
ExportFormat = Literal["stablehlo", "transformers"]


def load(
    model: PathLike,
    *,
    checkpoint: str | int = "last",
    batch_size: int | None = None,
    precision: Precision = "auto",
    trusted_modules: Collection[str] = (),
) -> "Model":
    """Opens a run directory, or a saved model by its folder or its name on the Hugging Face Hub.

    Args:
        checkpoint: for a run: "last", "best" or a step.
        batch_size: views in one batch. It changes speed and memory, not results.
        trusted_modules: modules outside this project from which the model may import its classes.
    """
    if batch_size is not None and batch_size < 1:
        raise UserError(f"The batch size must be positive, not {batch_size}.")
    path = as_path(model)
    return Model(str(path), *read_model(path, checkpoint, trusted_modules), batch_size, precision)


class Model:
    """`files` is one path, or a list of paths and arrays. A folder stands for the media files below it."""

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

    def predict(
        self, files: Files, *, window: float | None = None, step: float | None = None
    ) -> list[Prediction]:
        """One prediction for each file. Raises `MediaError` at a broken one.

        With `window`, one for each stretch of that many seconds. They start `step` apart, or end to end, and
        the last ends with the video.
        """
        return [_unless_broken(result) for result in self.predict_each(files, window=window, step=step)]

    def predict_each(
        self, files: Files, *, window: float | None = None, step: float | None = None
    ) -> Iterator[Prediction | MediaError]:
        """Yields predictions as they are ready, and the error in the place of a broken file's."""
        task, examples = self._task(), self._examples(files)
        for group in [examples] if window is None and step is None else self._windows(examples, window, step):
            if isinstance(group, MediaError):
                yield group
                continue
            for example, outputs in self._score(self._outputs, group):
                if isinstance(outputs, MediaError):
                    yield outputs
                else:
                    result = task.predict(example.path, task.merge_views(outputs))
                    yield dataclasses.replace(result, start=example.start, end=example.end)

    def draw_focus(self, file: PathLike | Prediction) -> Image.Image:
        """Where the model looked, in the view of a file or window that backs its answer most."""
        task = self._task()
        example = (
            Example(file.path, (), file.start, file.end)
            if isinstance(file, Prediction)
            else Example(path_text(file))
        )
        ((_, outputs),) = self._score(self._outputs, [example])
        merged = task.merge_views(outputs := _unless_broken(outputs))
        result, column = task.predict(example.path, merged), int(merged.argmax())
        leads = outputs.reshape(len(outputs), -1)[:, column] - outputs.reshape(len(outputs), -1).mean(-1)
        view = self.description.inputs.views(example)[leads.argmax()]
        return self._painter(
            self._weights, view, column, f"{result.prediction} ({result.score:.0%})  {example.file_name}"
        )

    def embed(self, files: Files) -> np.ndarray:
        """Pooled features [files, width], averaged over the views. Raises `MediaError` at a broken file."""
        return np.stack([_unless_broken(features) for _, features in self.embed_each(files)])

    def embed_each(self, files: Files) -> Iterator[tuple[str, np.ndarray | MediaError]]:
        for example, features in self._score(self._features, self._examples(files)):
            yield example.path, features if isinstance(features, MediaError) else features.mean(axis=0)

    def evaluate(
        self, data: DataLike, split: str = "val", progress: Callable[[int], None] = lambda total: None
    ) -> Evaluation:
        """Scores each example of a split once. `progress` is called after each, with their number."""
        task = self._task()
        dataset = open_dataset(data, self.description.inputs.kind)
        history = self.description.history
        references: Sequence[Example] = ()
        if task.num_references and self.description.task_call and dataset.class_names:
            # It names classes by comparing, so any labelled data will do.
            task = self.description.task_call.build(class_names=dataset.class_names)
            references, examples = dataset.references_and(split, history)
        else:
            examples = dataset.for_evaluation(split, history)
        result = evaluate(
            self._outputs,
            self._weights,
            task,
            examples,
            references=references,
            each_example=lambda: progress(len(examples)),
        )
        result.metrics.update(dataset.count_seen(result.examples, history))
        return result

    def save(self, folder: PathLike) -> None:
        """Writes a saved model: the weights and their description, without the optimiser's state."""
        save_model(as_path(folder), self.description, self._weights)

    def export(self, output: PathLike, format: ExportFormat = "stablehlo") -> None:
        """Writes what `vidjax export` writes."""
        check_choice("format", format, ExportFormat)
        path, weights = as_path(output), jax.device_get(self._weights)
        if format == "stablehlo":
            export_stablehlo(path, self.description, weights)
        elif hasattr(backbone := self.module.backbone, "write_transformers"):
            check_free(path)
            backbone.write_transformers(path, self.description, weights)
        else:
            raise UserError(
                f"Only ViViT's Model 1 exports to transformers, not a {type(backbone).__name__}. Use "
                "--format stablehlo."
            )

    def _task(self) -> Task:
        if self.description.task is None:
            raise UserError(
                f"{self.name} has no head, so it cannot name a class. Train one with "
                f"`vidjax train --config.init.source={self.name} ...`, or get features with `vidjax embed`."
            )
        return self.description.task

    @functools.cached_property
    def _painter(self) -> FocusPainter:
        return FocusPainter(self.description)

    def _examples(self, files: Files) -> list[Example]:
        examples: list[Example] = []
        for file in [files] if isinstance(files, str | os.PathLike | BucketPath) else files:
            if not isinstance(file, str | os.PathLike | BucketPath):
                examples.append(Example(f"array {len(examples)}", storage=InMemory(np.asarray(file))))
            elif as_path(file).is_dir():
                examples += map(Example, find_files(as_path(file), self.description.inputs.kind))
            else:
                examples.append(Example(path_text(file)))
        return examples

    def _windows(
        self, examples: list[Example], window: float | None, step: float | None
    ) -> Iterator[list[Example] | MediaError]:
        inputs, step = self.description.inputs, window if step is None else step
        if not isinstance(inputs, VideoClips):
            raise UserError(f"Only a video model labels by windows, and {self.name} takes {inputs.kind}.")
        if not (window and step and all(1 / inputs.fps <= seconds < math.inf for seconds in (window, step))):
            raise UserError(
                f"A window and its step must each last at least one frame, {1 / inputs.fps:g} seconds."
            )
        for example in examples:
            try:
                spans = sampling.windows(inputs.duration(example), window, step)
            except MediaError as error:
                yield error
            else:
                yield [dataclasses.replace(example, start=start, end=end) for start, end in spans]

    def _score(
        self, scorer: Scorer, examples: list[Example]
    ) -> Iterator[tuple[Example, np.ndarray | MediaError]]:
        for index, outputs in scorer(self._weights, examples):
            if not isinstance(outputs, MediaError) and not np.isfinite(outputs).all():
                raise UserError(f"{self.name} gives outputs that are not finite for {examples[index].path}.")
            yield examples[index], outputs


def _unless_broken(result: Any) -> Any:
    if isinstance(result, MediaError):
        raise result
    return result
