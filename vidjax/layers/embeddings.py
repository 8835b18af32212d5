"""Turns pixels into tokens."""

import math

import einops
import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.errors import UserError
from vidjax.layers.products import matmul


def as_clips(inputs: jax.Array, built_for: tuple[int, ...], model: str) -> jax.Array:
    """Checks a batch for a backbone that takes any size, and gives pictures a time axis."""
    if inputs.ndim != len(built_for) + 1 or inputs.shape[-1] != built_for[-1]:
        expected = "clips [B, T, H, W," if len(built_for) == 4 else "pictures [B, H, W,"
        raise UserError(
            f"This {model} takes {expected} {built_for[-1]}], but got an array of shape {inputs.shape}."
        )
    if not jnp.issubdtype(inputs.dtype, jnp.floating):
        raise UserError(f"{model} takes normalised floating-point values, not {inputs.dtype}.")
    return jnp.asarray(inputs) if inputs.ndim == 5 else jnp.asarray(inputs)[:, None]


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
        return matmul(tubelets, kernel.astype(clips.dtype)) + self.bias[...].astype(clips.dtype)
