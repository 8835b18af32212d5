"""Where a model looked: its attention, or else the activation map of the class that it named."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from vidjax.errors import UserError
from vidjax.hardware import matmul_precision
from vidjax.inference import drawing as pictures
from vidjax.model.blueprint import Weights
from vidjax.model.description import Description
from vidjax.tasks import Classifier


class FocusPainter:
    """A backbone can define `attention_map(inputs)`: weights [B, *grid] over its input's own axes."""

    def __init__(self, description: Description):
        self._inputs = description.inputs
        self._focus = jax.jit(functools.partial(_focus, description))

    def __call__(self, weights: Weights, view: np.ndarray, column: int, caption: str) -> Image.Image:
        with matmul_precision(jnp.float32):
            batches = self._focus(weights, view[None], column)
        values, grid = jax.tree.map(lambda batch: np.asarray(batch[0]), batches)
        frames, heat = self._inputs.draw(values), self._inputs.spread(values, grid)
        pixels = pictures.to_pixels([frames, pictures.with_heat(frames, heat)])
        pixels = np.pad(pixels, [(0, 0)] * 3 + [(0, 3), (0, 0)], constant_values=255)  # Parts the frames.
        return pictures.strips(pixels, [caption, "where the model looked"], max_columns=8)


def _focus(
    description: Description, weights: Weights, views: jax.Array, column: jax.Array
) -> tuple[Any, jax.Array]:
    model, inputs = description.blueprint.assemble(weights), description.inputs
    values = inputs.to_float(views)
    batch = inputs.normalise(values, jnp.float32)
    if hasattr(model.backbone, "attention_map"):
        return values, model.backbone.attention_map(batch)
    if not isinstance(model, Classifier) or not hasattr(model.backbone, "unpooled"):
        raise UserError(
            "To draw where it looked, a model must be a classifier whose backbone has `attention_map` or "
            "`unpooled`."
        )
    # Grad-CAM, which under a linear head is each place's share of the class's lead over the others.
    features = model.backbone.unpooled(batch)

    def lead(features: jax.Array) -> jax.Array:
        logits = model.classify(features.mean(range(1, features.ndim - 1)))
        return jnp.sum(logits[:, column] - logits.mean(-1))

    return values, jnp.sum(features * jax.grad(lead)(features), axis=-1)
