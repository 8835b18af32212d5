"""Turns pixels into tokens."""

import math

import einops
import jax
import jax.numpy as jnp
from flax import nnx


class TubeletEmbedding(nnx.Module):
    """A convolution whose stride is its kernel, computed as one reshape and one matrix product."""

    def __init__(self, tubelet_size: tuple[int, int, int], channels: int, width: int, *, rngs: nnx.Rngs):
        shape = (*tubelet_size, channels, width)
        kernel = nnx.initializers.lecun_normal()(rngs.params(), (math.prod(shape[:-1]), width))
        self.kernel = nnx.Param(kernel.reshape(shape))
        self.bias = nnx.Param(jnp.zeros(width))

    def __call__(self, clips: jax.Array) -> jax.Array:
        """Maps [B, T, H, W, C] to [B, T/t, H/h * W/w, D]."""
        t, h, w, _, width = self.kernel.shape
        tubelets = einops.rearrange(
            clips, "b (nt t) (nh h) (nw w) c -> b nt (nh nw) (t h w c)", t=t, h=h, w=w
        )
        kernel = self.kernel[...].reshape(-1, width)
        return tubelets @ kernel.astype(clips.dtype) + self.bias[...].astype(clips.dtype)
