"""One or several numbers for each example."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from vidjax.data.examples import Example, describe_values, unnamed_columns
from vidjax.errors import UserError, check_rates, listing
from vidjax.layers import Dense, Noise, StochasticModule
from vidjax.tasks.backbones import check_backbone
from vidjax.tasks.base import Prediction, Task


@dataclasses.dataclass(frozen=True)
class NumericPrediction(Prediction):
    """`prediction` is the values as text, and `score` is the first column's value."""

    @property
    def values(self) -> dict[str, float]:
        """By column, in the units of the training data."""
        return self.scores


class TargetScale(nnx.Module):
    """The mean and standard deviation [K] of the training targets. They are stored, but never trained."""

    def __init__(self, num_columns: int):
        self.mean = nnx.Variable(jnp.zeros(num_columns))
        self.std = nnx.Variable(jnp.ones(num_columns))

    def standardise(self, values: jax.Array) -> jax.Array:
        """A constant column becomes 0."""
        std = self.std[...]
        varies = std > 0
        return jnp.where(varies, (values - self.mean[...]) / jnp.where(varies, std, 1), 0)

    def restore(self, standardised: jax.Array) -> jax.Array:
        return self.mean[...] + self.std[...] * standardised


class Regressor(StochasticModule):
    """A backbone and a linear head in float32. The head starts at zero, and so predicts the training mean."""

    def __init__(self, backbone: Any, num_columns: int, *, dropout: float = 0.0, rngs: nnx.Rngs):
        check_backbone(backbone)
        self.backbone = backbone
        self.dropout = dropout
        self.head = Dense(backbone.width, num_columns, kernel_init=nnx.initializers.zeros, rngs=rngs)
        self.targets = TargetScale(num_columns)

    def __call__(self, inputs: Any, *, key: jax.Array | None = None) -> jax.Array:
        """Predictions [B, K] in the units of the training data."""
        return self.targets.restore(self.standardised(inputs, key=key))

    def standardised(self, inputs: Any, *, key: jax.Array | None = None) -> jax.Array:
        """Predictions [B, K] in standard deviations from the training mean."""
        self._require_key(key, self.dropout)
        features = self.backbone(inputs, key=key).astype(jnp.float32)
        noise = Noise(key, dropout_rate=self.dropout)
        return self.head(noise.at("head").dropout(features))


class Regression(Task):
    """The loss is the mean squared error of standardised targets, so every column counts alike.

    Args:
        class_names: the names of the numeric columns.
        dropout: of the features.
    """

    main_metric = "mae"
    usual_num_outputs = 1
    numeric_columns: tuple[str, ...] = ()

    def __init__(self, *, class_names: Sequence[str], dropout: float = 0.0):
        if not class_names:
            raise UserError(
                "Regression needs numbers to predict, but the data has no labels. List the files in a table, "
                "and name its numeric columns with a flag such as --data-label-column speed,angle."
            )
        check_rates(dropout=dropout)
        self.dropout = dropout
        self.numeric_columns = tuple(class_names)
        self.output_names = self.numeric_columns

    def build_model(self, backbone: nnx.Module, rngs: nnx.Rngs) -> Regressor:
        return Regressor(backbone, len(self.output_names), dropout=self.dropout, rngs=rngs)

    def weights_from_data(self, examples: Sequence[Example]) -> dict[str, np.ndarray]:
        targets = np.array([self.target(example) for example in examples], np.float64)  # [N, K]
        return {
            "targets/mean": targets.mean(axis=0).astype(np.float32),
            "targets/std": targets.std(axis=0).astype(np.float32),
        }

    def target(self, example: Example) -> np.ndarray:
        return np.array(self._true_values(example), np.float32)

    def loss(
        self, model: Any, inputs: jax.Array, targets: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        predicted = model.standardised(inputs, key=key)
        loss = optax.squared_error(predicted, model.targets.standardise(targets)).mean()
        return loss, {"mae": jnp.abs(model.targets.restore(predicted) - targets).mean()}

    def merge_views(self, outputs: np.ndarray) -> np.ndarray:
        """In float64, so that views which agree give exactly their value."""
        return outputs.mean(axis=0, dtype=np.float64).astype(np.float32)

    def predict(self, path: str, outputs: np.ndarray) -> NumericPrediction:
        # The shortest decimal that is this float32: 0.1, not 0.10000000149.
        numbers = [float(str(output)) for output in outputs]
        values = dict(zip(self.output_names, numbers, strict=True))
        return NumericPrediction(path, describe_values(values.items()), numbers[0], values)

    def metrics(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        """Over all columns, and for each of several as "mae/<column>".

        A column whose true values are all equal has no rank correlation, and is left out of that mean.
        """
        errors = outputs.astype(np.float64) - targets
        overall = _error_metrics(errors)
        by_column: dict[str, float] = {}
        correlations = []
        for column, name in enumerate(self.output_names):
            metrics = _error_metrics(errors[:, column])
            if np.ptp(targets[:, column]) > 0:
                metrics["spearman"] = rank_correlation(outputs[:, column], targets[:, column])
                correlations.append(metrics["spearman"])
            by_column |= {f"{metric}/{name}": value for metric, value in metrics.items()}
        if correlations:
            overall["spearman"] = float(np.mean(correlations))
        return overall | by_column if len(self.output_names) > 1 else overall

    def score(self, metrics: Mapping[str, float]) -> float:
        return -metrics[self.main_metric]

    def table_row(self, example: Example, row: np.ndarray) -> dict[str, str | float]:
        predictions = self.predict(example.path, row).values
        cells: dict[str, str | float] = {}
        for name, true in zip(self.output_names, self._true_values(example), strict=True):
            cells[f"label_{name}"] = true
            cells[f"prediction_{name}"] = predictions[name]
            cells[f"error_{name}"] = predictions[name] - true
        return cells

    @classmethod
    def numbered_classes(cls, num_outputs: int) -> tuple[str, ...]:
        return unnamed_columns(num_outputs)

    def _true_values(self, example: Example) -> list[float]:
        values = dict(example.values)
        if absent := [name for name in self.output_names if name not in values]:
            raise UserError(
                f"{example.path} has no number for {listing(absent)}. Name the table's numeric columns with "
                "--data-label-column."
            )
        return [values[name] for name in self.output_names]


def rank_correlation(predicted: np.ndarray, true: np.ndarray) -> float:
    """Spearman's, where ties share their mean rank. Predictions that are all equal score 0."""
    from scipy.stats import spearmanr

    return float(spearmanr(predicted, true).statistic) if np.ptp(predicted) > 0 else 0.0


def _error_metrics(errors: np.ndarray) -> dict[str, float]:
    return {"mae": float(np.abs(errors).mean()), "rmse": float(np.sqrt(np.square(errors).mean()))}
