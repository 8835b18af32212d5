"""MorphFC: fully connected layers over chunks of neighbouring tokens. Tokens are [B, T, H, W, C]."""

import functools
from collections.abc import Sequence
from typing import Literal

import einops
import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.layers import Dense, gelu

Branch = Literal["vertical", "horizontal", "strided", "channel"]
Combination = Literal["gate", "sum"]
TemporalInit = Literal["zero_mixing", "official"]

dense = functools.partial(Dense, kernel_init=nnx.initializers.normal(0.02))


class Mlp(nnx.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int, *, rngs: nnx.Rngs):
        self.hidden, self.out = dense(inputs, hidden, rngs=rngs), dense(hidden, outputs, rngs=rngs)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        return self.out(gelu(self.hidden(tokens), "erf"))


class SpatialMorphFC(nnx.Module):
    """Mixes each frame along several branches, weighs them for each clip and channel, and projects.

    A chunk is `chunk_length` tokens of the flattened frame: consecutive down the columns ("vertical") or
    along the rows ("horizontal"), or spread evenly over the whole frame ("strided").
    """

    def __init__(
        self,
        width: int,
        chunk_length: int,
        branches: Sequence[Branch],
        combination: Combination = "gate",
        *,
        rngs: nnx.Rngs,
    ):
        self.chunk_length, self.order = chunk_length, tuple(branches)
        self.branches = nnx.Dict({name: dense(width, width, rngs=rngs) for name in branches})
        is_gated = combination == "gate" and len(branches) > 1
        self.gate = Mlp(width, max(1, width // 4), len(branches) * width, rngs=rngs) if is_gated else None
        self.out = dense(width, width, rngs=rngs)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        mixed = [self._mix(name, tokens) for name in self.order]
        if self.gate is not None:
            scores = self.gate(jnp.stack([branch.mean((1, 2, 3), jnp.float32) for branch in mixed]).sum(0))
            shares = jax.nn.softmax(einops.rearrange(scores, "b (c k) -> k b 1 1 1 c", k=len(mixed)), axis=0)
            mixed = [branch * share.astype(tokens.dtype) for branch, share in zip(mixed, shares, strict=True)]
        return self.out(sum(mixed[1:], mixed[0]))

    def _mix(self, branch: Branch, tokens: jax.Array) -> jax.Array:
        if branch == "channel":
            return self.branches[branch](tokens)
        _, _, rows, columns, _ = tokens.shape
        frame = "(w h)" if branch == "vertical" else "(h w)"
        chunks = "(l m)" if branch == "strided" else "(m l)"
        # A chunk has as many channel groups as tokens, so that each matrix is C x C.
        sizes = {"l": self.chunk_length, "g": self.chunk_length}
        flat = einops.rearrange(tokens, f"b t h w c -> b t {frame} c")
        flat = jnp.pad(flat, ((0, 0), (0, 0), (0, -(rows * columns) % self.chunk_length), (0, 0)))
        flat = self.branches[branch](einops.rearrange(flat, f"b t {chunks} (g d) -> b t m g (l d)", **sizes))
        flat = einops.rearrange(flat, f"b t m g (l d) -> b t {chunks} (g d)", **sizes)
        return einops.rearrange(flat[:, :, : rows * columns], f"b t {frame} c -> b t h w c", h=rows)


class TemporalMorphFC(nnx.Module):
    """Mixes all time steps of one place, in groups of channels, and projects. It starts as zero.

    The official projection starts as all ones. That adds the same value to every channel, which the next
    LayerNorm removes, so neither matrix gets a gradient.
    """

    def __init__(
        self, width: int, num_steps: int, groups: int, init: TemporalInit = "zero_mixing", *, rngs: nnx.Rngs
    ):
        self.groups, size = groups, num_steps * width // groups
        self.mlp_t = Dense(size, size, kernel_init=nnx.initializers.zeros, rngs=rngs)
        options = {"kernel_init": nnx.initializers.ones} if init == "official" else {}
        self.out = dense(width, width, rngs=rngs, **options)  # type: ignore[arg-type]

    def __call__(self, tokens: jax.Array) -> jax.Array:
        tracks = self.mlp_t(einops.rearrange(tokens, "b t h w (g d) -> b h w g (t d)", g=self.groups))
        return self.out(einops.rearrange(tracks, "b h w g (t d) -> b t h w (g d)", t=tokens.shape[1]))
