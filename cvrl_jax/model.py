"""R3D, the 3-D ResNet of Qian et al., "Spatiotemporal Contrastive Video Representation Learning", CVPR 2021.

layer   kernels (time x height x width)   stride   output of R3D-50 for 16 x 224 x 224
stem    5x7x7                             2x2x2    8 x 112 x 112 x 64
pool    1x3x3 maximum                     1x2x2    8 x 56 x 56 x 64
res2    1x1x1, 1x3x3, 1x1x1               1x1x1    8 x 56 x 56 x 256
res3    1x1x1, 1x3x3, 1x1x1               1x2x2    8 x 28 x 28 x 512
res4    3x1x1, 1x3x3, 1x1x1               1x2x2    8 x 14 x 14 x 1024
res5    3x1x1, 1x3x3, 1x1x1               1x2x2    8 x 7 x 7 x 2048
mean                                               2048
"""

from typing import Literal

import jax
from flax import nnx

from vidjax.errors import UserError, check_choice
from vidjax.layers import BatchNorm, Conv3d, as_clips, constrain_batch, max_pool
from vidjax.layers.kernels.relu import stored_relu

Depth = Literal[14, 26, 50, 101, 152]
Padding = Literal["same", "symmetric"]
type Triple = tuple[int, int, int]  # (time, height, width)

# For each depth, the number of blocks in res2 to res5.
BLOCKS = {
    14: (1, 1, 1, 1),
    26: (2, 2, 2, 2),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}
_TEMPORAL_KERNELS = (1, 1, 3, 3)
_SPATIAL_STRIDES = (1, 2, 2, 2)
_EXPANSION = 4  # A block's output is this many times as wide as its bottleneck.


class ConvNorm(nnx.Module):
    """A convolution without a bias, and batch normalisation."""

    def __init__(
        self,
        in_width: int,
        out_width: int,
        kernel_size: Triple,
        strides: Triple = (1, 1, 1),
        *,
        padding: Padding,
        rngs: nnx.Rngs,
    ):
        self.conv = Conv3d(in_width, out_width, kernel_size, strides, padding=padding, rngs=rngs)
        self.norm = BatchNorm(out_width)

    def __call__(self, clips: jax.Array) -> jax.Array:
        return self.norm(self.conv(clips))


class Bottleneck(nnx.Module):
    """A residual block: a temporal convolution, a spatial one that has the stride, and a 1x1x1 expansion."""

    def __init__(
        self,
        in_width: int,
        width: int,
        *,
        temporal_kernel: int,
        stride: int,
        padding: Padding = "same",
        rngs: nnx.Rngs,
    ):
        out_width = _EXPANSION * width
        strides = (1, stride, stride)
        self.temporal = ConvNorm(in_width, width, (temporal_kernel, 1, 1), padding=padding, rngs=rngs)
        self.spatial = ConvNorm(width, width, (1, 3, 3), strides, padding=padding, rngs=rngs)
        self.expand = ConvNorm(width, out_width, (1, 1, 1), padding=padding, rngs=rngs)
        shortcut = None
        if stride > 1 or in_width != out_width:
            shortcut = ConvNorm(in_width, out_width, (1, 1, 1), strides, padding=padding, rngs=rngs)
        self.shortcut = shortcut

    def __call__(self, clips: jax.Array) -> jax.Array:
        branch = jax.nn.relu(self.temporal(clips))
        branch = jax.nn.relu(self.spatial(branch))
        branch = self.expand(branch)
        shortcut = clips if self.shortcut is None else self.shortcut(clips)
        return constrain_batch(stored_relu(branch + shortcut))


class R3D(nnx.Module):
    """Maps clips [B, T, H, W, C] of any size to features [B, width]. The defaults are the paper's R3D-50.

    Args:
        input_shape: the shape of one example. For images (H, W, C), or one frame, this is a 2-D ResNet.
        depth: 50, 101 and 152 are the paper's, and 14 and 26 are for laptops.
        blocks: the number of blocks in each of the four stages, in place of the depth's.
        stem_width: 64, or 128 for the paper's "2x". The features are 32 times as wide.
        padding: TensorFlow's "same", or "symmetric" for weights from PyTorch.
        zero_init_residual: starts each block equal to its shortcut. The official code does not.
    """

    head_std = 0.01

    def __init__(
        self,
        *,
        input_shape: tuple[int, ...] = (16, 224, 224, 3),
        depth: Depth = 50,
        blocks: tuple[int, int, int, int] | None = None,
        stem_width: int = 64,
        padding: Padding = "same",
        zero_init_residual: bool = False,
        rngs: nnx.Rngs,
    ):
        check_choice("depth", depth, Depth)
        check_choice("padding", padding, Padding)
        blocks = blocks or BLOCKS[depth]
        if len(blocks) != 4 or min(*blocks, stem_width) < 1:
            raise UserError(
                f"R3D needs four positive blocks and a positive stem_width, not {blocks} and {stem_width}."
            )
        self.input_shape = tuple(input_shape)
        self.padding = padding
        self.remat = False  # The trainer sets this, to recompute each block in the backward pass.

        is_video = len(input_shape) == 4 and input_shape[0] > 1
        stem_kernel = (5, 7, 7) if is_video else (1, 7, 7)
        stem_strides = (2, 2, 2) if is_video else (1, 2, 2)
        self.stem = ConvNorm(
            input_shape[-1], stem_width, stem_kernel, stem_strides, padding=padding, rngs=rngs
        )

        stages = []
        map_widths = []
        in_width = stem_width
        for stage, num_blocks in enumerate(blocks):
            width = stem_width * 2**stage
            stage_blocks = []
            for index in range(num_blocks):
                block = Bottleneck(
                    in_width,
                    width,
                    temporal_kernel=_TEMPORAL_KERNELS[stage] if is_video else 1,
                    stride=_SPATIAL_STRIDES[stage] if index == 0 else 1,
                    padding=padding,
                    rngs=rngs,
                )
                if zero_init_residual:
                    block.expand.norm.scale[...] *= 0
                stage_blocks.append(block)
                in_width = _EXPANSION * width
            stages.append(nnx.List(stage_blocks))
            map_widths.append(in_width)
        self.stages = nnx.List(stages)
        self.map_widths = tuple(map_widths)
        self.width = map_widths[-1]

    def __call__(self, clips: jax.Array, *, key: jax.Array | None = None) -> jax.Array:
        """Pooled features [B, width]. Nothing here is random, so `key` is unused."""
        return self.unpooled(clips).mean(axis=(1, 2, 3))

    def unpooled(self, clips: jax.Array, *, key: jax.Array | None = None) -> jax.Array:
        """Features [B, time, row, column, width]."""
        return self.feature_maps(clips)[-1]

    def feature_maps(self, clips: jax.Array, *, key: jax.Array | None = None) -> list[jax.Array]:
        """Each stage's output [B, time, row, column, stage width], at strides 4, 8, 16 and 32."""
        features = self.stem(as_clips(clips, self.input_shape, "R3D"))
        # The official code applies the ReLU first. The two commute, and this order is less work.
        features = max_pool(features, (1, 3, 3), (1, 2, 2), self.padding)
        features = jax.nn.relu(features)

        maps = []
        for stage in self.stages:
            for block in stage:
                features = nnx.remat(_call_block)(block, features) if self.remat else block(features)
            maps.append(features)
        return maps


def _call_block(block: Bottleneck, features: jax.Array) -> jax.Array:
    """Takes the block as an argument, so that `nnx.remat` passes on the updates to its batch statistics."""
    return block(features)
