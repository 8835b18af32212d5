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

_NUM_NEIGHBOURS, _VOTE_TEMPERATURE = 20, 0.07


class ProjectionHead(nnx.Module):
    def __init__(self, inputs: int, width: int, depth: int, outputs: int, *, rngs: nnx.Rngs):
        sizes = zip((inputs, *[width] * depth), (*[width] * depth, outputs), strict=True)
        init = nnx.initializers.xavier_uniform()
        self.layers = nnx.List([Dense(*size, kernel_init=init, rngs=rngs) for size in sizes])
        self.norms = nnx.List([BatchNorm(width, momentum=0.997) for _ in range(depth)])

    def __call__(self, features: jax.Array) -> jax.Array:
        for layer, norm in zip(self.layers, self.norms, strict=False):
            features = jax.nn.relu(norm(layer(features)))
        return self.layers[-1](features)


class Encoder(nnx.Module):
    """Calling it gives the backbone's features. Only the loss uses the projection head."""

    def __init__(self, backbone: Any, projection: ProjectionHead):
        self.backbone, self.projection = backbone, projection

    def __call__(self, clips: jax.Array, *, key: jax.Array | None = None) -> jax.Array:
        return self.backbone(clips, key=key).astype(jnp.float32)


class Contrastive(Task):
    """InfoNCE between two clips of each video, for any video backbone. Its inputs are `ClipPairs`.

    Labels never enter the loss. If the data has them, validation names each clip by its nearest neighbours
    among the training clips.

    Args:
        hidden_depth: layers of `hidden_width` in the projection head, before the one of `projection_width`.
        num_references: the most training clips to search. With 0, nothing is held out or scored.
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
        if min(temperature, hidden_width, projection_width) <= 0 or min(hidden_depth, num_references) < 0:
            raise UserError(
                "task.temperature and the widths must be positive, and the other fields 0 or more."
            )
        self.output_names, self.temperature = tuple(class_names), temperature
        self._head_sizes = (hidden_width, hidden_depth, projection_width)
        self.num_references, self.is_scored = num_references, len(class_names) > 1 and num_references > 0

    def build_model(self, backbone: Any, rngs: nnx.Rngs) -> Encoder:
        return Encoder(backbone, ProjectionHead(backbone.width, *self._head_sizes, rngs=rngs))

    def target(self, example: Example) -> np.ndarray:
        return np.array([name in example.labels for name in self.output_names], np.float32)

    def loss(
        self, model: Any, inputs: jax.Array, targets: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """Takes every row for a different recording."""
        return self.whole_batch_loss(model, inputs, targets, key, jnp.arange(len(targets)))

    def whole_batch_loss(
        self, model: Any, inputs: jax.Array, targets: jax.Array, key: jax.Array, recordings: jax.Array
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        if getattr(inputs, "ndim", 0) != 6:
            raise UserError(
                "The Contrastive task needs two clips of each video: set inputs to bind(ClipPairs)."
            )
        # One pass, so that batch norm sees both clips. In this order a pair stays on its device.
        clips = constrain_batch(einops.rearrange(inputs, "n two ... -> (n two) ..."))
        projections = einops.rearrange(
            model.projection(model(clips, key=key)), "(n two) d -> (two n) d", two=2
        )
        loss = info_nce(projections, self.temperature, recordings)
        return loss, contrast_metrics(projections, self.temperature, recordings)

    def with_references(self, outputs: np.ndarray, targets: np.ndarray) -> Task:
        return NearestNeighbours(self.output_names, outputs, targets) if self.is_scored else self

    def predict(self, path: str, outputs: np.ndarray) -> Prediction:
        raise _no_classifier()

    def metrics(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        raise _no_classifier()


class NearestNeighbours(Classification):
    """The 20 references nearest by cosine vote, each with the weight exp(similarity / 0.07)."""

    def __init__(self, class_names: Sequence[str], features: np.ndarray, targets: np.ndarray):
        super().__init__(class_names=class_names)
        self._directions, self._targets = _direction(features), targets

    def target(self, example: Example) -> np.ndarray:
        """Of several labels, the first counts."""
        return self._mark(example, example.labels[:1] or [example.only_label()])

    def merge_views(self, outputs: np.ndarray) -> np.ndarray:
        similarities = self._directions @ _direction(outputs.mean(axis=0))
        nearest = np.argsort(-similarities, kind="stable")[:_NUM_NEIGHBOURS]
        weights = np.exp((similarities[nearest] - similarities.max()) / _VOTE_TEMPERATURE)
        return np.log(weights @ self._targets[nearest] + 1e-6)


def _direction(features: np.ndarray) -> np.ndarray:
    return features / np.maximum(np.linalg.norm(features, axis=-1, keepdims=True), 1e-6)


def _no_classifier() -> UserError:
    return UserError(
        "This model was pretrained without a classifier, so it cannot name a class. Train one with `vidjax "
        "train --config cvrl/probe_small --config.init.source=RUN ...`, or get features with `vidjax embed`."
    )
