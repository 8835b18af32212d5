"""Which of a backbone's features `embed` gives: pooled, for each frame or for each token, and from where."""

import dataclasses
from typing import Any, Literal, cast

import jax
import numpy as np
from flax import nnx

from vidjax.errors import UserError, check_choice
from vidjax.layers import BlockStack
from vidjax.model.backbone import HasFeatureMaps, HasUnpooledFeatures

Level = Literal["pooled", "frames", "tokens"]

_GRID_AXES = 5  # [B, time, row, column, width]


@dataclasses.dataclass(frozen=True)
class Embedding:
    """Attributes:
    features: [width], [time, width] or [time, row, column, width], by level.
    start: with `end`, the seconds of a window.
    frame_times: for a video's frames or tokens, the second of each frame that the model was given.
    """

    path: str
    features: np.ndarray
    start: float | None = None
    end: float | None = None
    frame_times: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class FeatureChoice:
    """Maps a model and a normalised batch to features. `layer` counts blocks, or stages, from 1."""

    level: Level = "pooled"
    layer: int | None = None

    def __post_init__(self) -> None:
        check_choice("level", self.level, Level)

    def __call__(self, model: Any, batch: Any) -> jax.Array:
        if self.level == "pooled" and self.layer is None:
            return model.backbone(batch)
        tokens = self._tokens(model.backbone, batch)
        if self.level == "tokens":
            return tokens
        if tokens.ndim != _GRID_AXES:
            raise UserError(
                f"A {type(model.backbone).__name__}'s features have no time axis, so it gives only the "
                "levels pooled and tokens."
            )
        return tokens.mean(axis=(2, 3) if self.level == "frames" else (1, 2, 3))

    def _tokens(self, backbone: Any, batch: Any) -> jax.Array:
        name = type(backbone).__name__
        if self.layer is not None and isinstance(backbone, HasFeatureMaps):
            _check_layer(self.layer, len(backbone.map_widths), f"stages of this {name}")
            return backbone.feature_maps(batch)[self.layer - 1]
        if not isinstance(backbone, HasUnpooledFeatures):
            raise UserError(f"{name} does not define `unpooled`, so it gives only its pooled features.")
        if self.layer is None:
            return backbone.unpooled(batch)
        layers = nnx.iter_modules(cast(nnx.Module, backbone))
        stacks = [layer for _, layer in layers if isinstance(layer, BlockStack)]
        is_on_grid = jax.eval_shape(lambda: backbone.unpooled(batch)).ndim == _GRID_AXES
        if not (stacks and is_on_grid):
            raise UserError(f"A {name} has neither stages nor one stack of blocks to choose a layer from.")
        _check_layer(self.layer, stacks[0].depth, f"blocks of this {name}")
        stacks[0].keep_first(self.layer)
        return backbone.unpooled(batch)


def _check_layer(layer: int, count: int, what: str) -> None:
    if not 1 <= layer <= count:
        raise UserError(f"The layer must be from 1 to {count}, the {what}, not {layer}.")
