"""A modality turns an input into tokens. Here are the base class, and images, video and point clouds."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import einops
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from perceiver_jax.fourier import Spacing, fourier_features, frequencies, on_grid
from perceiver_jax.tokens import Tokens, concatenate_groups
from vidjax.errors import UserError, check_choice
from vidjax.layers import Dense
from vidjax.model.calls import Call

Positions = Literal["fourier", "learned"]

# For the latents and all learned embeddings. As in the official code, the normal distribution is truncated at
# two standard deviations and is not rescaled.
table_init = nnx.initializers.truncated_normal(0.02)


class Modality(nnx.Module):
    """A subclass takes `input_shape`, its own settings and `rngs`, and sets `channels`, a token's width."""

    channels: int

    def __call__(self, inputs: Any, key: jax.Array | None) -> Sequence[Tokens]:
        """One or more groups of tokens, all of `channels` channels. `key` is None in evaluation."""
        raise TypeError(f"{type(self).__name__} must define __call__(inputs, key).")

    def dense(self, inputs: Any, key: jax.Array | None) -> jax.Array:
        """All the tokens as one array [B, M, channels]."""
        return concatenate_groups(self(inputs, key))

    def attention_grid(self, tokens: Tokens) -> tuple[int, ...]:
        """The shape in which an attention map over `tokens`, the last group, is drawn over the input."""
        return tokens.data.shape[1:-1]


class Patches(Modality):
    """Images [B, H, W, C], videos [B, T, H, W, C], or any grid. A token is a patch's values and position.

    Args:
        patch_size: one length for each axis. By default each pixel is a token.
        positions: Fourier features, or a learned table of `table_width` channels.
        num_bands: the number of Fourier frequencies on each axis.
        max_resolution: twice the highest frequency on each axis. By default it is the number of patches.
        projection_width: if given, the values and the table are each projected to it, as in Perceiver IO.
    """

    def __init__(
        self,
        *,
        input_shape: tuple[int, ...],
        patch_size: tuple[int, ...] | None = None,
        positions: Positions = "fourier",
        num_bands: int = 64,
        spacing: Spacing = "linear",
        max_resolution: tuple[float, ...] | None = None,
        table_width: int = 128,
        projection_width: int | None = None,
        rngs: nnx.Rngs,
    ):
        check_choice("positions", positions, Positions)
        *lengths, input_channels = input_shape
        num_axes = len(lengths)
        patch_size = patch_size or (1,) * num_axes
        if len(patch_size) != num_axes or min(patch_size) < 1 or any(np.mod(lengths, patch_size)):
            raise UserError(f"patch_size={patch_size} does not divide an input of shape {tuple(lengths)}.")
        if max_resolution and len(max_resolution) != num_axes:
            raise UserError(f"max_resolution={max_resolution} needs one value for each of {num_axes} axes.")

        self.patch_size = patch_size
        self.grid = tuple(length // size for length, size in zip(lengths, patch_size, strict=True))
        self.num_bands = num_bands
        self.spacing = spacing
        self.max_resolution = max_resolution

        is_learned = positions == "learned"
        num_tokens = math.prod(self.grid)
        patch_channels = input_channels * math.prod(patch_size)
        self.table = nnx.Param(table_init(rngs.params(), (num_tokens, table_width))) if is_learned else None
        self.projection = Dense(patch_channels, projection_width, rngs=rngs) if projection_width else None
        self.table_projection = (
            Dense(table_width, projection_width, rngs=rngs) if projection_width and is_learned else None
        )

        data_channels = projection_width or patch_channels
        learned_channels = projection_width or table_width
        fourier_channels = num_axes * (2 * num_bands + 1)
        self.channels = data_channels + (learned_channels if is_learned else fourier_channels)

    def __call__(self, inputs: jax.Array, key: jax.Array | None) -> list[Tokens]:
        data = extract_patches(inputs, self.patch_size)
        if self.projection is not None:
            data = self.projection(data)
        if self.table is None:
            return [on_grid(data, self.num_bands, self.spacing, self.max_resolution)]

        table = self.table[...]
        if self.table_projection is not None:
            table = self.table_projection(table)
        # The table has a row for every patch, so the grid is flattened into one axis.
        return [Tokens(data.reshape(len(data), len(table), -1), [table])]

    def attention_grid(self, tokens: Tokens) -> tuple[int, ...]:
        return self.grid


def extract_patches(inputs: jax.Array, patch_size: Sequence[int]) -> jax.Array:
    """Reshapes [B, *lengths, C] to [B, *grid, values in a patch].

    With two axes the pattern is "b (n0 p0) (n1 p1) c -> b n0 n1 (p0 p1 c)".
    """
    axes = range(len(patch_size))
    lengths = " ".join(f"(n{axis} p{axis})" for axis in axes)
    grid = " ".join(f"n{axis}" for axis in axes)
    patch = " ".join(f"p{axis}" for axis in axes)
    sizes = {f"p{axis}": patch_size[axis] for axis in axes}
    return einops.rearrange(inputs, f"b {lengths} c -> b {grid} ({patch} c)", **sizes)


class Points(Modality):
    """Point clouds [B, M, 3]. A token is the Fourier features of a point, its coordinates included.

    The default resolution gives the paper's highest frequency on ModelNet40, 1120.
    """

    def __init__(
        self,
        *,
        input_shape: tuple[int, ...],
        num_bands: int = 64,
        spacing: Spacing = "linear",
        max_resolution: float = 2240.0,
        rngs: nnx.Rngs,
    ):
        self.num_bands = num_bands
        self.spacing = spacing
        self.max_resolution = max_resolution
        self.channels = input_shape[-1] * (2 * num_bands + 1)

    def __call__(self, points: jax.Array, key: jax.Array | None) -> list[Tokens]:
        bands = frequencies(self.num_bands, self.max_resolution, self.spacing)
        return [Tokens.unstructured(fourier_features(points, bands))]


class Shuffled(Modality):
    """The paper's permuted ImageNet: another modality's tokens, shuffled after they get their positions.

    Args:
        each_example: draws a new permutation for each example, in evaluation too. Otherwise all examples
            get the same one.
    """

    def __init__(
        self, *, input_shape: tuple[int, ...], modality: Call, each_example: bool = False, rngs: nnx.Rngs
    ):
        self.modality = modality(input_shape=input_shape, rngs=rngs)
        self.channels = self.modality.channels
        self.each_example = each_example

    def __call__(self, inputs: jax.Array, key: jax.Array | None) -> list[Tokens]:
        tokens = self.modality.dense(inputs, key)
        if not self.each_example:
            permutation = np.random.RandomState(0).permutation(tokens.shape[1])
            return [Tokens.unstructured(tokens[:, permutation])]

        def shuffle(seed: jax.Array, example: jax.Array) -> jax.Array:
            return jax.random.permutation(jax.random.key(seed), example)

        # The example's own bits are the seed, so that its score depends on neither the batch nor the host.
        bits = inputs.astype(jnp.float32).view(jnp.uint32)
        seeds = bits.reshape(len(tokens), -1).sum(axis=-1)
        return [Tokens.unstructured(jax.vmap(shuffle)(seeds, tokens))]

    def attention_grid(self, tokens: Tokens) -> tuple[int, ...]:
        raise UserError("This model's tokens are shuffled, so its attention cannot be drawn over the input.")
