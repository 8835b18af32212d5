"""What turns an input into tokens: the contract, and the modalities that lie in space."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import einops
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from perceiver_jax.fourier import Spacing, fourier_features, frequencies, on_grid
from perceiver_jax.tokens import Tokens
from vidjax.errors import UserError, check_choice
from vidjax.layers import Dense
from vidjax.model.calls import Call

Positions = Literal["fourier", "learned"]

table_init = nnx.initializers.truncated_normal(0.02)  # Cut at two deviations and not rescaled, as officially.


class Modality(nnx.Module):
    """A subclass takes `input_shape`, its own settings and `rngs`, and sets `channels`."""

    channels: int

    def __call__(self, inputs: Any, key: jax.Array | None) -> Sequence[Tokens]:
        """Groups of tokens, each of `channels` channels. `key` is None in evaluation."""
        raise TypeError(f"{type(self).__name__} must define __call__(inputs, key).")

    def dense(self, inputs: Any, key: jax.Array | None) -> jax.Array:
        """All the tokens as one array [B, M, channels]."""
        return jnp.concatenate([tokens.dense() for tokens in self(inputs, key)], axis=1)

    def drawn_grid(self, tokens: Tokens) -> tuple[int, ...]:
        """How the last group of tokens lies over the input, for drawing."""
        return tokens.data.shape[1:-1]


class Patches(Modality):
    """Pictures [B, H, W, C], videos [B, T, H, W, C], or any grid. A patch's values are one token's data.

    Args:
        patch_size: one length for each axis. Unset, each pixel is a token.
        max_resolution: one for each axis; unset, the number of patches along it.
        positions: Fourier features, or a learned table of `table_width` channels.
        projection_width: if given, the data and the table are each projected to it, as in Perceiver IO.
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
        *lengths, colours = input_shape
        self.patch_size = patch_size or (1,) * len(lengths)
        if (
            len(self.patch_size) != len(lengths)
            or min(self.patch_size) < 1
            or any(np.mod(lengths, self.patch_size))
        ):
            raise UserError(f"patch_size={patch_size} does not divide an input of shape {tuple(lengths)}.")
        if max_resolution and len(max_resolution) != len(lengths):
            raise UserError(
                f"max_resolution={max_resolution} needs one value for each of {len(lengths)} axes."
            )
        self.fourier = (num_bands, spacing, max_resolution)
        values, is_learned = colours * math.prod(self.patch_size), positions == "learned"
        self._grid = tuple(length // size for length, size in zip(lengths, self.patch_size, strict=True))
        num_tokens = math.prod(self._grid)
        self.table = nnx.Param(table_init(rngs.params(), (num_tokens, table_width))) if is_learned else None
        self.projection = Dense(values, projection_width, rngs=rngs) if projection_width else None
        self.table_projection = (
            Dense(table_width, projection_width, rngs=rngs) if projection_width and is_learned else None
        )
        position_width = (
            (projection_width or table_width) if is_learned else len(lengths) * (2 * num_bands + 1)
        )
        self.channels = (projection_width or values) + position_width

    def __call__(self, inputs: jax.Array, key: jax.Array | None) -> list[Tokens]:
        sizes = {f"p{axis}": size for axis, size in enumerate(self.patch_size)}
        whole, grid = " ".join(f"(n{name} {name})" for name in sizes), " ".join(f"n{name}" for name in sizes)
        data = einops.rearrange(inputs, f"b {whole} c -> b {grid} ({' '.join(sizes)} c)", **sizes)
        if self.projection is not None:
            data = self.projection(data)
        if self.table is None:
            return [on_grid(data, *self.fourier)]
        table = self.table[...] if self.table_projection is None else self.table_projection(self.table[...])
        return [Tokens(data.reshape(len(data), len(table), -1), [table])]

    def drawn_grid(self, tokens: Tokens) -> tuple[int, ...]:
        return self._grid


class Points(Modality):
    """Clouds [B, M, 3]. A token is the Fourier features of a point, its coordinates included."""

    def __init__(
        self,
        *,
        input_shape: tuple[int, ...],
        num_bands: int = 64,
        spacing: Spacing = "linear",
        max_resolution: float = 2240.0,
        rngs: nnx.Rngs,
    ):
        self.fourier = (num_bands, max_resolution, spacing)
        self.channels = input_shape[-1] * (2 * num_bands + 1)

    def __call__(self, points: jax.Array, key: jax.Array | None) -> list[Tokens]:
        return [Tokens.unstructured(fourier_features(points, frequencies(*self.fourier)))]


class Shuffled(Modality):
    """Permuted ImageNet (section 4.1): tokens are shuffled after they get their positions.

    Args:
        each_example: draws a new permutation for each example, in evaluation too. Otherwise one serves all.
    """

    def __init__(
        self, *, input_shape: tuple[int, ...], modality: Call, each_example: bool = False, rngs: nnx.Rngs
    ):
        self.modality = modality.build(input_shape=input_shape, rngs=rngs)
        self.channels, self.each_example = self.modality.channels, each_example

    def __call__(self, inputs: jax.Array, key: jax.Array | None) -> list[Tokens]:
        tokens = self.modality.dense(inputs, key)
        if not self.each_example:
            return [Tokens.unstructured(tokens[:, np.random.RandomState(0).permutation(tokens.shape[1])])]
        # Seeded by the example's own bits, so that a score depends on neither the batch nor the host.
        seeds = inputs.astype(jnp.float32).view(jnp.uint32).reshape(len(tokens), -1).sum(-1)
        shuffle = jax.vmap(lambda seed, rows: jax.random.permutation(jax.random.key(seed), rows))
        return [Tokens.unstructured(shuffle(seeds, tokens))]

    def drawn_grid(self, tokens: Tokens) -> tuple[int, ...]:
        raise UserError("This model's tokens are shuffled, so its attention cannot be drawn over the input.")
