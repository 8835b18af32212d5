"""A trained model, ready for files."""

import dataclasses
import functools
import logging
import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, Literal

import jax
import numpy as np
from PIL import Image

from vidjax.checkpoints.saved_model import check_free, read_model, save_model
from vidjax.data import VideoClips, sampling
from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example
from vidjax.data.kinds import SUFFIXES, suffix_of
from vidjax.data.names import UNSPLIT, natural_order, split_name
from vidjax.data.sources import find_files, open_dataset
from vidjax.data.sources.arrays import InMemory
from vidjax.data.sources.location import DataLike
from vidjax.data.sources.walking import join, walk
from vidjax.data.workers import Workers
from vidjax.errors import MediaError, UserError, check_choice
from vidjax.evaluation.results import Evaluation, evaluate
from vidjax.evaluation.scoring import Scorer
from vidjax.hardware import Precision, compute_dtype
from vidjax.inference.focus import FocusPainter
from vidjax.inference.stablehlo import export_stablehlo
from vidjax.inference.video_frames import Frame, stills_and_frames
from vidjax.model.blueprint import Weights
from vidjax.model.calls import parameters
from vidjax.model.description import Description
from vidjax.model.progress import UNRECORDED_SPLIT
from vidjax.parallel import sharding
from vidjax.storage import (
    BucketPath,
    Path,
    PathLike,
    as_path,
    path_text,
)
from vidjax.tasks import MaskPrediction, Prediction, Task

logger = logging.getLogger(__name__)

_VIEW_FIELDS = ("num_clips", "num_crops")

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
        self._make_scorer = functools.partial(
            Scorer, mesh=mesh, dtype=compute_dtype(precision), batch_size=batch_size, workers=Workers()
        )
        self._outputs = self._make_scorer(description)
        self._features = self._make_scorer(description, features=True)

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
        the last ends with the video. A segmentation model gives one for each frame of a video.
        """
        results = map(_unless_broken, self.predict_each(files, window=window, step=step))
        return [
            dataclasses.replace(result, image=None) if isinstance(result, MaskPrediction) else result
            for result in results
        ]

    def predict_each(
        self, files: Files, *, window: float | None = None, step: float | None = None
    ) -> Iterator[Prediction | MediaError]:
        """Yields predictions as they are ready, and the error in the place of a broken file's."""
        task = self._task()
        examples = self._examples(files)
        groups: Iterable[list[Any] | MediaError] = [examples]
        if window is not None or step is not None:
            groups = self._windows(examples, window, step)
        elif self._segments_images:
            groups = stills_and_frames(examples)
        for group in groups:
            if isinstance(group, MediaError):
                yield group
            elif group and isinstance(group[0], Frame):
                yield from self._predict_frames(task, group)
            else:
                yield from self._predict_examples(task, group)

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
        self,
        data: DataLike,
        split: str = "val",
        progress: Callable[[int], None] = lambda total: None,
        *,
        num_clips: int | None = None,
        num_crops: int | None = None,
    ) -> Evaluation:
        """Scores each example of a split once.

        Args:
            progress: is called after each example, with their number.
            num_clips: views along time, in place of the model's own number.
            num_crops: views along the long side, likewise.
        """
        task = self._task()
        description = self._with_views(num_clips=num_clips, num_crops=num_crops)
        scorer = self._outputs if description is self.description else self._make_scorer(description)
        dataset = open_dataset(data, description.inputs.kind)
        history = description.history
        references: Sequence[Example] = ()
        if task.num_references and description.task_call and dataset.class_names:
            # It names classes by comparing, so any labelled data will do.
            task = description.task_call.build(class_names=dataset.class_names)
            references, examples = dataset.references_and(split, history)
        else:
            examples = dataset.for_evaluation(split, history)
        result = evaluate(
            scorer,
            self._weights,
            task,
            examples,
            references=references,
            each_example=lambda: progress(len(examples)),
        )
        result.metrics.update(dataset.count_seen(result.examples, history))
        result.metrics.update(self._provenance(dataset, split))
        result.metrics.update(_views_of(description))
        # Losing most of a split is never normal.
        is_normal = dataset.loses_files and len(result.skipped) <= len(result.examples)
        return dataclasses.replace(result, skipping_is_normal=is_normal)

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

    def _with_views(self, **counts: int | None) -> Description:
        changes = {name: count for name, count in counts.items() if count is not None}
        if not changes:
            return self.description
        call = self.description.inputs_call
        for name in changes:
            if name not in parameters(call.factory):
                raise UserError(f"{self.name} takes {call.factory.__name__}, which have no {name} to change.")
        return dataclasses.replace(self.description, inputs_call=call.with_arguments(**changes))

    def _provenance(self, dataset: Dataset, split: str) -> dict[str, Any]:
        """The split that was really scored, and the checkpoint that was scored on it."""
        validation_split = dataset.validation_split or "val"
        split = validation_split if split_name(split) == "val" else split_name(split)
        progress = self.description.progress
        if progress is None:
            return {"split": split, "step": None, "num_steps": None}
        if progress.checkpoint_picked_on == UNRECORDED_SPLIT:
            progress = dataclasses.replace(progress, checkpoint_picked_on=validation_split)
        picked_on = progress.checkpoint_picked_on
        is_biased = picked_on is not None and split in (picked_on, UNSPLIT)
        if is_biased:
            logger.warning(
                f"This checkpoint was picked for its score on the {picked_on} split, so a score on those "
                "examples is too high to publish. Score the last checkpoint, or another split."
            )
        return {"split": split, **dataclasses.asdict(progress), "picked_on_scored_split": is_biased}

    def _predict_examples(self, task: Task, examples: list[Example]) -> Iterator[Prediction | MediaError]:
        for example, outputs in self._score(self._outputs, examples):
            if isinstance(outputs, MediaError):
                yield outputs
            else:
                result = task.predict_example(example, task.merge_views(outputs))
                yield dataclasses.replace(result, start=example.start, end=example.end)

    def _predict_frames(self, task: Task, frames: list[Frame]) -> Iterator[Prediction | MediaError]:
        results = self._predict_examples(task, [frame.example for frame in frames])
        for frame, result in zip(frames, results, strict=True):
            if isinstance(result, MaskPrediction):
                result = dataclasses.replace(result, frame=frame.number, image=frame.image)
            if isinstance(result, Prediction):
                result = dataclasses.replace(result, start=frame.start, end=frame.end)
            yield result

    @property
    def _segments_images(self) -> bool:
        return self.description.inputs.kind == "masked_image"

    @functools.cached_property
    def _painter(self) -> FocusPainter:
        return FocusPainter(self.description)

    def _examples(self, files: Files) -> list[Example]:
        examples: list[Example] = []
        for file in [files] if isinstance(files, str | os.PathLike | BucketPath) else files:
            if not isinstance(file, str | os.PathLike | BucketPath):
                examples.append(Example(f"array {len(examples)}", storage=InMemory(np.asarray(file))))
            elif as_path(file).is_dir():
                examples += map(Example, self._files_below(as_path(file)))
            else:
                examples.append(Example(path_text(file)))
        return examples

    def _files_below(self, folder: Path) -> list[str]:
        kind = self.description.inputs.kind
        if not self._segments_images:
            return find_files(folder, kind)
        names = ["/".join(parts) for parts in walk(folder)]
        videos = [join(folder, name) for name in names if suffix_of(name) in SUFFIXES["video"]]
        has_images = any(suffix_of(name) in SUFFIXES["image"] for name in names)
        images = find_files(folder, kind) if has_images or not videos else []
        return images + sorted(set(videos) - set(images), key=natural_order)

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


def _views_of(description: Description) -> dict[str, Any]:
    inputs = description.inputs
    counts = {name: value for name, value in vars(inputs).items() if name in _VIEW_FIELDS}
    return {"num_views": inputs.num_views, "views": counts}


def _unless_broken(result: Any) -> Any:
    if isinstance(result, MediaError):
        raise result
    return result
