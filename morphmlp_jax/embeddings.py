"""The patch embedding before each stage. Each maps [B, T, H, W, C] to a coarser grid, rounding sizes up."""

import math

import einops
import jax
import jax.numpy as jnp
from flax import nnx

from morphmlp_jax.block import layer_norm
from vidjax.layers import BatchNorm, Conv3d, TubeletEmbedding, gelu


class Stem(nnx.Module):
    """Before stage 1: two convolutions that divide height and width by 4. `over_time` halves the frames."""

    def __init__(self, channels: int, width: int, *, over_time: bool, rngs: nnx.Rngs):
        self.conv1 = _strided_conv(channels, width // 2, over_time=over_time, rngs=rngs)
        self.norm1 = BatchNorm(width // 2, unbiased=True)
        self.conv2 = _strided_conv(width // 2, width, over_time=False, rngs=rngs)
        self.norm2 = BatchNorm(width, unbiased=True)

    def __call__(self, clips: jax.Array) -> jax.Array:
        hidden = gelu(self.norm1(self.conv1(clips)), "erf")
        return self.norm2(self.conv2(hidden))


class Downsampling(nnx.Module):
    """Before stages 2 to 4: a convolution that halves height and width."""

    def __init__(self, in_width: int, width: int, *, rngs: nnx.Rngs):
        self.conv = _strided_conv(in_width, width, over_time=False, rngs=rngs)
        self.norm = layer_norm(width, rngs)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        return self.norm(self.conv(tokens))


class LinearPatches(nnx.Module):
    """Replaces either of the above by a linear map of patches that do not overlap."""

    def __init__(self, in_width: int, width: int, patch_size: tuple[int, int, int], *, rngs: nnx.Rngs):
        self.patch_size = patch_size
        self.patches = TubeletEmbedding(patch_size, in_width, width, rngs=rngs)
        self.norm = layer_norm(width, rngs)

    def __call__(self, clips: jax.Array) -> jax.Array:
        lengths = clips.shape[1:4]
        padding = [(0, -length % size) for length, size in zip(lengths, self.patch_size, strict=True)]
        clips = jnp.pad(clips, [(0, 0), *padding, (0, 0)])
        tokens = self.norm(self.patches(clips))
        num_rows = clips.shape[2] // self.patch_size[1]
        return einops.rearrange(tokens, "b t (h w) c -> b t h w c", h=num_rows)


def _strided_conv(in_width: int, out_width: int, *, over_time: bool, rngs: nnx.Rngs) -> Conv3d:
    """A 3x3 convolution of stride 2, or 3x3x3 if `over_time`."""
    kernel_size = (3, 3, 3) if over_time else (1, 3, 3)
    strides = (2, 2, 2) if over_time else (1, 2, 2)
    bound = (math.prod(kernel_size) * in_width) ** -0.5

    def pytorch_init(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.uniform(key, shape, minval=-bound, maxval=bound)

    return Conv3d(
        in_width, out_width, kernel_size, strides, kernel_init=pytorch_init, bias_init=pytorch_init, rngs=rngs
    )
