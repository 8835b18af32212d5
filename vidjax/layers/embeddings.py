"""Turns pixels into tokens."""

import math

import einops
import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.errors import UserError
from vidjax.layers.matmuls import matmul


def as_clips(inputs: jax.Array, built_for: tuple[int, ...], model: str) -> jax.Array:
    """Checks a batch for a backbone that takes any size, and gives images a time axis."""
    if inputs.ndim != len(built_for) + 1 or inputs.shape[-1] != built_for[-1]:
        expected = "clips [B, T, H, W," if len(built_for) == 4 else "images [B, H, W,"
        raise UserError(
            f"This {model} takes {expected} {built_for[-1]}], but got an array of shape {inputs.shape}."
        )
    if not jnp.issubdtype(inputs.dtype, jnp.floating):
        raise UserError(f"{model} takes normalised floating-point values, not {inputs.dtype}.")
    inputs = jnp.asarray(inputs)
    is_video = inputs.ndim == 5
    return inputs if is_video else inputs[:, None]


class TubeletEmbedding(nnx.Module):
    """A convolution whose stride is its kernel, computed as one reshape and one matmul."""

    def __init__(self, tubelet_size: tuple[int, int, int], channels: int, width: int, *, rngs: nnx.Rngs):
        shape = (*tubelet_size, channels, width)
        # Drawn as the matrix that it is used as, whose fan-in is a whole tubelet.
        kernel = nnx.initializers.lecun_normal()(rngs.params(), (math.prod(shape[:-1]), width))
        self.kernel = nnx.Param(kernel.reshape(shape))
        self.bias = nnx.Param(jnp.zeros(width))

    def __call__(self, clips: jax.Array) -> jax.Array:
        """Maps [B, T, H, W, C] to [B, T/t, H/h * W/w, D]."""
        t, h, w, _, width = self.kernel.shape
        tubelets = einops.rearrange(
            clips, "b (nt t) (nh h) (nw w) c -> b nt (nh nw) (t h w c)", t=t, h=h, w=w
        )
        kernel = self.kernel[...].reshape(-1, width).astype(clips.dtype)
        bias = self.bias[...].astype(clips.dtype)
        return matmul(tubelets, kernel) + bias
