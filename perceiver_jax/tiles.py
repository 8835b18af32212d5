"""Step 3 of fast_cross_attention.py in a form that a GPU's fused attention runs, so no score is ever stored.

A pixel's token is too wide for that kernel, but nearly all of it is position. Within a tile of 28 x 32
pixels there are only 28 different row features and 32 column features. So a token can name its row and its
column by one-hot channels, and the query can hold its score for each row and column of the tile:

    token = [data, one_hot(row), one_hot(column)] / std        3 + 28 + 32 channels, in place of 261
    query = [u_data, u . each row's features, u . each column's features]

Their product is the score, and their weighted sum has the totals of step 3. Each tile is one head.

Shapes: B examples, Q queries, T tiles.
"""

import itertools
import math
from collections.abc import Sequence

import einops
import jax
import jax.numpy as jnp
import numpy as np

from perceiver_jax.tokens import align_with_axis
from vidjax.layers import per_shard
from vidjax.layers.kernels.tensor_cores import CHANNEL_GROUP
from vidjax.layers.kernels.token_means import weighted_token_means

# With fewer tokens in a tile, the queries and results of all tiles would outweigh the scores.
_MIN_TILE_TOKENS = 256


def largest_tile(grid: Sequence[int], num_channels: int) -> tuple[int, ...] | None:
    """A tile that divides the grid, and whose sides add up to at most `num_channels`, if one is worth it."""
    sides = [[side for side in range(1, num_channels) if length % side == 0] for length in grid]
    # The kernel's gradient takes only an even number of tokens.
    tiles = [
        tile
        for tile in itertools.product(*sides)
        if sum(tile) <= num_channels and math.prod(tile) >= _MIN_TILE_TOKENS and math.prod(tile) % 2 == 0
    ]
    return max(tiles, key=math.prod, default=None)


def tile_sums(
    data_query: jax.Array,
    axis_scores: Sequence[jax.Array],
    data: jax.Array,
    inverse_std: jax.Array,
    *,
    tile: tuple[int, ...],
    dtype: jax.typing.DTypeLike,
) -> tuple[jax.Array, jax.Array, list[jax.Array]]:
    """Takes and returns what `fast_cross_attention._chunk_sums` does, for the whole grid."""
    counts = [length // side for length, side in zip(data.shape[1:-1], tile, strict=True)]
    query = _tile_queries(data_query.astype(dtype), [scores.astype(dtype) for scores in axis_scores], counts)
    tokens = _tile_tokens(data, inverse_std, tile).astype(dtype)
    spare_channels = [(0, 0)] * 3 + [(0, -query.shape[-1] % CHANNEL_GROUP)]
    means, log_sums = per_shard(
        weighted_token_means, jnp.pad(query, spare_channels), jnp.pad(tokens, spare_channels)
    )

    max_score = jax.lax.stop_gradient(log_sums).max(axis=-1)
    tile_weights = jnp.exp(log_sums - max_score[..., None])  # [B, Q, T]
    sums = (tile_weights[..., None] * means).reshape(*max_score.shape, *counts, -1)
    data_sums, *side_sums, _ = jnp.split(sums, np.cumsum([data.shape[-1], *tile]), axis=-1)

    tile_axes = tuple(range(2, 2 + len(tile)))
    axis_totals = []
    for axis, side_sum in zip(tile_axes, side_sums, strict=True):
        totals = side_sum.sum([other for other in tile_axes if other != axis])
        axis_totals.append(einops.rearrange(totals, "b q count side -> b q (count side)"))
    weight_sum = tile_weights.sum(axis=-1, keepdims=True)
    return max_score, jnp.concatenate([weight_sum, data_sums.sum(tile_axes)], axis=-1), axis_totals


def _tile_queries(
    data_query: jax.Array, axis_scores: Sequence[jax.Array], counts: Sequence[int]
) -> jax.Array:
    """[B, Q, T, channels], for `counts` tiles along the axes."""
    leading = data_query.shape[:2]
    parts = [data_query.reshape(*leading, *[1] * len(counts), -1)]
    for axis, scores in enumerate(axis_scores):
        by_tile = scores.reshape(*leading, counts[axis], -1)
        parts.append(align_with_axis(by_tile, axis, len(counts), trailing=1))
    parts = [jnp.broadcast_to(part, (*leading, *counts, part.shape[-1])) for part in parts]
    return jnp.concatenate(parts, axis=-1).reshape(*leading, math.prod(counts), -1)


def _tile_tokens(data: jax.Array, inverse_std: jax.Array, tile: tuple[int, ...]) -> jax.Array:
    """[B, tokens in a tile, T, channels]."""
    axes = range(len(tile))
    grid = " ".join(f"(count{axis} side{axis})" for axis in axes)
    sides = " ".join(f"side{axis}" for axis in axes)
    counts = " ".join(f"count{axis}" for axis in axes)
    lengths = {f"side{axis}": side for axis, side in enumerate(tile)}
    data = einops.rearrange(data, f"b {grid} c -> b ({sides}) ({counts}) c", **lengths)
    inverse_std = einops.rearrange(inverse_std, f"b {grid} -> b ({sides}) ({counts}) 1", **lengths)

    places = np.unravel_index(np.arange(math.prod(tile)), tile)
    one_hots = np.concatenate(
        [np.eye(side)[place] for side, place in zip(tile, places, strict=True)], axis=-1
    )
    positions = jnp.broadcast_to(one_hots[:, None], (*data.shape[:-1], sum(tile)))
    return jnp.concatenate([data, positions], axis=-1) * inverse_std
