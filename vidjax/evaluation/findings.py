"""What an evaluation shows beyond its metrics. A run keeps this, so its report needs no model and no data."""

import base64
import contextlib
import dataclasses
import io
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from vidjax.data import Example, Inputs, sampling
from vidjax.data.examples import describe_values
from vidjax.data.inputs.pixels import Pixels
from vidjax.errors import MediaError, UserError
from vidjax.evaluation.results import Evaluation
from vidjax.storage import Path, write_whole

NUM_MISTAKES = 12
_THUMBNAIL_HEIGHT = 72
_THUMBNAIL_FRAMES = 4
_MAX_SCATTER_POINTS = 2000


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
    mistakes: the most confident first, each with path, label, prediction, score and a JPEG in base 64.
    scatter: for each numeric column, (true, predicted) for each example, or for a sample of a large split.
    """

    title: str
    main_metric: str
    metrics: dict[str, Any]
    class_scores: dict[str, float]
    confusion: list[tuple[str, str, int]]
    mistakes: list[dict[str, Any]]
    scatter: dict[str, list[list[float]]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, result: Evaluation, inputs: Inputs, title: str) -> "Findings":
        task = result.task
        confusion = []
        scatter = {}
        if task.numeric_columns is None:
            rows = zip(result.examples, result.outputs, strict=True)
            verdicts = [_Verdict(example, *task.judge(example, row)) for example, row in rows]
            confusion = _confusion(verdicts)
            worst = _worst_mistakes(verdicts)
        else:
            targets = result.targets()
            scatter = _scatter(result, targets)
            worst = _largest_errors(result, targets)
        mistakes = [_describe(verdict, inputs) for verdict in worst]
        class_scores = result.class_scores()
        return cls(title, task.main_metric, result.metrics, class_scores, confusion, mistakes, scatter)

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


def _confusion(verdicts: Sequence[_Verdict]) -> list[tuple[str, str, int]]:
    if any(len(verdict.example.labels) != 1 for verdict in verdicts):
        return []
    counts = Counter((verdict.label, verdict.prediction) for verdict in verdicts)
    return [(label, prediction, count) for (label, prediction), count in counts.items()]


def _worst_mistakes(verdicts: Sequence[_Verdict]) -> list[_Verdict]:
    if not verdicts[0].example.labels:  # Masks, whose score is the fraction of right pixels.
        return sorted(verdicts, key=lambda verdict: verdict.score)[:NUM_MISTAKES]
    wrong = [each for each in verdicts if each.prediction not in (each.label, *each.example.labels)]
    return sorted(wrong, key=lambda verdict: verdict.score, reverse=True)[:NUM_MISTAKES]


def _scatter(result: Evaluation, targets: np.ndarray) -> dict[str, list[list[float]]]:
    sample = np.sort(np.random.default_rng(0).permutation(len(targets))[:_MAX_SCATTER_POINTS])
    pairs = np.stack([targets[sample], result.outputs[sample]], axis=-1)  # [points, K, 2]
    return {name: pairs[:, column].tolist() for column, name in enumerate(result.task.output_names)}


def _largest_errors(result: Evaluation, targets: np.ndarray) -> list[_Verdict]:
    """Each column's error counts in its own standard deviations, so that no unit outweighs another."""
    std = targets.std(axis=0, dtype=np.float64)
    errors = np.mean(np.abs(result.outputs - targets) / np.where(std > 0, std, 1), axis=1)  # [N]
    names = result.task.output_names
    verdicts = []
    for index in np.argsort(-errors, kind="stable")[:NUM_MISTAKES]:
        if errors[index] > 0:
            label = describe_values(zip(names, targets[index], strict=True))
            prediction = describe_values(zip(names, result.outputs[index], strict=True))
            verdicts.append(_Verdict(result.examples[index], label, prediction, errors[index]))
    return verdicts


def _describe(verdict: _Verdict, inputs: Inputs) -> dict[str, Any]:
    return {
        "path": verdict.example.path,
        "label": verdict.label,
        "prediction": verdict.prediction,
        "score": float(verdict.score),
        "thumbnail": _thumbnail(verdict.example, inputs),
    }


def _thumbnail(example: Example, inputs: Inputs) -> str | None:
    """A JPEG in base 64. None if the inputs cannot be drawn, or the file can no longer be read."""
    try:
        if isinstance(inputs, Pixels):
            frames = _spread_frames(example, inputs)
        elif type(inputs).draw is Inputs.draw:
            return None
        else:
            first_view = inputs.to_float(inputs.views(example)[:1])[0]
            frames = np.round(255 * inputs.draw(first_view)).astype(np.uint8)
    except MediaError:
        return None
    jpeg = io.BytesIO()
    Image.fromarray(np.hstack(list(frames))).save(jpeg, "JPEG", quality=85)
    return base64.b64encode(jpeg.getvalue()).decode()


def _spread_frames(example: Example, inputs: Pixels) -> np.ndarray:
    """A few small frames [T, H, W, 3], evenly spaced over the example."""
    with contextlib.closing(example.storage.footage(example.path, inputs.untimed_fps)) as video:
        begin, seconds = example.span(video.duration)
        times = begin + seconds * (np.arange(_THUMBNAIL_FRAMES) + 0.5) / _THUMBNAIL_FRAMES
        indices = np.unique(sampling.frames_at(video.timestamps, times))
        height, width = video.size
        thumbnail_width = int(np.clip(_THUMBNAIL_HEIGHT * width / height, 8, 4 * _THUMBNAIL_HEIGHT))
        return video.read(indices, size=(_THUMBNAIL_HEIGHT, thumbnail_width))
