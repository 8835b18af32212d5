"""One class for each example."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from vidjax.data.examples import Example
from vidjax.errors import UserError, check_choice, check_rates, suggest
from vidjax.layers import Dense, Noise, StochasticModule, unit_length
from vidjax.tasks.backbones import Backbone, HasHeadInit, check_backbone
from vidjax.tasks.base import Prediction, Task

Objective = Literal["softmax", "hinge"]
ViewMean = Literal["logits", "probabilities"]

_VALUES_AT_ONCE = 2**15  # Of the logits, when metrics are computed.


class Classifier(StochasticModule):
    """A backbone and a linear head, which is float32 in every precision.

    The head starts at zero, unless the backbone has a `head_std`.
    """

    def __init__(
        self,
        backbone: Any,
        num_outputs: int,
        *,
        pre_logits_width: int | None = None,
        normalise_features: bool = False,
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ):
        check_backbone(backbone)
        self.backbone = backbone
        self.normalise_features = normalise_features
        self.dropout = dropout
        self.pre_logits = Dense(backbone.width, pre_logits_width, rngs=rngs) if pre_logits_width else None
        head_inputs = pre_logits_width or backbone.width
        self.head = Dense(head_inputs, num_outputs, kernel_init=_head_init(backbone), rngs=rngs)

    def __call__(self, inputs: jax.Array, *, key: jax.Array | None = None) -> jax.Array:
        return self.classify(self.backbone(inputs, key=key), key=key)

    def classify(self, features: jax.Array, *, key: jax.Array | None = None) -> jax.Array:
        """Maps pooled features [B, width] to logits [B, K]."""
        self._require_key(key, self.dropout)
        features = features.astype(jnp.float32)
        if self.normalise_features:
            features = unit_length(features)
        if self.pre_logits is not None:
            features = jnp.tanh(self.pre_logits(features))
        noise = Noise(key, dropout_rate=self.dropout)
        return self.head(noise.at("head").dropout(features))


def _head_init(backbone: Backbone) -> nnx.Initializer:
    if isinstance(backbone, HasHeadInit) and backbone.head_std:
        return nnx.initializers.normal(backbone.head_std)
    return nnx.initializers.zeros


class Classification(Task):
    """A linear head on the pooled features.

    Args:
        label_smoothing: the fraction of each target that is spread evenly over all classes.
        pre_logits_width: puts a Dense and tanh before the head, as some Google ViTs have.
        normalise_features: scales the features to unit length, as CVRL's linear evaluation does.
        dropout: of the features.
        objective: softmax cross-entropy, or a linear SVM's hinge loss for each class against the rest.
        view_mean: what is averaged over an example's views.
    """

    main_metric = "top1"
    # Those of subclasses too, so that a plain head and an attentive probe never stand in for each other.
    head_arguments = ("normalise_features", "probe_heads")
    class_weights: np.ndarray | None = None

    def __init__(
        self,
        *,
        class_names: Sequence[str],
        label_smoothing: float = 0.0,
        pre_logits_width: int | None = None,
        normalise_features: bool = False,
        dropout: float = 0.0,
        objective: Objective = "softmax",
        view_mean: ViewMean = "logits",
    ):
        if len(class_names) < 2:
            found = f"only {class_names[0]!r}" if class_names else "no labels"
            raise UserError(
                f"Classification needs at least two classes, but the data has {found}. Put each class in a "
                "folder of its own, or list the files with a column named label (or use --data-label-column)."
            )
        check_rates(label_smoothing=label_smoothing, dropout=dropout)
        check_choice("objective", objective, Objective)
        check_choice("view_mean", view_mean, ViewMean)
        self.normalise_features = normalise_features
        self.dropout = dropout
        self.objective = objective
        self.view_mean = view_mean
        self.output_names = tuple(class_names)
        self.label_smoothing = label_smoothing
        self.pre_logits_width = pre_logits_width
        self._columns = {name: column for column, name in enumerate(class_names)}

    def build_model(self, backbone: nnx.Module, rngs: nnx.Rngs) -> nnx.Module:
        return Classifier(
            backbone,
            len(self.output_names),
            pre_logits_width=self.pre_logits_width,
            normalise_features=self.normalise_features,
            dropout=self.dropout,
            rngs=rngs,
        )

    def target(self, example: Example) -> np.ndarray:
        return self._mark(example, [example.only_label()])

    def loss(
        self, model: Any, inputs: jax.Array, targets: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        logits = model(inputs, key=key)
        losses = []
        hits = []
        for head in self._heads():
            head_targets, example_weights = self._weighted(targets, head)
            smoothed = optax.smooth_labels(head_targets, self.label_smoothing)
            if self.objective == "hinge":
                if_positive = optax.hinge_loss(logits[:, head], 1)
                if_negative = optax.hinge_loss(logits[:, head], -1)
                head_losses = jnp.sum(smoothed * if_positive + (1 - smoothed) * if_negative, axis=-1)
            else:
                head_losses = optax.softmax_cross_entropy(logits[:, head], smoothed)
            losses.append(example_weights * head_losses)
            hits.append(logits[:, head].argmax(-1) == targets[:, head].argmax(-1))
        return jnp.mean(jnp.stack(losses)), {"accuracy": jnp.stack(hits).all(axis=0).mean()}

    def with_class_weights(self, weights: np.ndarray) -> Task:
        weighted = copy.copy(self)
        weighted.class_weights = weights
        return weighted

    def balanced_weights(self, counts: np.ndarray) -> np.ndarray:
        """Inverse to each class's size, and 1 on average over the training labels."""
        weights = np.ones(len(counts), np.float32)
        for head in self._heads():
            is_present = counts[head] > 0
            present_counts = counts[head][is_present]
            weights[head][is_present] = present_counts.mean() / present_counts
        return weights

    def merge_views(self, outputs: np.ndarray) -> np.ndarray:
        if self.view_mean == "logits":
            return super().merge_views(outputs)
        return (np.logaddexp.reduce(log_softmax(outputs)) - np.log(len(outputs))).astype(np.float32)

    def predict(self, path: str, outputs: np.ndarray) -> Prediction:
        scores = self._scores(outputs, slice(None))
        likeliest = next(iter(scores))
        return Prediction(path, likeliest, scores[likeliest], scores)

    def metrics(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        ranks = label_ranks(outputs, targets)
        losses = _by_chunks(_cross_entropies, outputs, targets)
        return {
            "top1": float(np.mean(ranks < 1)),
            "top5": float(np.mean(ranks < 5)),
            "mean_class_accuracy": mean_class_accuracy(ranks < 1, label_columns(targets)),
            "loss": float(losses.mean()),
        }

    def class_scores(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        scores: dict[str, float] = {}
        for head in self._heads():
            hits = label_ranks(outputs[:, head], targets[:, head]) == 0
            names = self.output_names[head]
            for column, accuracy in class_accuracies(hits, label_columns(targets[:, head])).items():
                scores[names[column]] = accuracy
        return scores

    def _weighted(self, targets: jax.Array, head: slice) -> tuple[jax.Array, jax.Array | float]:
        """One head's targets and each example's weight. The classes of a mixup blend keep their own."""
        if self.class_weights is None:
            return targets[:, head], 1.0
        weighted = targets[:, head] * self.class_weights[head]
        totals = weighted.sum(-1, keepdims=True)
        return weighted / jnp.where(totals > 0, totals, 1), totals[:, 0]

    def _heads(self) -> list[slice]:
        """The groups of columns that each have a softmax of their own."""
        return [slice(None)]

    def _probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(log_softmax(logits))

    def _mark(self, example: Example, names: Sequence[str]) -> np.ndarray:
        """A target with a 1 in the column of each name."""
        target = np.zeros(len(self.output_names), np.float32)
        for name in names:
            if name not in self._columns:
                raise UserError(
                    f"{example.path} has the class {name!r}, which is not among the model's classes. "
                    f"Classes are matched by name. {suggest(name, self.output_names)}"
                )
            target[self._columns[name]] = 1
        return target

    def _scores(self, outputs: np.ndarray, head: slice) -> dict[str, float]:
        """One head's probabilities by name, likeliest first."""
        names = self.output_names[head]
        probabilities = self._probabilities(outputs[head]).tolist()
        order = np.argsort(-outputs[head], kind="stable")
        return {names[column]: probabilities[column] for column in order.tolist()}


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """In NumPy, because a JAX call would compile again for each shape."""
    return logits - np.logaddexp.reduce(logits.astype(np.float64), axis=-1, keepdims=True)


def label_ranks(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """How many classes come before the true one in each row. As in `predict`, the earlier wins a tie."""
    return _by_chunks(_label_ranks, outputs, targets)


def label_columns(targets: np.ndarray) -> np.ndarray:
    """Row by row, since NumPy would copy the whole of a slice of columns."""
    return np.array([row.argmax() for row in targets])


def class_accuracies(hits: np.ndarray, labels: np.ndarray) -> dict[int, float]:
    """For each label that occurs in `labels` [N], the mean of its `hits` [N]."""
    present, members = np.unique(labels, return_inverse=True)
    accuracies = np.bincount(members, hits) / np.bincount(members)
    return dict(zip(present.tolist(), accuracies.tolist(), strict=True))


def mean_class_accuracy(hits: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(list(class_accuracies(hits, labels).values())))


def _label_ranks(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    labels = targets.argmax(-1, keepdims=True)
    true_outputs = np.take_along_axis(outputs, labels, axis=-1)
    wins_tie = (outputs == true_outputs) & (np.arange(outputs.shape[-1]) < labels)
    return np.count_nonzero((outputs > true_outputs) | wins_tie, axis=-1)


def _cross_entropies(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return -(log_softmax(outputs) * targets).sum(-1)


def _by_chunks(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray], outputs: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """A value [N] for each row. A few rows at a time, so that no temporary is as large as the logits."""
    size = max(1, _VALUES_AT_ONCE // outputs.shape[-1])
    chunks = (slice(start, start + size) for start in range(0, len(outputs), size))
    return np.concatenate([function(outputs[rows], targets[rows]) for rows in chunks])
