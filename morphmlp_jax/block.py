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
    """With t for the temporal layer and s for the spatial one, each after its norm, the wirings are:

    skip: x + s(x + t(x));  time_space: u + s(u), u = x + t(x);  space_time: v + t(v), v = x + s(x);
    parallel: x + t(x) + s(x). An MLP follows. A block for pictures has no temporal layer.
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
        self.spatial_norm, self.spatial = layer_norm(width, rngs), make_spatial(rngs=rngs)
        self.mlp_norm, self.mlp = layer_norm(width, rngs), Mlp(width, mlp_ratio * width, width, rngs=rngs)

    def __call__(self, tokens: jax.Array, noise: Noise) -> jax.Array:
        def space(tokens: jax.Array) -> jax.Array:
            return noise.at("space").drop_branch(self.spatial(self.spatial_norm(tokens)), rescale=True)

        if self.wiring == "space_time":
            tokens = self._add_time(tokens + space(tokens))
        else:
            timed = self._add_time(tokens)
            branch = space(tokens if self.wiring == "parallel" else timed)
            tokens = (tokens if self.wiring == "skip" else timed) + branch
        return tokens + noise.at("mlp").drop_branch(self.mlp(self.mlp_norm(tokens)), rescale=True)

    def _add_time(self, tokens: jax.Array) -> jax.Array:
        if self.temporal is None or self.temporal_norm is None:
            return tokens
        return tokens + self.temporal(self.temporal_norm(tokens))
