"""R3D, from Qian et al., "Spatiotemporal Contrastive Video Representation Learning", CVPR 2021."""

from typing import Literal

import jax
from flax import nnx

from vidjax.errors import UserError, check_choice
from vidjax.layers import BatchNorm, Conv3d, as_clips, constrain_batch, max_pool
from vidjax.layers.convolution import Padding, Triple

Depth = Literal[14, 26, 50, 101, 152]

BLOCKS = {14: (1, 1, 1, 1), 26: (2, 2, 2, 2), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
_EXPANSION = 4


class ConvNorm(nnx.Module):
    def __init__(
        self, inputs: int, outputs: int, size: Triple, strides: Triple, padding: Padding, rngs: nnx.Rngs
    ):
        self.conv = Conv3d(inputs, outputs, size, strides, padding=padding, rngs=rngs)
        self.norm = BatchNorm(outputs)

    def __call__(self, clips: jax.Array) -> jax.Array:
        return self.norm(self.conv(clips))


class Bottleneck(nnx.Module):
    """Over time, then over space with the stride, then to four times the width."""

    def __init__(
        self,
        inputs: int,
        width: int,
        *,
        temporal_kernel: int,
        stride: int,
        padding: Padding = "same",
        rngs: nnx.Rngs,
    ):
        one, strides, outputs = (1, 1, 1), (1, stride, stride), _EXPANSION * width
        self.temporal = ConvNorm(inputs, width, (temporal_kernel, 1, 1), one, padding, rngs)
        self.spatial = ConvNorm(width, width, (1, 3, 3), strides, padding, rngs)
        self.expand = ConvNorm(width, outputs, one, one, padding, rngs)
        is_projected = stride > 1 or inputs != outputs
        self.shortcut = ConvNorm(inputs, outputs, one, strides, padding, rngs) if is_projected else None

    def __call__(self, clips: jax.Array) -> jax.Array:
        branch = self.expand(jax.nn.relu(self.spatial(jax.nn.relu(self.temporal(clips)))))
        return constrain_batch(
            jax.nn.relu(branch + (clips if self.shortcut is None else self.shortcut(clips)))
        )


class R3D(nnx.Module):
    """Maps clips [B, T, H, W, C] of any size to features [B, width].

    An argument left as None is taken from the checkpoint that the model starts from, if there is one, and
    otherwise from the paper's R3D-50. Built for pictures (H, W, C) or for one frame, it is a 2-D ResNet.

    Args:
        depth: 50, 101 and 152 are the paper's, and 14 and 26 are for laptops.
        blocks: in each of the four stages, in place of `depth`.
        stem_width: 64, or 128 for the paper's "2x". The features are 32 times as wide.
        padding: TensorFlow's "same", or "symmetric" for weights from PyTorch.
        zero_init_residual: starts each block as its shortcut. The official code does not.
    """

    size_arguments = ("depth", "blocks")
    head_std = 0.01

    def __init__(
        self,
        *,
        input_shape: tuple[int, ...] = (16, 224, 224, 3),
        depth: Depth | None = None,
        blocks: tuple[int, int, int, int] | None = None,
        stem_width: int | None = None,
        padding: Padding | None = None,
        zero_init_residual: bool = False,
        rngs: nnx.Rngs,
    ):
        check_choice("depth", depth := depth or 50, Depth)
        check_choice("padding", padding := padding or "same", Padding)
        blocks, stem_width = blocks or BLOCKS[depth], 64 if stem_width is None else stem_width
        if len(blocks) != 4 or min(*blocks, stem_width) < 1:
            raise UserError(
                f"R3D needs four positive blocks and a positive stem_width, not {blocks} and {stem_width}."
            )
        is_video = len(input_shape) == 4 and input_shape[0] > 1
        self.input_shape, self.padding = tuple(input_shape), padding
        self.remat = False  # Set from outside.
        self.stem = ConvNorm(
            input_shape[-1], stem_width, (5 if is_video else 1, 7, 7), (1 + is_video, 2, 2), padding, rngs
        )
        self.map_widths = tuple(_EXPANSION * stem_width * 2**stage for stage in range(4))
        self.width = self.map_widths[-1]

        def make_block(stage: int, index: int) -> Bottleneck:
            block = Bottleneck(
                (stem_width, *self.map_widths)[stage + bool(index)],
                stem_width * 2**stage,
                temporal_kernel=3 if is_video and stage >= 2 else 1,
                stride=2 if stage and not index else 1,
                padding=padding,
                rngs=rngs,
            )
            if zero_init_residual:
                block.expand.norm.scale[...] *= 0
            return block

        self.stages = nnx.List(
            [nnx.List([make_block(stage, index) for index in range(blocks[stage])]) for stage in range(4)]
        )

    def __call__(self, clips: jax.Array, *, key: jax.Array | None = None) -> jax.Array:
        return self.unpooled(clips).mean(axis=(1, 2, 3))

    def unpooled(self, clips: jax.Array, *, key: jax.Array | None = None) -> jax.Array:
        """Features [B, time, row, column, width]."""
        return self.feature_maps(clips)[-1]

    def feature_maps(self, clips: jax.Array, *, key: jax.Array | None = None) -> list[jax.Array]:
        """Each stage's output [B, time, row, column, map width], at strides 4, 8, 16 and 32."""
        values = self.stem(as_clips(clips, self.input_shape, "R3D"))
        # ReLU commutes with the maximum, and after it there is a quarter as much to do.
        values, maps = jax.nn.relu(max_pool(values, (1, 3, 3), (1, 2, 2), self.padding)), []
        run = nnx.remat(Bottleneck.__call__) if self.remat else Bottleneck.__call__
        for stage in self.stages:
            for block in stage:
                values = run(block, values)
            maps.append(values)
        return maps
