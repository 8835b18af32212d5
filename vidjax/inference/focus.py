"""Where a model looked: its attention, or else the activation map of the class that it named."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from vidjax.errors import UserError
from vidjax.hardware import matmul_precision
from vidjax.inference import drawing
from vidjax.model.backbone import HasAttentionMap, HasUnpooledFeatures
from vidjax.model.blueprint import Weights
from vidjax.model.description import Description
from vidjax.tasks import Classifier


class FocusPainter:
    """Draws a view above the same view under a heat map."""

    def __init__(self, description: Description):
        self._inputs = description.inputs
        self._focus = jax.jit(functools.partial(_focus, description))

    def __call__(self, weights: Weights, view: np.ndarray, column: int, caption: str) -> Image.Image:
        with matmul_precision(jnp.float32):
            batches = self._focus(weights, view[None], column)
        values, grid = jax.tree.map(lambda batch: np.asarray(batch[0]), batches)
        frames = self._inputs.draw(values)
        heat = self._inputs.spread(values, grid)
        pixels = drawing.to_pixels([frames, drawing.with_heat(frames, heat)])
        pixels = np.pad(pixels, [(0, 0)] * 3 + [(0, 3), (0, 0)], constant_values=255)  # Gaps between frames.
        return drawing.strips(pixels, [caption, "where the model looked"], max_columns=8)


def _focus(
    description: Description, weights: Weights, views: jax.Array, column: jax.Array
) -> tuple[Any, jax.Array]:
    """The views as floats, and a heat map [B, *grid] for the output in `column`."""
    model = description.blueprint.assemble(weights)
    inputs = description.inputs
    values = inputs.to_float(views)
    batch = inputs.normalise(values, jnp.float32)
    if isinstance(model.backbone, HasAttentionMap):
        return values, model.backbone.attention_map(batch)
    if not isinstance(model, Classifier) or not isinstance(model.backbone, HasUnpooledFeatures):
        raise UserError(
            "To draw where it looked, a model must be a classifier whose backbone has `attention_map` or "
            "`unpooled`."
        )
    # Grad-CAM, which under a linear head is each position's contribution to the class's lead over the others.
    features = model.backbone.unpooled(batch)

    def lead(features: jax.Array) -> jax.Array:
        logits = model.classify(features.mean(range(1, features.ndim - 1)))
        return jnp.sum(logits[:, column] - logits.mean(-1))

    return values, jnp.sum(features * jax.grad(lead)(features), axis=-1)
