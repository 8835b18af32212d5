"""What an evaluation shows beyond its metrics. A run keeps this, so its report needs no model and no data."""

import contextlib
import dataclasses
import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vidjax.data import Example
from vidjax.data.examples import describe_values
from vidjax.data.masks import IGNORED, Masked, mask_colours
from vidjax.errors import MediaError, UserError
from vidjax.evaluation.intervals import jackknife_interval
from vidjax.evaluation.results import Evaluation
from vidjax.evaluation.thumbnails import Thumbnails, mask_thumbnail, shrink_mask
from vidjax.evaluation.worst_masks import NUM_MISTAKES
from vidjax.storage import Path, write_whole
from vidjax.tasks import Segmentation

_MAX_SCATTER_POINTS = 2000
# The main metrics that get a jackknife interval, each with its highest possible value. None goes below 0.
_UPPER_BOUNDS = {"map": 1.0, "miou": 1.0, "mae": math.inf}


class _Verdict(NamedTuple):
    example: Example
    label: str
    prediction: str
    score: float


@dataclasses.dataclass(frozen=True)
class Findings:
    """Attributes:
    title: what was scored.
    confusion: (label, prediction, count) for each pair that occurs, where examples have one label.
    mistakes: the worst first, each with path, start, end, label, prediction, score and a thumbnail in
        base 64. In segmentation each also has `true_mask` and `predicted_mask`, as PNGs in base 64.
        In regression each has `columns`, with a name, a true and a predicted number for each.
    scatter: for each numeric column, (true, predicted) for each example, or for a sample of a large split.
    mask_legend: the CSS colour of each class that those masks show.
    thumbnail_type: the media type of the thumbnails. A file without it has strips of frames, as JPEGs.
    """

    title: str
    main_metric: str
    metrics: dict[str, Any]
    class_scores: dict[str, float]
    confusion: list[tuple[str, str, int]]
    mistakes: list[dict[str, Any]]
    scatter: dict[str, list[list[float]]] = dataclasses.field(default_factory=dict)
    mask_legend: dict[str, str] = dataclasses.field(default_factory=dict)
    thumbnail_type: str = "image/jpeg"

    @classmethod
    def of(cls, result: Evaluation, thumbnails: Thumbnails, title: str) -> "Findings":
        task = result.task
        confusion = []
        scatter = {}
        mask_legend: dict[str, str] = {}
        if isinstance(task, Segmentation):
            mistakes, mask_legend = _mask_mistakes(result, task, thumbnails)
        elif task.numeric_columns is None:
            verdicts = [_verdict(result, index) for index in range(len(result.examples))]
            confusion = _confusion(verdicts)
            mistakes = [_describe(verdict, thumbnails) for verdict in _worst_mistakes(verdicts)]
        else:
            targets = result.targets()
            scatter = _scatter(result, targets)
            mistakes = _largest_errors(result, targets, thumbnails)
        return cls(
            title=title,
            main_metric=task.main_metric,
            metrics=result.metrics | _interval(result),
            class_scores=result.class_scores(),
            confusion=confusion,
            mistakes=mistakes,
            scatter=scatter,
            mask_legend=mask_legend,
            thumbnail_type="image/webp",
        )

    @classmethod
    def read(cls, path: Path) -> "Findings":
        try:
            return cls(**json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise UserError(
                f"{path} is damaged ({error}). Delete it to report without the last validation's details, or "
                "add --data DATA to score the run afresh."
            ) from error

    def write(self, path: Path) -> None:
        write_whole(path, json.dumps(vars(self)))


def _interval(result: Evaluation) -> dict[str, list[float]]:
    """The main metric's interval, as "<metric>_interval". That of top-1 is among the metrics already."""
    task = result.task
    name = task.main_metric
    if name not in _UPPER_BOUNDS:
        return {}
    targets = result.targets()
    rows = np.arange(len(targets))
    if isinstance(task, Segmentation):
        rows = rows[result.outputs.any(axis=1)]  # Without the images whose pixels are all ignored.
    interval = jackknife_interval(lambda kept: task.metrics(result.outputs[kept], targets[kept])[name], rows)
    if interval is None:
        return {}
    return {f"{name}_interval": np.clip(interval, 0, _UPPER_BOUNDS[name]).tolist()}


def _verdict(result: Evaluation, index: int) -> _Verdict:
    example = result.examples[index]
    return _Verdict(example, *result.task.judge(example, result.outputs[index]))


def _confusion(verdicts: Sequence[_Verdict]) -> list[tuple[str, str, int]]:
    if any(len(verdict.example.labels) != 1 for verdict in verdicts):
        return []
    counts = Counter((verdict.label, verdict.prediction) for verdict in verdicts)
    return [(label, prediction, count) for (label, prediction), count in counts.items()]


def _worst_mistakes(verdicts: Sequence[_Verdict]) -> list[_Verdict]:
    if not verdicts[0].example.labels:  # With no class to miss, the task's score says how right it is.
        return sorted(verdicts, key=lambda verdict: verdict.score)[:NUM_MISTAKES]
    wrong = [each for each in verdicts if each.prediction not in (each.label, *each.example.labels)]
    return sorted(wrong, key=lambda verdict: verdict.score, reverse=True)[:NUM_MISTAKES]


def _scatter(result: Evaluation, targets: np.ndarray) -> dict[str, list[list[float]]]:
    sample = np.sort(np.random.default_rng(0).permutation(len(targets))[:_MAX_SCATTER_POINTS])
    pairs = np.stack([targets[sample], result.outputs[sample]], axis=-1)  # [points, K, 2]
    return {name: pairs[:, column].tolist() for column, name in enumerate(result.task.output_names)}


def _largest_errors(result: Evaluation, targets: np.ndarray, thumbnails: Thumbnails) -> list[dict[str, Any]]:
    """Each column's error counts in its own standard deviations, so that no unit outweighs another."""
    std = targets.std(axis=0, dtype=np.float64)
    errors = np.mean(np.abs(result.outputs - targets) / np.where(std > 0, std, 1), axis=1)  # [N]
    names = result.task.output_names
    mistakes = []
    for index in np.argsort(-errors, kind="stable")[:NUM_MISTAKES]:
        if errors[index] > 0:
            true = targets[index].tolist()
            predicted = result.outputs[index].tolist()
            label = describe_values(zip(names, true, strict=True))
            prediction = describe_values(zip(names, predicted, strict=True))
            mistake = _describe(
                _Verdict(result.examples[index], label, prediction, errors[index]), thumbnails
            )
            mistake["columns"] = list(zip(names, true, predicted, strict=True))
            mistakes.append(mistake)
    return mistakes


def _mask_mistakes(
    result: Evaluation, task: Segmentation, thumbnails: Thumbnails
) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """The worst images with their masks, and the legend of those."""
    mistakes = []
    shown_values: set[int] = set()
    for index, predicted in result.worst_masks.items():
        mistake = _describe(_verdict(result, index), thumbnails)
        masks = {"predicted_mask": predicted}
        with contextlib.suppress(MediaError):  # The file has gone since it was scored.
            masks["true_mask"] = _true_mask(result.examples[index], task)
        for key, mask in masks.items():
            mistake[key] = mask_thumbnail(mask)
            shown_values.update(np.unique(mask).tolist())
        mistakes.append(mistake)
    colours = mask_colours()
    values = sorted(shown_values - {IGNORED})
    return mistakes, {task.class_names[value]: "#" + colours[value].tobytes().hex() for value in values}


def _true_mask(example: Example, task: Segmentation) -> np.ndarray:
    """Small, and numbered as the model numbers its classes, which the data need not do."""
    storage = example.storage
    assert isinstance(storage, Masked)
    model_values = np.full(IGNORED + 1, IGNORED, np.uint8)
    for value, name in enumerate(storage.class_names):
        if name in task.output_names:
            model_values[value] = task.class_names.index(name)
    return model_values[shrink_mask(storage.mask(example.path))]


def _describe(verdict: _Verdict, thumbnails: Thumbnails) -> dict[str, Any]:
    example = verdict.example
    return {
        "path": example.path,
        "start": example.start,
        "end": example.end,
        "label": verdict.label,
        "prediction": verdict.prediction,
        "score": float(verdict.score),
        "thumbnail": thumbnails.of(example),
    }
