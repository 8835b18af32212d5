"""The paper's MorphFC_s and MorphFC_t: fully connected layers over chunks of neighbouring tokens.

Tokens are [B, T, H, W, C]. Both layers split the channels into groups, and mix one group of several tokens
with one matrix.
"""

from collections.abc import Sequence
from typing import Literal

import einops
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from vidjax.layers import Dense, gelu

Branch = Literal["vertical", "horizontal", "strided", "channel"]
Combination = Literal["gate", "sum"]
TemporalInit = Literal["zero_mixing", "official"]

kernel_init = nnx.initializers.normal(0.02)


class Mlp(nnx.Module):
    def __init__(self, in_width: int, hidden_width: int, out_width: int, *, rngs: nnx.Rngs):
        self.hidden = Dense(in_width, hidden_width, kernel_init=kernel_init, rngs=rngs)
        self.out = Dense(hidden_width, out_width, kernel_init=kernel_init, rngs=rngs)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        return self.out(gelu(self.hidden(tokens), "erf"))


class SpatialMorphFC(nnx.Module):
    """MorphFC_s: mixes each frame in several branches, combines the branches, and projects the result.

    A chunk is `chunk_length` tokens of the flattened frame. The branches differ in which tokens those are:

        horizontal   consecutive tokens along the rows, running on into the next row
        vertical     consecutive tokens down the columns, running on into the next column
        strided      tokens spread evenly over the whole frame, as in the official code's last stage
        channel      no chunks: a linear layer on each token

    The official code combines them with a learned gate. `combination="sum"` adds them.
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
        self.chunk_length = chunk_length
        self.branch_names = tuple(branches)  # In the order of the gate's outputs.
        self.branches = nnx.Dict(
            {name: Dense(width, width, kernel_init=kernel_init, rngs=rngs) for name in branches}
        )
        is_gated = combination == "gate" and len(branches) > 1
        self.gate = Mlp(width, max(1, width // 4), len(branches) * width, rngs=rngs) if is_gated else None
        self.out = Dense(width, width, kernel_init=kernel_init, rngs=rngs)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        outputs = []
        means = []
        for name in self.branch_names:
            output, mean = self._mix_channels(tokens) if name == "channel" else self._mix_chunks(name, tokens)
            # As one sequence: the gate's gradient sums over it, and XLA transposes to sum over three axes.
            outputs.append(einops.rearrange(output, "b t h w c -> b (t h w) c"))
            means.append(mean)

        if self.gate is not None:
            # A softmax over the k branches, for each clip and channel, from the mean of the branches' sum.
            scores = self.gate(jnp.stack(means).sum(axis=0))
            scores = einops.rearrange(scores, "b (c k) -> k b 1 c", k=len(outputs))
            weights = jax.nn.softmax(scores, axis=0).astype(tokens.dtype)
            outputs = [output * weight for output, weight in zip(outputs, weights, strict=True)]

        combined = sum(outputs[1:], start=outputs[0])
        return self.out(combined).reshape(tokens.shape)

    def _mix_channels(self, tokens: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The channel branch's output, and its mean [B, C] over each clip."""
        output = self.branches["channel"](tokens)
        return output, output.mean(axis=(1, 2, 3), dtype=jnp.float32)

    def _mix_chunks(self, branch: Branch, tokens: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Another branch's output and mean. There are m chunks of l tokens, and g groups of d channels."""
        _, num_steps, num_rows, num_columns, width = tokens.shape
        num_tokens = num_rows * num_columns
        frame = "(w h)" if branch == "vertical" else "(h w)"
        sequence = "(l m)" if branch == "strided" else "(m l)"
        # There are as many groups as tokens in a chunk, so l * d = C and the matrix is C x C.
        sizes = {"l": self.chunk_length, "g": self.chunk_length}

        flat = einops.rearrange(tokens, f"b t h w c -> b t {frame} c")
        # The official code takes only frames that are a whole number of chunks. We pad others with zeros.
        padding = -num_tokens % self.chunk_length
        flat = jnp.pad(flat, ((0, 0), (0, 0), (0, padding), (0, 0)))

        chunks = einops.rearrange(flat, f"b t {sequence} (g d) -> b t m g (l d)", **sizes)
        chunks = self.branches[branch](chunks)
        flat = einops.rearrange(chunks, f"b t m g (l d) -> b t {sequence} (g d)", **sizes)
        output = einops.rearrange(flat[:, :, :num_tokens], f"b t {frame} c -> b t h w c", h=num_rows)

        # The mean is taken from the chunks. The output then has one reader, and need not be stored in order.
        is_real = np.arange(num_tokens + padding) < num_tokens
        is_real = einops.repeat(is_real, f"{sequence} -> m 1 (l d)", l=sizes["l"], d=width // sizes["g"])
        totals = chunks.sum(axis=(1, 2), where=is_real, dtype=jnp.float32)
        totals = einops.reduce(totals, "b g (l d) -> b (g d)", "sum", **sizes)
        return output, totals / (num_steps * num_tokens)


class TemporalMorphFC(nnx.Module):
    """MorphFC_t: mixes all time steps of one position, in groups of channels, and projects the result.

    The mixing matrix starts at zero, so a new layer outputs zero. With `init="official"` the projection
    starts as all ones. That adds the same value to every channel, which the next LayerNorm removes, so
    neither matrix gets a gradient. By default the projection starts like any other layer.
    """

    def __init__(
        self, width: int, num_steps: int, groups: int, init: TemporalInit = "zero_mixing", *, rngs: nnx.Rngs
    ):
        self.groups = groups
        chunk_width = num_steps * width // groups
        self.mlp_t = Dense(chunk_width, chunk_width, kernel_init=nnx.initializers.zeros, rngs=rngs)
        out_init = nnx.initializers.ones if init == "official" else kernel_init
        self.out = Dense(width, width, kernel_init=out_init, rngs=rngs)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        num_steps = tokens.shape[1]
        chunks = einops.rearrange(tokens, "b t h w (g d) -> b h w g (t d)", g=self.groups)
        chunks = self.mlp_t(chunks)
        tokens = einops.rearrange(chunks, "b h w g (t d) -> b t h w (g d)", t=num_steps)
        return self.out(tokens)
