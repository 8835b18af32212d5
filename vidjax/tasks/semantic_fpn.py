"""Semantic FPN: Kirillov et al., "Panoptic Feature Pyramid Networks", CVPR 2019, as in mmsegmentation."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.errors import UserError
from vidjax.layers import BatchNorm, Conv3d, Dense, LayerNorm, Noise


def resize_maps(maps: jax.Array, size: tuple[int, ...], method: str = "bilinear") -> jax.Array:
    """Resizes [..., H, W, C], with half-pixel centres."""
    return jax.image.resize(maps, (*maps.shape[:-3], *size, maps.shape[-1]), method, antialias=False)


class _Unit(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs):
        init = nnx.initializers.variance_scaling(2.0, "fan_out", "normal")
        self.conv = Conv3d(inputs, outputs, (1, 3, 3), kernel_init=init, rngs=rngs)
        self.norm = BatchNorm(outputs, unbiased=True)

    def __call__(self, maps: jax.Array) -> jax.Array:
        return jax.nn.relu(self.norm(self.conv(maps)))


class SemanticFpn(nnx.Module):
    """Maps pictures [B, H, W, C] to logits [B, H/4, W/4, classes], from the backbone's `feature_maps`."""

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
        if not hasattr(backbone, "feature_maps"):
            raise UserError(
                f"Segmentation needs a backbone with `feature_maps`, such as MorphMLP or R3D, and "
                f"{type(backbone).__name__} has none."
            )
        self.backbone, self.dropout = backbone, dropout
        widths = backbone.map_widths
        conv = functools.partial(
            Conv3d, kernel_init=nnx.initializers.xavier_uniform(), bias_init=nnx.initializers.zeros, rngs=rngs
        )
        self.norms = nnx.List([LayerNorm(width, epsilon=1e-5, rngs=rngs) for width in widths])
        self.laterals = nnx.List([conv(width, neck_width, (1, 1, 1)) for width in widths])
        self.outputs = nnx.List([conv(neck_width, neck_width, (1, 3, 3)) for _ in widths])
        self.levels = nnx.List(
            [
                nnx.List(
                    [
                        _Unit(head_width if index else neck_width, head_width, rngs)
                        for index in range(max(level, 1))
                    ]
                )
                for level in range(len(widths))
            ]
        )
        self.classes = Dense(head_width, num_classes, kernel_init=nnx.initializers.normal(0.01), rngs=rngs)

    def __call__(self, pictures: jax.Array, *, key: jax.Array | None = None) -> jax.Array:
        maps = self.backbone.feature_maps(pictures, key=key)
        maps = [
            lateral(norm(level)) for lateral, norm, level in zip(self.laterals, self.norms, maps, strict=True)
        ]
        for level in reversed(range(len(maps) - 1)):
            maps[level] += resize_maps(maps[level + 1], maps[level].shape[2:4], "nearest")
        total = jnp.zeros((), maps[0].dtype)
        for level, (units, output) in enumerate(zip(self.levels, self.outputs, strict=True)):
            values = output(maps[level])
            for unit in units:
                values = unit(values)
                values = resize_maps(values, (2 * values.shape[2], 2 * values.shape[3])) if level else values
            total += resize_maps(values, maps[0].shape[2:4])
        channels = jnp.ones((len(total), 1, 1, total.shape[-1]))
        channels = Noise(key, dropout_rate=self.dropout).at("channels").dropout(channels)
        return self.classes(total[:, 0] * channels)
