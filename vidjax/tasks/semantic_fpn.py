"""Semantic FPN: Kirillov et al., "Panoptic Feature Pyramid Networks", CVPR 2019, as in mmsegmentation."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.errors import UserError
from vidjax.layers import BatchNorm, Conv3d, Dense, LayerNorm, Noise, StochasticModule
from vidjax.tasks.backbones import HasFeatureMaps


def resize_maps(maps: jax.Array, size: tuple[int, ...], method: str = "bilinear") -> jax.Array:
    """Resizes [..., H, W, C], with half-pixel centres."""
    return jax.image.resize(maps, (*maps.shape[:-3], *size, maps.shape[-1]), method, antialias=False)


class _ConvNormRelu(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs):
        init = nnx.initializers.variance_scaling(2.0, "fan_out", "normal")
        self.conv = Conv3d(inputs, outputs, (1, 3, 3), kernel_init=init, rngs=rngs)
        self.norm = BatchNorm(outputs, unbiased=True)

    def __call__(self, maps: jax.Array) -> jax.Array:
        return jax.nn.relu(self.norm(self.conv(maps)))


class SemanticFpn(StochasticModule):
    """Maps images [B, H, W, C] to logits [B, H/4, W/4, classes], from the backbone's `feature_maps`."""

    def __init__(
        self,
        backbone: Any,
        num_classes: int,
        *,
        neck_width: int,
        head_width: int,
        dropout: float,
        rngs: nnx.Rngs,
    ):
        if not isinstance(backbone, HasFeatureMaps):
            raise UserError(
                "Segmentation needs a backbone with `feature_maps` and `map_widths`, such as MorphMLP or "
                f"R3D, and {type(backbone).__name__} has none."
            )
        self.backbone = backbone
        self.dropout = dropout
        widths = backbone.map_widths
        conv = functools.partial(
            Conv3d, kernel_init=nnx.initializers.xavier_uniform(), bias_init=nnx.initializers.zeros, rngs=rngs
        )
        self.norms = nnx.List([LayerNorm(width, epsilon=1e-5, rngs=rngs) for width in widths])
        self.laterals = nnx.List([conv(width, neck_width, (1, 1, 1)) for width in widths])
        self.outputs = nnx.List([conv(neck_width, neck_width, (1, 3, 3)) for _ in widths])

        def make_level(level: int) -> nnx.List:
            """One convolution for each doubling on the way to stride 4, and at least one."""
            in_widths = [neck_width] + [head_width] * (level - 1)
            return nnx.List([_ConvNormRelu(in_width, head_width, rngs) for in_width in in_widths])

        self.levels = nnx.List([make_level(level) for level in range(len(widths))])
        self.classes = Dense(head_width, num_classes, kernel_init=nnx.initializers.normal(0.01), rngs=rngs)

    def __call__(self, images: jax.Array, *, key: jax.Array | None = None) -> jax.Array:
        self._require_key(key, self.dropout)
        pyramid = self._pyramid(self.backbone.feature_maps(images, key=key))
        features = self._merge(pyramid)[:, 0]  # [B, H/4, W/4, head_width]
        # Dropout of whole channels.
        noise = Noise(key, dropout_rate=self.dropout).at("channels")
        channel_mask = noise.dropout(jnp.ones((len(features), 1, 1, features.shape[-1])))
        return self.classes(features * channel_mask)

    def _pyramid(self, feature_maps: Sequence[jax.Array]) -> list[jax.Array]:
        """The FPN: each level's projection, plus the upsampled level above it."""
        maps = [
            lateral(norm(feature_map))
            for lateral, norm, feature_map in zip(self.laterals, self.norms, feature_maps, strict=True)
        ]
        for level in reversed(range(len(maps) - 1)):
            maps[level] += resize_maps(maps[level + 1], maps[level].shape[2:4], "nearest")
        return [output(level_map) for output, level_map in zip(self.outputs, maps, strict=True)]

    def _merge(self, pyramid: list[jax.Array]) -> jax.Array:
        """The segmentation branch: brings every level to stride 4, and sums them."""
        total = jnp.zeros((), pyramid[0].dtype)
        for level, (layers, values) in enumerate(zip(self.levels, pyramid, strict=True)):
            for layer in layers:
                values = layer(values)
                if level > 0:
                    height, width = values.shape[2:4]
                    values = resize_maps(values, (2 * height, 2 * width))
            total += resize_maps(values, pyramid[0].shape[2:4])
        return total
