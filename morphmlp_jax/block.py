"""The MorphMLP block, and the other ways of wiring it that the paper compares."""

from collections.abc import Callable
from typing import Literal

import jax
from flax import nnx

from morphmlp_jax.morph_fc import Mlp, SpatialMorphFC, TemporalMorphFC
from vidjax.layers import LayerNorm, Noise

Wiring = Literal["skip", "time_space", "space_time", "parallel"]

NORM_EPSILON = 1e-5


def layer_norm(width: int, rngs: nnx.Rngs) -> LayerNorm:
    return LayerNorm(width, epsilon=NORM_EPSILON, rngs=rngs)


class Block(nnx.Module):
    """MorphFC_t and MorphFC_s, and then an MLP. Each has a LayerNorm before it.

    With t for the temporal layer and s for the spatial one, `wiring` chooses what the MLP gets:

        skip         x + s(x + t(x))                  the paper's "skip residual"
        time_space   u + s(u), with u = x + t(x)
        space_time   v + t(v), with v = x + s(x)
        parallel     x + t(x) + s(x)

    The image model has no temporal layer, and `make_temporal` is None. All wirings are then x + s(x).
    """

    def __init__(
        self,
        width: int,
        make_spatial: Callable[..., SpatialMorphFC],
        make_temporal: Callable[..., TemporalMorphFC] | None,
        *,
        wiring: Wiring = "skip",
        mlp_ratio: int = 3,
        rngs: nnx.Rngs,
    ):
        self.wiring = wiring
        self.temporal_norm = layer_norm(width, rngs) if make_temporal else None
        self.temporal = make_temporal(rngs=rngs) if make_temporal else None
        self.spatial_norm = layer_norm(width, rngs)
        self.spatial = make_spatial(rngs=rngs)
        self.mlp_norm = layer_norm(width, rngs)
        self.mlp = Mlp(width, mlp_ratio * width, width, rngs=rngs)

    def __call__(self, tokens: jax.Array, noise: Noise) -> jax.Array:
        """Maps [B, T, H, W, C] to the same shape."""
        if self.wiring == "skip":
            tokens = tokens + self._spatial_branch(self._add_temporal(tokens), noise)
        elif self.wiring == "time_space":
            tokens = self._add_temporal(tokens)
            tokens = tokens + self._spatial_branch(tokens, noise)
        elif self.wiring == "space_time":
            tokens = tokens + self._spatial_branch(tokens, noise)
            tokens = self._add_temporal(tokens)
        else:
            tokens = self._add_temporal(tokens) + self._spatial_branch(tokens, noise)

        mlp_branch = self.mlp(self.mlp_norm(tokens))
        return tokens + noise.at("mlp").drop_branch(mlp_branch, rescale=True)

    def _add_temporal(self, tokens: jax.Array) -> jax.Array:
        """x + t(x). As in the official code, stochastic depth never drops this branch."""
        if self.temporal is None or self.temporal_norm is None:
            return tokens
        return tokens + self.temporal(self.temporal_norm(tokens))

    def _spatial_branch(self, tokens: jax.Array, noise: Noise) -> jax.Array:
        """s(x), with stochastic depth."""
        branch = self.spatial(self.spatial_norm(tokens))
        return noise.at("space").drop_branch(branch, rescale=True)
