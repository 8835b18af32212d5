"""What the training loop, evaluation and prediction ask of a task."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence

import jax
import numpy as np
from flax import nnx

from vidjax.data.examples import Example
from vidjax.errors import UserError


@dataclasses.dataclass(frozen=True)
class Prediction:
    path: str
    prediction: str
    score: float
    scores: dict[str, float] = dataclasses.field(repr=False)  # Every output, likeliest first.
    # The seconds of a window of a longer video.
    start: float | None = dataclasses.field(default=None, kw_only=True)
    end: float | None = dataclasses.field(default=None, kw_only=True)


class Task(abc.ABC):
    """A subclass takes `class_names`, and its own settings, as keyword arguments."""

    # The metric that chooses the best checkpoint, through `score`.
    main_metric: str
    # What each column of a target stands for. A flip exchanges the columns of mirrored names.
    output_names: Sequence[str]
    # What `vidjax plan` assumes, having no data.
    usual_num_outputs = 400
    # Whether the model gives an output for each of those names. If not, it gives features.
    names_outputs = True
    # Whether the model can be scored. If not, training holds nothing out.
    is_scored = True
    # Whether labels enter the loss. If not, its recordings may still be scored, and are counted.
    uses_labels = True
    # Whether an example's loss depends on the rest of its batch, which then cannot be split into parts.
    needs_whole_batch = False
    # How many training examples `with_references` gets before a split is scored.
    num_references = 0
    # The arguments that change what the head computes.
    head_arguments: tuple[str, ...] = ()
    # None if labels are classes. Otherwise the columns of numbers to read, which are () before it has data.
    numeric_columns: tuple[str, ...] | None = None

    @abc.abstractmethod
    def build_model(self, backbone: nnx.Module, rngs: nnx.Rngs) -> nnx.Module:
        """A module that holds the backbone as `.backbone` and maps a batch to outputs [B, K]."""

    def weights_from_data(self, examples: Sequence[Example]) -> dict[str, np.ndarray]:
        """Weights of the model, by name, that a new run takes from its training examples."""
        return {}

    @abc.abstractmethod
    def target(self, example: Example) -> np.ndarray:
        """The float32 target [K] of one example. Raises `UserError` for a label that it cannot encode."""

    @abc.abstractmethod
    def loss(
        self, model: nnx.Module, inputs: jax.Array, targets: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """The mean loss of a batch, and scalars to log. Mixup may have blended the targets."""

    def whole_batch_loss(
        self, model: nnx.Module, inputs: jax.Array, targets: jax.Array, key: jax.Array, recordings: jax.Array
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """What training calls if `needs_whole_batch`. Rows with equal `recordings` [B] show one recording."""
        return self.loss(model, inputs, targets, key)

    def with_class_weights(self, weights: np.ndarray) -> "Task":
        """The task whose loss counts each of `output_names` by its weight in [K]."""
        raise UserError(f"{type(self).__name__} takes no class_weights.")

    def balanced_weights(self, counts: np.ndarray) -> np.ndarray:
        """The weights [K] that make all classes count alike, given the sum of the training targets."""
        raise UserError(f"{type(self).__name__} cannot work out class_weights='balanced'.")

    def merge_views(self, outputs: np.ndarray) -> np.ndarray:
        """Reduces the outputs [views, K] of one example to [K]. The official ViViT averages logits."""
        return outputs.mean(axis=0)

    @abc.abstractmethod
    def predict(self, path: str, outputs: np.ndarray) -> Prediction:
        """Names the merged outputs [K] of one example."""

    def predict_example(self, example: Example, outputs: np.ndarray) -> Prediction:
        """The same, for a task that needs more of the example than its path."""
        return self.predict(example.path, outputs)

    @abc.abstractmethod
    def metrics(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        """Scores a whole split, from merged outputs [N, K] and targets [N, K]."""

    def score(self, metrics: Mapping[str, float]) -> float:
        """How good a split's metrics are, where higher is better. The best checkpoint has the highest."""
        return metrics[self.main_metric]

    def with_references(self, outputs: np.ndarray, targets: np.ndarray) -> "Task":
        """The task that scores a split, given the merged outputs and targets of some training examples."""
        return self

    def summarise(self, example: Example, outputs: np.ndarray) -> np.ndarray:
        """The row that evaluation keeps of one example's merged outputs, for `metrics` and `judge`."""
        return outputs

    def judge(self, example: Example, row: np.ndarray) -> tuple[str, str, float]:
        """The label, the prediction and its score, for predictions.csv and the report."""
        result = self.predict(example.path, row)
        return ";".join(example.labels), result.prediction, result.score

    def table_row(self, example: Example, row: np.ndarray) -> dict[str, str | float]:
        """The example's cells in predictions.csv, by heading."""
        label, prediction, score = self.judge(example, row)
        return {"label": label, "prediction": prediction, "score": float(f"{score:.7g}")}

    def class_scores(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        """The main metric for each class that the split has, for the report."""
        return {}

    @classmethod
    def numbered_classes(cls, num_outputs: int) -> tuple[str, ...]:
        """Class names for a checkpoint that stores none."""
        return tuple(map(str, range(num_outputs)))
