"""A trained model, ready for files."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, Literal

import jax
import numpy as np
from PIL import Image

from vidjax.checkpoints.saved_model import check_free, read_model, save_model
from vidjax.data import VideoClips
from vidjax.data.examples import Example
from vidjax.data.sources import open_dataset
from vidjax.data.sources.location import DataLike
from vidjax.data.workers import Workers
from vidjax.errors import MediaError, UserError, check_choice
from vidjax.evaluation.results import Evaluation, evaluate
from vidjax.evaluation.scoring import Scorer
from vidjax.hardware import Precision, compute_dtype
from vidjax.inference.features import Embedding, FeatureChoice, Level
from vidjax.inference.files import Files, examples_of, windows_of
from vidjax.inference.focus import FocusPainter
from vidjax.inference.live_module import LiveModule
from vidjax.inference.provenance import provenance
from vidjax.inference.stablehlo import export_stablehlo
from vidjax.inference.video_frames import Frame, stills_and_frames
from vidjax.model.backbone import ExportsToTransformers
from vidjax.model.blueprint import Weights
from vidjax.model.calls import parameters
from vidjax.model.description import Description
from vidjax.parallel import sharding
from vidjax.storage import (
    PathLike,
    as_path,
)
from vidjax.tasks import MaskPrediction, NumericPrediction, Prediction, Task

_VIEW_FIELDS = ("num_clips", "num_crops")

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
        model: a path, a bucket URL or a Hub name.
        checkpoint: for a run: "last", "best" or a step. ":raw" after it gives the weights behind an average.
        batch_size: views in one batch. It changes speed and memory, not results.
        precision: "float32", "bfloat16", or "auto", which is bfloat16 on TPUs and recent GPUs.
        trusted_modules: modules outside this project from which the model may import its classes.
    """
    if batch_size is not None and batch_size < 1:
        raise UserError(f"The batch size must be positive, not {batch_size}.")
    path = as_path(model)
    return Model(str(path), *read_model(path, checkpoint, trusted_modules), batch_size, precision)


class Model:
    """A model with its weights and preprocessing, as `vidjax.load` and `vidjax.train` return it.

    In its methods, `files` is a path, an array, or a list of those. A folder stands for the media files below
    it.
    """

    def __init__(
        self,
        name: str,
        description: Description,
        weights: Weights,
        batch_size: int | None,
        precision: Precision,
    ):
        self.name = name
        mesh = sharding.make_mesh(None, sharding.num_bytes(weights))
        self._live = LiveModule(description, weights, mesh)
        self._make_scorer = functools.partial(
            Scorer, mesh=mesh, dtype=compute_dtype(precision), batch_size=batch_size, workers=Workers()
        )
        self._scorers: dict[FeatureChoice | None, tuple[Description, Scorer]] = {}
        self._painter: tuple[Description, FocusPainter] | None = None

    @property
    def description(self) -> Description:
        """All but the weights: the inputs, the backbone, the task and what the model was trained on."""
        return self._live.description

    @property
    def class_names(self) -> list[str]:
        """In the order of the logits."""
        return list(self.description.class_names)

    @property
    def module(self) -> Any:
        """The NNX module, in evaluation mode. It takes a normalised batch.

        Changes to it reach every method here. New weights can be saved; new layers or settings cannot.
        """
        return self._live.module

    @module.setter
    def module(self, module: Any) -> None:
        self._live.module = module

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
        self._live.refresh()
        task = self._task()
        examples = self._examples(files)
        groups: Iterable[list[Any] | MediaError] = [examples]
        if window is not None or step is not None:
            groups = windows_of(examples, self.description.inputs, window, step)
        elif self.description.inputs.kind == "masked_image":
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
        self._live.refresh()
        task = self._task()
        if isinstance(file, Prediction):
            example = Example(file.path, (), file.start, file.end)
        else:
            (example,) = self._examples(file)
        ((_, result),) = self._score(self._scorer(self.description), [example])
        outputs = _unless_broken(result)
        merged = task.merge_views(outputs)
        prediction = task.predict(example.path, merged)
        column = int(merged.argmax())
        logits = outputs.reshape(len(outputs), -1)  # [views, K]
        best_view = np.argmax(logits[:, column] - logits.mean(axis=1))
        view = self.description.inputs.views(example)[best_view]
        probability = "" if isinstance(prediction, NumericPrediction) else f" ({prediction.score:.0%})"
        caption = f"{prediction.prediction}{probability}  {example.file_name}"
        return self._focus_painter()(self._live.weights, view, column, caption)

    def embed(
        self,
        files: Files,
        *,
        window: float | None = None,
        step: float | None = None,
        level: Level = "pooled",
        layer: int | None = None,
    ) -> np.ndarray:
        """Features [files or windows, ...]. Raises `MediaError` at a broken file.

        Args:
            window: with `step`, as in `predict`.
            level: "pooled" is [width], averaged over the views. "frames" is [time, width] and "tokens" is
                [time, row, column, width], of the one view at the centre.
            layer: after this many blocks, or stages. Pooled features are then the mean of the tokens.
        """
        results = self.embed_each(files, window=window, step=step, level=level, layer=layer)
        return np.stack([_unless_broken(result).features for result in results])

    def embed_each(
        self,
        files: Files,
        *,
        window: float | None = None,
        step: float | None = None,
        level: Level = "pooled",
        layer: int | None = None,
    ) -> Iterator[Embedding | MediaError]:
        """Yields features with their paths and times, and the error in the place of a broken file's."""
        self._live.refresh()
        description = self.description
        if level != "pooled":  # Views from other times and places could not be averaged.
            fields = parameters(description.inputs_call.factory)
            description = self._with_views(**{name: 1 for name in _VIEW_FIELDS if name in fields})
        scorer = self._scorer(description, FeatureChoice(level, layer))
        inputs = description.inputs
        examples = self._examples(files)
        has_windows = window is not None or step is not None
        for group in windows_of(examples, inputs, window, step) if has_windows else [examples]:
            if isinstance(group, MediaError):
                yield group
                continue
            for example, views in self._score(scorer, group):
                if isinstance(views, MediaError):
                    yield views
                elif level == "pooled":
                    yield Embedding(example.path, views.mean(axis=0), example.start, example.end)
                else:
                    times = inputs.frame_times(example)[0] if isinstance(inputs, VideoClips) else None
                    yield Embedding(example.path, views[len(views) // 2], example.start, example.end, times)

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
            data: what --data takes, a `vidjax.data.Data` with its options, or a `vidjax.data.Dataset`.
            split: "val", "train", "test" or "all".
            progress: is called after each example, with the total number of examples.
            num_clips: views along time, in place of the model's own number.
            num_crops: views along the long side, likewise.
        """
        self._live.refresh()
        task = self._task()
        description = self._with_views(num_clips=num_clips, num_crops=num_crops)
        scorer = self._scorer(description)
        dataset = open_dataset(data, description.inputs.kind, task.numeric_columns)
        history = description.history
        references: Sequence[Example] = ()
        if task.num_references and description.task_call and dataset.class_names:
            # It names classes by comparing, so any labelled data will do.
            task = description.task_call.build(class_names=dataset.class_names)
            references, examples = dataset.references_and(split, history)
        else:
            examples = dataset.for_evaluation(split, history)
        description.inputs.check_examples([*references, *examples])
        result = evaluate(
            scorer,
            self._live.weights,
            task,
            examples,
            references=references,
            each_example=lambda: progress(len(examples)),
        )
        result.metrics.update(dataset.count_seen(result.examples, history))
        result.metrics.update(provenance(description.progress, dataset, split))
        result.metrics.update(_views_of(description))
        # Losing most of a split is never normal.
        is_normal = dataset.loses_files and len(result.skipped) <= len(result.examples)
        return dataclasses.replace(result, skipping_is_normal=is_normal)

    def save(self, folder: PathLike) -> None:
        """Writes a saved model: the weights and their description, without the optimiser's state."""
        self._live.refresh()
        save_model(as_path(folder), self._live.describable(), self._live.weights)

    def export(self, output: PathLike, format: ExportFormat = "stablehlo") -> None:
        """Writes a StableHLO program, or a folder that transformers opens, as `vidjax export` does."""
        check_choice("format", format, ExportFormat)
        self._live.refresh()
        path = as_path(output)
        weights = jax.device_get(self._live.weights)
        if format == "stablehlo":
            export_stablehlo(path, self.description, weights)
            return
        backbone = self.module.backbone
        if not isinstance(backbone, ExportsToTransformers):
            raise UserError(
                f"Only ViViT's Model 1 exports to transformers, not a {type(backbone).__name__}. Use "
                "--format stablehlo."
            )
        check_free(path)
        backbone.write_transformers(path, self._live.describable(), weights)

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

    def _predict_examples(self, task: Task, examples: list[Example]) -> Iterator[Prediction | MediaError]:
        for example, outputs in self._score(self._scorer(self.description), examples):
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

    def _scorer(self, description: Description, features: FeatureChoice | None = None) -> Scorer:
        """The last of each kind is kept, with what it has compiled."""
        if features not in self._scorers or self._scorers[features][0] != description:
            if features is None:
                self._live.check_outputs()
            self._scorers[features] = (description, self._make_scorer(description, features=features))
        return self._scorers[features][1]

    def _focus_painter(self) -> FocusPainter:
        if self._painter is None or self._painter[0] is not self.description:
            self._painter = (self.description, FocusPainter(self.description))
        return self._painter[1]

    def _examples(self, files: Files) -> list[Example]:
        return examples_of(files, self.description.inputs.kind)

    def _score(
        self, scorer: Scorer, examples: list[Example]
    ) -> Iterator[tuple[Example, np.ndarray | MediaError]]:
        for index, outputs in scorer(self._live.weights, examples):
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
