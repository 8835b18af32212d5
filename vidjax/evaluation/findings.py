"""What an evaluation shows beyond its metrics. A run keeps this, so its report needs no model and no data."""

import base64
import contextlib
import dataclasses
import io
import json
from collections import Counter
from typing import Any

import numpy as np
from PIL import Image

from vidjax.data import Example, Inputs, sampling
from vidjax.data.inputs.pixels import Pixels
from vidjax.errors import MediaError, UserError
from vidjax.evaluation.results import Evaluation
from vidjax.storage import (
    Path,
    write_whole,
)

NUM_MISTAKES = 12
_THUMBNAIL_HEIGHT = 72
_THUMBNAIL_FRAMES = 4


@dataclasses.dataclass(frozen=True)
class Findings:
    """Attributes:
    title: what was scored.
    confusion: (label, prediction, count) for each pair that occurs, where examples have one label.
    mistakes: the most confident first, each with path, label, prediction, score and a JPEG in base 64.
    """

    title: str
    main_metric: str
    metrics: dict[str, Any]
    class_scores: dict[str, float]
    confusion: list[tuple[str, str, int]]
    mistakes: list[dict[str, Any]]

    @classmethod
    def of(cls, result: Evaluation, inputs: Inputs, title: str) -> "Findings":
        task = result.task
        pairs = Counter[tuple[str, str]]()
        wrong = []
        for example, row in zip(result.examples, result.outputs, strict=True):
            label, prediction, score = task.judge(example, row)
            if not example.labels:  # A mask: its score is the fraction of right pixels.
                wrong.append((score, example, label, prediction, score))
                continue
            if len(example.labels) == 1:
                pairs[label, prediction] += 1
            if prediction not in (label, *example.labels):
                wrong.append((-score, example, label, prediction, score))
        mistakes = [
            {
                "path": example.path,
                "label": label,
                "prediction": prediction,
                "score": float(score),
                "thumbnail": _thumbnail(example, inputs),
            }
            for _, example, label, prediction, score in sorted(wrong, key=lambda item: item[0])[:NUM_MISTAKES]
        ]
        confusion = (
            [(*pair, count) for pair, count in pairs.items()] if pairs.total() == len(result.examples) else []
        )
        return cls(title, task.main_metric, result.metrics, result.class_scores(), confusion, mistakes)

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


def _thumbnail(example: Example, inputs: Inputs) -> str | None:
    try:
        if isinstance(inputs, Pixels):
            with contextlib.closing(example.storage.footage(example.path, inputs.untimed_fps)) as video:
                begin, seconds = example.span(video.duration)
                times = begin + seconds * (np.arange(_THUMBNAIL_FRAMES) + 0.5) / _THUMBNAIL_FRAMES
                width = int(
                    np.clip(_THUMBNAIL_HEIGHT * video.size[1] / video.size[0], 8, 4 * _THUMBNAIL_HEIGHT)
                )
                frames = video.read(
                    np.unique(sampling.frames_at(video.timestamps, times)), size=(_THUMBNAIL_HEIGHT, width)
                )
        elif type(inputs).draw is Inputs.draw:
            return None
        else:
            frames = np.round(255 * inputs.draw(inputs.to_float(inputs.views(example)[:1])[0])).astype(
                np.uint8
            )
    except MediaError:
        return None
    jpeg = io.BytesIO()
    Image.fromarray(np.hstack(list(frames))).save(jpeg, "JPEG", quality=85)
    return base64.b64encode(jpeg.getvalue()).decode()
