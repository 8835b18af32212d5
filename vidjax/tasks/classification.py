"""One class for each example."""

from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from vidjax.data.examples import Example
from vidjax.errors import UserError, check_choice, check_rates, suggest
from vidjax.layers import Dense, Noise, unit_length
from vidjax.tasks.base import Prediction, Task

Objective = Literal["softmax", "hinge"]
ViewMean = Literal["logits", "probabilities"]


class Classifier(nnx.Module):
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
        self.backbone, self.normalise_features, self.dropout = backbone, normalise_features, dropout
        self.pre_logits = Dense(backbone.width, pre_logits_width, rngs=rngs) if pre_logits_width else None
        std = getattr(backbone, "head_std", 0)
        init = nnx.initializers.normal(std) if std else nnx.initializers.zeros
        self.head = Dense(pre_logits_width or backbone.width, num_outputs, kernel_init=init, rngs=rngs)

    def __call__(self, inputs: jax.Array, *, key: jax.Array | None = None) -> jax.Array:
        return self.classify(self.backbone(inputs, key=key), key=key)

    def classify(self, features: jax.Array, *, key: jax.Array | None = None) -> jax.Array:
        features = features.astype(jnp.float32)
        if self.normalise_features:
            features = unit_length(features)
        if self.pre_logits is not None:
            features = jnp.tanh(self.pre_logits(features))
        return self.head(Noise(key, dropout_rate=self.dropout).at("head").dropout(features))


class Classification(Task):
    """A linear head on the pooled features.

    Args:
        label_smoothing: the share of each target that is spread evenly over all classes.
        pre_logits_width: puts a Dense and tanh before the head, as some Google ViTs have.
        normalise_features: scales the features to unit length, as CVRL's linear evaluation does.
        dropout: of the features.
        objective: softmax cross-entropy, or a linear SVM's hinge loss for each class against the rest.
        view_mean: what is averaged over an example's views.
    """

    main_metric = "top1"
    head_arguments = ("normalise_features",)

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
        self.normalise_features, self.dropout = normalise_features, dropout
        self.objective, self.view_mean = objective, view_mean
        self.output_names = tuple(class_names)
        self.label_smoothing = label_smoothing
        self.pre_logits_width = pre_logits_width
        self._columns = {name: column for column, name in enumerate(class_names)}

    def build_model(self, backbone: nnx.Module, rngs: nnx.Rngs) -> Classifier:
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
        losses, hits = [], []
        for head in self._heads():
            smoothed = optax.smooth_labels(targets[:, head], self.label_smoothing)
            if self.objective == "hinge":
                inside, outside = (optax.hinge_loss(logits[:, head], sign) for sign in (1, -1))
                losses.append(jnp.sum(smoothed * inside + (1 - smoothed) * outside, axis=-1))
            else:
                losses.append(optax.softmax_cross_entropy(logits[:, head], smoothed))
            hits.append(logits[:, head].argmax(-1) == targets[:, head].argmax(-1))
        return jnp.mean(jnp.stack(losses)), {"accuracy": jnp.stack(hits).all(axis=0).mean()}

    def merge_views(self, outputs: np.ndarray) -> np.ndarray:
        if self.view_mean == "logits":
            return super().merge_views(outputs)
        return (np.logaddexp.reduce(log_softmax(outputs)) - np.log(len(outputs))).astype(np.float32)

    def predict(self, path: str, outputs: np.ndarray) -> Prediction:
        scores = self._scores(outputs, slice(None))
        return Prediction(path, *next(iter(scores.items())), scores)

    def metrics(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        ranks = label_ranks(outputs, targets)
        losses = -(log_softmax(outputs) * targets).sum(-1)
        return {
            "top1": float(np.mean(ranks < 1)),
            "top5": float(np.mean(ranks < 5)),
            "loss": float(losses.mean()),
        }

    def class_scores(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        scores: dict[str, float] = {}
        for head in self._heads():
            hits = label_ranks(outputs[:, head], targets[:, head]) == 0
            for name, members in zip(self.output_names[head], targets[:, head].T > 0, strict=True):
                scores |= {name: float(hits[members].mean())} if members.any() else {}
        return scores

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
        names, probabilities = self.output_names[head], self._probabilities(outputs[head])
        order = np.argsort(-outputs[head], kind="stable")
        return dict(zip(map(names.__getitem__, order.tolist()), probabilities[order].tolist(), strict=True))


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """In NumPy, because a JAX call would compile again for each shape."""
    return logits - np.logaddexp.reduce(logits.astype(np.float64), axis=-1, keepdims=True)


def label_ranks(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """How many classes come before the true one in each row. As in `predict`, the earlier wins a tie."""
    order = np.argsort(-outputs, axis=-1, kind="stable")
    return np.argmax(order == targets.argmax(-1, keepdims=True), axis=-1)
