"""Any number of classes for each example."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import optax

from vidjax.data.examples import Example
from vidjax.tasks.classification import Classification


class MultiLabelClassification(Classification):
    """A sigmoid for each class. The loss is summed over the classes; the metric is mean average precision."""

    main_metric = "map"

    def __init__(self, *, class_names: Sequence[str], pre_logits_width: int | None = None):
        super().__init__(class_names=class_names, pre_logits_width=pre_logits_width)

    def target(self, example: Example) -> np.ndarray:
        # No label means an unlabelled example, not one that is known to have no class.
        return self._mark(example, example.labels or [example.only_label()])

    def loss(
        self, model: Any, inputs: jax.Array, targets: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        logits = model(inputs, key=key)
        losses = optax.sigmoid_binary_cross_entropy(logits, targets)
        if self.class_weights is not None:
            # A class's weight scales the loss of its positives, as PyTorch's `pos_weight` does.
            losses -= (self.class_weights - 1) * targets * jax.nn.log_sigmoid(logits)
        return losses.sum(-1).mean(), {}

    def metrics(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        """A class with no example in the split has no precision, and is left out of the mean."""
        return {"map": float(np.mean(list(self.class_scores(outputs, targets).values())))}

    def class_scores(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        present = np.flatnonzero(targets.any(axis=0)).tolist()
        return {
            self.output_names[column]: average_precision(outputs[:, column], targets[:, column])
            for column in present
        }

    def _probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))


def average_precision(scores: np.ndarray, positives: np.ndarray) -> float:
    """The mean, over the positives, of the precision among all that score at least as high."""
    of_positives = np.sort(scores[positives > 0])
    true = len(of_positives) - np.searchsorted(of_positives, of_positives)
    predicted = len(scores) - np.searchsorted(np.sort(scores), of_positives)
    return float(np.mean(true / predicted))
