"""A class for each pixel."""

import copy
import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from PIL import Image

from vidjax.data.examples import Example
from vidjax.data.inputs.images_with_masks import image_size
from vidjax.data.masks import IGNORED, Masked
from vidjax.data.sampling import Size
from vidjax.errors import UserError, check_rates, suggest
from vidjax.tasks.base import Prediction, Task
from vidjax.tasks.semantic_fpn import SemanticFpn, resize_maps

_USUALLY_IGNORED = re.compile(r"_*(unlabell?ed|void|ignored?)_*( \d+)?", re.IGNORECASE)
_NO_COLUMN = -1


@dataclasses.dataclass(frozen=True)
class MaskPrediction(Prediction):
    """`prediction` is the class that fills most of the image, and `scores` has each class's fraction of it.

    For a frame of a video, `frame` is its number from 0, and `start` and `end` are when it is shown.
    `Model.predict_each` also gives the frame's pixels as `image`, so that they need no second decoding.
    """

    mask: np.ndarray = dataclasses.field(repr=False)  # uint8 [H, W]: indices into the model's `class_names`.
    frame: int | None = dataclasses.field(default=None, kw_only=True)
    image: np.ndarray | None = dataclasses.field(default=None, kw_only=True, repr=False)


class Segmentation(Task):
    """Pixel cross-entropy under a Semantic FPN head, scored by mean intersection over union.

    `class_names` has the name of each mask value. The value 255 is ignored in the loss and the metrics.

    Args:
        ignored: classes that are ignored too. Unset, those named unlabelled, void or ignore.
        dropout: of whole channels, before the last layer.
    """

    main_metric = "miou"
    usual_num_outputs = 150
    head_arguments = ("ignored", "neck_width", "head_width")
    class_weights: np.ndarray | None = None

    def __init__(
        self,
        *,
        class_names: Sequence[str],
        ignored: tuple[str, ...] | None = None,
        neck_width: int = 256,
        head_width: int = 128,
        dropout: float = 0.1,
    ):
        check_rates(dropout=dropout)
        for name in ignored or ():
            if name not in class_names:
                raise UserError(
                    f"task.ignored names {name!r}, which is not a class. {suggest(name, class_names)}"
                )
        self.class_names = tuple(class_names)
        self._ignored = ignored
        self.output_names = tuple(name for name in class_names if not self._is_ignored(name))
        if len(self.output_names) < 2 or min(neck_width, head_width) < 1:
            raise UserError(
                f"Segmentation needs positive widths and at least two classes, but the masks have "
                f"{len(self.output_names)}."
            )
        self.neck_width = neck_width
        self.head_width = head_width
        self.dropout = dropout

    def build_model(self, backbone: nnx.Module, rngs: nnx.Rngs) -> SemanticFpn:
        widths = {"neck_width": self.neck_width, "head_width": self.head_width}
        return SemanticFpn(backbone, len(self.output_names), **widths, dropout=self.dropout, rngs=rngs)

    def target(self, example: Example) -> np.ndarray:
        """Blank: a mask is cropped with its image, so the inputs carry it."""
        _masked(example)
        return np.zeros(len(self.output_names), np.float32)

    def loss(
        self, model: Any, inputs: jax.Array, targets: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """As in mmsegmentation, the mean is over all pixels, and the ignored ones count as 0."""
        logits = resize_maps(model(inputs, key=key), targets.shape[1:])
        columns = jnp.asarray(self._columns(self.class_names))[targets]
        is_scored = columns != _NO_COLUMN
        is_true = columns[..., None] == jnp.arange(logits.shape[-1])
        losses = jax.nn.logsumexp(logits, -1) * is_scored - jnp.sum(logits * is_true, -1)
        if self.class_weights is not None:
            losses *= jnp.asarray(self.class_weights)[columns]
        accuracy = jnp.sum(logits.argmax(-1) == columns) / jnp.maximum(is_scored.sum(), 1)
        return losses.mean(), {"accuracy": accuracy}

    def with_class_weights(self, weights: np.ndarray) -> Task:
        weighted = copy.copy(self)
        weighted.class_weights = weights
        return weighted

    def predict(self, path: str, outputs: np.ndarray) -> MaskPrediction:
        return self.predict_example(Example(path), outputs)

    def predict_example(self, example: Example, outputs: np.ndarray) -> MaskPrediction:
        columns = likeliest(outputs, image_size(example))
        areas = np.bincount(columns.ravel()) / columns.size
        order = np.argsort(-areas, kind="stable")
        scores = {self.output_names[column]: float(areas[column]) for column in order if areas[column]}
        values = np.array([self.class_names.index(name) for name in self.output_names], np.uint8)
        largest = next(iter(scores))
        return MaskPrediction(example.path, largest, scores[largest], scores, values[columns])

    def summarise(self, example: Example, outputs: np.ndarray) -> np.ndarray:
        """Of the confusion matrix at the mask's size, all that IoU needs: its diagonal and margins."""
        storage = _masked(example)
        count = len(self.output_names)
        true = self._columns(storage.class_names, example)[storage.mask(example.path)]
        predicted = likeliest(outputs, (len(true), true.shape[1]))
        cells = (true * count + predicted)[true != _NO_COLUMN]
        confusion = np.bincount(cells, minlength=count**2).reshape(count, count)
        row = np.concatenate([confusion.diagonal(), confusion.sum(1), confusion.sum(0)])
        return row if np.isfinite(outputs).all() else np.full(len(row), np.nan)

    def judge(self, example: Example, row: np.ndarray) -> tuple[str, str, float]:
        """The largest true class, the largest predicted one, and the fraction of pixels that are right."""
        right, true, predicted = row.reshape(3, -1)
        names = self.output_names
        return names[true.argmax()], names[predicted.argmax()], float(right.sum() / max(true.sum(), 1))

    def metrics(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        """A class that is neither in the masks nor predicted is left out of the mean."""
        right, true, _ = outputs.sum(0, np.float64).reshape(3, -1)
        if not true.any():
            raise UserError("Every pixel of these masks is ignored, so there is nothing to score.")
        miou = np.mean(list(self.class_scores(outputs, targets).values()))
        return {
            "miou": float(miou),
            "pixel_accuracy": float(right.sum() / true.sum()),
            "mean_class_accuracy": float(np.mean(right[true > 0] / true[true > 0])),
        }

    def class_scores(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        right, true, predicted = outputs.sum(0, np.float64).reshape(3, -1)
        unions = true + predicted - right
        return {
            self.output_names[column]: float(right[column] / unions[column])
            for column in np.flatnonzero(unions).tolist()
        }

    def _is_ignored(self, name: str) -> bool:
        return bool(_USUALLY_IGNORED.fullmatch(name)) if self._ignored is None else name in self._ignored

    def _columns(self, names: Sequence[str], example: Example | None = None) -> np.ndarray:
        """The output column of each mask value, matched by name."""
        columns = np.full(IGNORED + 1, _NO_COLUMN)
        for value, name in enumerate(names):
            if name in self.output_names:
                columns[value] = self.output_names.index(name)
            elif example and not self._is_ignored(name):
                raise UserError(
                    f"The mask of {example.path} can have the class {name!r}, which is not among the model's "
                    f"classes. Classes are matched by name. {suggest(name, self.output_names)}"
                )
        return columns


def likeliest(logits: np.ndarray, size: Size) -> np.ndarray:
    """Each pixel's best column [H, W], once logits [h, w, K] are resized. It holds one class at a time."""
    best = np.full(size, -np.inf, np.float32)
    columns = np.zeros(size, np.uint8)
    for column in range(logits.shape[-1]):
        plane = np.asarray(Image.fromarray(logits[..., column]).resize(size[::-1], Image.Resampling.BILINEAR))
        np.copyto(columns, column, where=plane > best)
        np.maximum(best, plane, out=best)
    return columns


def _masked(example: Example) -> Masked:
    if not isinstance(example.storage, Masked):
        raise UserError(f"{example.path} has no mask. Segmentation needs inputs that are ImagesWithMasks.")
    return example.storage
