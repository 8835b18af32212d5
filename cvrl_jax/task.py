"""Contrastive pretraining as a task, and the nearest-neighbour score that shows whether it works."""

from collections.abc import Sequence
from typing import Any

import einops
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from cvrl_jax.loss import contrast_metrics, info_nce
from vidjax.data import Example
from vidjax.errors import UserError
from vidjax.layers import BatchNorm, Dense, constrain_batch
from vidjax.tasks import Classification, Prediction, Task

_NUM_NEIGHBOURS = 20
_VOTE_TEMPERATURE = 0.07


class ProjectionHead(nnx.Module):
    """`depth` times Dense, batch norm and ReLU, and then a last Dense. It is discarded after pretraining."""

    def __init__(self, in_width: int, hidden_width: int, depth: int, out_width: int, *, rngs: nnx.Rngs):
        kernel_init = nnx.initializers.xavier_uniform()
        layers = []
        norms = []
        for _ in range(depth):
            layers.append(Dense(in_width, hidden_width, kernel_init=kernel_init, rngs=rngs))
            norms.append(BatchNorm(hidden_width, momentum=0.997))
            in_width = hidden_width
        layers.append(Dense(in_width, out_width, kernel_init=kernel_init, rngs=rngs))
        self.layers = nnx.List(layers)
        self.norms = nnx.List(norms)

    def __call__(self, features: jax.Array) -> jax.Array:
        *hidden_layers, last_layer = self.layers
        for layer, norm in zip(hidden_layers, self.norms, strict=True):
            features = jax.nn.relu(norm(layer(features)))
        return last_layer(features)


class Encoder(nnx.Module):
    """Calling it gives the backbone's features. Only the loss uses the projection head."""

    def __init__(self, backbone: Any, projection: ProjectionHead):
        self.backbone = backbone
        self.projection = projection

    def __call__(self, clips: jax.Array, *, key: jax.Array | None = None) -> jax.Array:
        return self.backbone(clips, key=key).astype(jnp.float32)


class Contrastive(Task):
    """InfoNCE between two clips of each video, for any video backbone. Its inputs are `ClipPairs`.

    Labels never enter the loss. If the data has them, validation classifies each clip by its nearest
    neighbours among the training clips.

    Args:
        hidden_depth: the number of layers of `hidden_width` in the projection head, before the last layer,
            which has `projection_width`.
        num_references: the largest number of training clips to search for neighbours. With 0, no videos are
            held out and there is no validation.
    """

    main_metric = "top1"
    needs_whole_batch = True
    names_outputs = False
    uses_labels = False
    head_arguments = ("hidden_width", "hidden_depth", "projection_width")

    def __init__(
        self,
        *,
        class_names: Sequence[str],
        temperature: float = 0.1,
        hidden_width: int = 2048,
        hidden_depth: int = 3,
        projection_width: int = 128,
        num_references: int = 10_000,
    ):
        if min(temperature, hidden_width, projection_width) <= 0:
            raise UserError("task.temperature, task.hidden_width and task.projection_width must be positive.")
        if min(hidden_depth, num_references) < 0:
            raise UserError("task.hidden_depth and task.num_references must be 0 or more.")
        self.output_names = tuple(class_names)
        self.temperature = temperature
        self.hidden_width = hidden_width
        self.hidden_depth = hidden_depth
        self.projection_width = projection_width
        self.num_references = num_references
        self.is_scored = len(class_names) > 1 and num_references > 0

    def build_model(self, backbone: Any, rngs: nnx.Rngs) -> Encoder:
        projection = ProjectionHead(
            backbone.width, self.hidden_width, self.hidden_depth, self.projection_width, rngs=rngs
        )
        return Encoder(backbone, projection)

    def target(self, example: Example) -> np.ndarray:
        return np.array([name in example.labels for name in self.output_names], np.float32)

    def loss(
        self, model: Any, inputs: jax.Array, targets: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """The loss when all videos in the batch come from different recordings."""
        return self.whole_batch_loss(model, inputs, targets, key, jnp.arange(len(targets)))

    def whole_batch_loss(
        self, model: Any, inputs: jax.Array, targets: jax.Array, key: jax.Array, recordings: jax.Array
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        if isinstance(inputs, dict) or inputs.ndim != 6:
            raise UserError(
                "The Contrastive task needs two clips of each video: set inputs to bind(ClipPairs)."
            )
        # Both clips go through the model in one pass, so that batch norm sees them together. They stay next
        # to each other in the batch, which keeps a pair on its device.
        clips = constrain_batch(einops.rearrange(inputs, "n two ... -> (n two) ..."))
        features = model(clips, key=key)
        projections = model.projection(features)
        # The loss takes all the first clips, and then all the second.
        projections = einops.rearrange(projections, "(n two) d -> (two n) d", two=2)
        loss = info_nce(projections, self.temperature, recordings)
        return loss, contrast_metrics(projections, self.temperature, recordings)

    def with_references(self, outputs: np.ndarray, targets: np.ndarray) -> Task:
        return NearestNeighbours(self.output_names, outputs, targets) if self.is_scored else self

    def predict(self, path: str, outputs: np.ndarray) -> Prediction:
        raise _no_classifier()

    def metrics(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        raise _no_classifier()


class NearestNeighbours(Classification):
    """A k-NN classifier. The 20 most similar references vote, each with the weight exp(cosine / 0.07)."""

    def __init__(self, class_names: Sequence[str], features: np.ndarray, targets: np.ndarray):
        super().__init__(class_names=class_names)
        self._reference_features = _unit_length(features)
        self._reference_targets = targets

    def target(self, example: Example) -> np.ndarray:
        """If an example has several labels, only the first counts."""
        return self._mark(example, example.labels[:1] or [example.only_label()])

    def merge_views(self, outputs: np.ndarray) -> np.ndarray:
        """Maps the features of one video's views [views, width] to the log of each class's votes."""
        similarities = self._reference_features @ _unit_length(outputs.mean(axis=0))
        nearest = np.argsort(-similarities, kind="stable")[:_NUM_NEIGHBOURS]
        weights = np.exp((similarities[nearest] - similarities.max()) / _VOTE_TEMPERATURE)
        votes = weights @ self._reference_targets[nearest]
        return np.log(votes + 1e-6)


def _unit_length(features: np.ndarray) -> np.ndarray:
    return features / np.maximum(np.linalg.norm(features, axis=-1, keepdims=True), 1e-6)


def _no_classifier() -> UserError:
    return UserError(
        "This model was pretrained without a classifier, so it cannot name a class. Train one with `vidjax "
        "train --config cvrl/probe_small --config.init.source=RUN ...`, or get features with `vidjax embed`."
    )
