"""What comes before each stage. Each maps [B, T, H, W, C] to a coarser grid, rounding its sides up."""

import math

import jax
import jax.numpy as jnp
from flax import nnx

from morphmlp_jax.block import layer_norm
from vidjax.layers import BatchNorm, Conv3d, TubeletEmbedding, gelu
from vidjax.layers.convolution import Triple


def _halving_conv(inputs: int, outputs: int, *, over_time: bool = False, rngs: nnx.Rngs) -> Conv3d:
    size, strides = ((3, 3, 3), (2, 2, 2)) if over_time else ((1, 3, 3), (1, 2, 2))
    bound = (math.prod(size) * inputs) ** -0.5

    def init(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        """PyTorch's default, for the bias too."""
        return jax.random.uniform(key, shape, minval=-bound, maxval=bound)

    return Conv3d(inputs, outputs, size, strides, kernel_init=init, bias_init=init, rngs=rngs)


class Stem(nnx.Module):
    """Two convolutions, which take a quarter of each side and, of a clip, half of the frames."""

    def __init__(self, channels: int, width: int, *, over_time: bool, rngs: nnx.Rngs):
        self.conv1 = _halving_conv(channels, width // 2, over_time=over_time, rngs=rngs)
        self.conv2 = _halving_conv(width // 2, width, rngs=rngs)
        self.norm1, self.norm2 = BatchNorm(width // 2, unbiased=True), BatchNorm(width, unbiased=True)

    def __call__(self, clips: jax.Array) -> jax.Array:
        return self.norm2(self.conv2(gelu(self.norm1(self.conv1(clips)), "erf")))


class Downsampling(nnx.Module):
    def __init__(self, inputs: int, width: int, *, rngs: nnx.Rngs):
        self.conv, self.norm = _halving_conv(inputs, width, rngs=rngs), layer_norm(width, rngs)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        return self.norm(self.conv(tokens))


class LinearPatches(nnx.Module):
    """In place of either, with no convolution: a linear map of patches that do not overlap."""

    def __init__(self, inputs: int, width: int, size: Triple, *, rngs: nnx.Rngs):
        self.size = size
        self.patches, self.norm = TubeletEmbedding(size, inputs, width, rngs=rngs), layer_norm(width, rngs)

    def __call__(self, clips: jax.Array) -> jax.Array:
        margins = [(0, -length % side) for length, side in zip(clips.shape[1:4], self.size, strict=True)]
        clips = jnp.pad(clips, [(0, 0), *margins, (0, 0)])
        tokens = self.norm(self.patches(clips))
        return tokens.reshape(*tokens.shape[:2], clips.shape[2] // self.size[1], -1, tokens.shape[-1])
