"""The same cross-attention as `CrossAttention`, computed without keys, values or the array of all tokens.

Read cross_attention.py first. For one head, let x be a token and std(x) its standard deviation, so that

    LayerNorm(x) = scale * centre(x) / std(x) + bias.

1. The key projection and the LayerNorm move into the query q. With u = centre(scale * (W_key q)) / sqrt(d),

       score(x) = u . x / std(x) + terms that are equal for all tokens, which the softmax ignores.

2. The value projection moves after the sum. The attention weights a(x) add up to 1, so

       sum of a(x) value(x) = value_projection(scale * centre(sum of a(x) x / std(x)) + bias).

3. Both u . x and the sum are linear in x. On a grid, x is the token's data followed by one feature vector
   for each axis. So u . x is a data term plus one term for each axis, and the sum over an axis's features
   needs only the weights' totals along that axis. Unstructured tokens are a grid of one featureless axis.

4. The softmax runs over chunks of tokens, whose sums are merged at the end. This bounds the memory.

Step 3 saves arithmetic, at the price of more passes over the scores. Where matmuls run in bfloat16 on tensor
cores, arithmetic is the cheaper of the two. There, tokens with little data, such as pixels, go through fused
attention (tiles.py), and other tokens are written out a chunk at a time and multiplied whole.

Shapes: B examples, N latents, Q = N * heads queries, C channels in a token.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import einops
import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name

from perceiver_jax.cross_attention import CrossAttention
from perceiver_jax.tiles import largest_tile, tile_sums
from perceiver_jax.tokens import Array, Tokens, align_with_axis
from vidjax.layers import matmul
from vidjax.layers.kernels.attention import MIN_FUSED_LENGTH
from vidjax.layers.kernels.grouping import ChunkPlan, chunk_plan
from vidjax.layers.kernels.tensor_cores import CHANNEL_GROUP, matmul_to_float32

# The score of the padding that fills the last chunk. Its attention weight is exactly zero.
_PADDING_SCORE = -1e30

# The backward pass recomputes each chunk's scores, so that they are never all in memory.
_recomputing_scores = functools.partial(
    jax.checkpoint, policy=jax.checkpoint_policies.save_only_these_names("max_score")
)


class FastCrossAttention(CrossAttention):
    """Has the weights of `CrossAttention`, and gives the same values and gradients in far less memory.

    It never calls `attention_weights`. To change how attention works, subclass `CrossAttention` instead.
    """

    def attend(self, latents: jax.Array, groups: Sequence[Tokens]) -> jax.Array:
        norm_scale = self.token_norm.scale[...]  # type: ignore[index]
        norm_bias = self.token_norm.bias[...]  # type: ignore[index]
        key_kernel = einops.rearrange(self.key.kernel[...], "c (h d) -> c h d", h=self.num_heads)
        value_kernel = einops.rearrange(self.value.kernel[...], "c (h d) -> c h d", h=self.num_heads)

        # Step 1: move the key projection and the LayerNorm into the queries.
        query = self.query(self.query_norm(latents))
        query = einops.rearrange(query, "b n (h d) -> b n h d", h=self.num_heads)
        head_width = query.shape[-1]
        folded_query = jnp.einsum("bnhd,chd->bnhc", query, key_kernel, precision="highest")
        folded_query = _centre(folded_query * (norm_scale * head_width**-0.5))
        folded_query = einops.rearrange(folded_query, "b n h c -> b (n h) c")

        # Steps 3 and 4 for each group. Then merge the groups, which have one softmax between them.
        plan = chunk_plan(latents.dtype)
        sums = [_attend_to_group(folded_query, tokens, self.token_norm.epsilon, plan) for tokens in groups]
        factors = _rescaling_factors(jnp.stack([group.max_score for group in sums]))
        weight_sum = _merge(factors, jnp.stack([group.weight_sum for group in sums]))
        token_sum = _merge(factors, jnp.stack([group.token_sum for group in sums]))

        # Step 2: finish the LayerNorm and project to values, once for each query.
        mean_token = _centre(token_sum / weight_sum) * norm_scale + norm_bias
        mean_token = einops.rearrange(mean_token, "b (n h) c -> b n h c", h=self.num_heads)
        attended = jnp.einsum("bnhc,chd->bnhd", mean_token, value_kernel, precision="highest")
        attended = einops.rearrange(attended, "b n h d -> b n (h d)")
        return attended + self.value.bias[...]  # type: ignore[index]


class _SoftmaxSums(NamedTuple):
    """A softmax over some of the tokens, not yet normalised. A token's weight is exp(score - max_score)."""

    max_score: jax.Array  # [B, Q]
    weight_sum: jax.Array  # [B, Q, 1]
    token_sum: jax.Array  # [B, Q, C], the sum of weight * x / std(x). Only its centred part matters.


def _attend_to_group(
    folded_query: jax.Array, tokens: Tokens, epsilon: float, plan: ChunkPlan
) -> _SoftmaxSums:
    """Attends from [B, Q, C] to one group of tokens, a few slices of the grid's first axis at a time."""
    first_length, *other_lengths = tokens.data.shape[1:-1]
    _, num_queries, channels = folded_query.shape
    is_by_axis = plan.matmul_dtype == jnp.float32
    values_per_token = num_queries if is_by_axis else max(num_queries, channels)
    slices_per_chunk = max(1, plan.max_values // (values_per_token * math.prod(other_lengths)))
    num_chunks = math.ceil(first_length / slices_per_chunk)

    # The queries are reordered to match the tokens' stored channels, and the sums are put back afterwards.
    if tokens.order is not None:
        folded_query = folded_query[..., np.argsort(tokens.order)]
    stored = Tokens(tokens.data.astype(jnp.float32), [jnp.asarray(features) for features in tokens.axes])
    if tile := _fused_tile(tokens, num_queries, plan):
        sums = _attend_by_tiles(folded_query, stored, epsilon, tile, plan.matmul_dtype)
    elif is_by_axis:
        sums = _attend_by_axis(folded_query, stored, epsilon, num_chunks)
    else:
        sums = _attend_to_whole_tokens(folded_query.astype(plan.matmul_dtype), stored, epsilon, num_chunks)
    if tokens.order is not None:
        sums = sums._replace(token_sum=sums.token_sum[..., np.array(tokens.order)])
    return sums


def _fused_tile(tokens: Tokens, num_queries: int, plan: ChunkPlan) -> tuple[int, ...] | None:
    """For tokens that are mostly position, if the fused kernel takes so many queries."""
    data_width, *axis_widths = tokens.widths
    if sum(axis_widths) <= data_width or num_queries < MIN_FUSED_LENGTH or num_queries % 2:
        return None
    grid = tokens.data.shape[1:-1]
    if math.prod(grid) * plan.fused_channels > plan.max_values:  # All tiles are in memory at once.
        return None
    return largest_tile(grid, plan.fused_channels - data_width)


def _attend_to_whole_tokens(
    query: jax.Array, tokens: Tokens, epsilon: float, num_chunks: int
) -> _SoftmaxSums:
    """Without step 3. As in flash attention, only the matmuls' operands are rounded to the query's dtype."""
    batch_size, _, channels = query.shape
    if num_chunks > 1:
        # The tokens are the same in every round, so JAX would write out all the chunks once, and keep them.
        # Adding a zero that seems to depend on the queries prevents that.
        _, zero = jax.lax.optimization_barrier((jax.lax.stop_gradient(query), jnp.zeros(())))
        tokens = jax.tree.map(lambda part: part + zero, tokens)
    first_features, *other_features = tokens.axes
    # A channel of ones after the token's own gives the sum of the weights. More of them align the matmuls.
    extra_channels = [(0, 0), (0, 0), (0, CHANNEL_GROUP - channels % CHANNEL_GROUP)]
    query = jnp.pad(query, extra_channels)

    @_recomputing_scores
    def attend_to_chunk(chunk: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        data, features, is_real = chunk
        part = Tokens(data, [features, *other_features])
        mean, inverse_std = (each.reshape(batch_size, -1, 1) for each in _statistics(part, epsilon))
        # Centred before they are rounded, or a large mean would take all the precision.
        normalised = ((part.dense() - mean) * inverse_std).astype(query.dtype)
        normalised = jnp.pad(normalised, extra_channels, constant_values=1)  # [B, M, C + extra]

        scores = matmul_to_float32(query, normalised.mT)
        if len(first_features) % num_chunks:
            scores = jnp.where(jnp.repeat(is_real, scores.shape[-1] // len(is_real)), scores, _PADDING_SCORE)
        max_score = _max_score(scores, axes=(2,))
        weights = jnp.exp(scores - max_score).astype(query.dtype)
        return max_score[..., 0], matmul_to_float32(weights, normalised)

    chunks = (
        _split_into_chunks(tokens.data, num_chunks, axis=1, padding=0.0),
        _split_into_chunks(first_features, num_chunks, axis=0, padding=0.0),
        _split_into_chunks(jnp.ones(len(first_features), bool), num_chunks, axis=0, padding=False),
    )
    max_scores, sums = jax.lax.map(attend_to_chunk, chunks)
    sums = _merge(_rescaling_factors(max_scores), sums)
    return _SoftmaxSums(max_scores.max(axis=0), sums[..., channels : channels + 1], sums[..., :channels])


def _attend_by_tiles(
    query: jax.Array, tokens: Tokens, epsilon: float, tile: tuple[int, ...], dtype: jax.typing.DTypeLike
) -> _SoftmaxSums:
    """With step 3, in a fused kernel."""
    # The LayerNorm ignores a shift of all channels. Without this one, a large mean would take the precision.
    shift = jnp.concatenate([features.mean(axis=0) for features in tokens.axes]).mean()
    tokens = jax.tree.map(lambda part: part - jax.lax.stop_gradient(shift), tokens)
    data_query, axis_scores = _split_query(query, tokens)
    _, inverse_std = _statistics(tokens, epsilon)
    sums = tile_sums(data_query, axis_scores, tokens.data, inverse_std, tile=tile, dtype=dtype)
    return _join_sums(*sums, tokens)


def _attend_by_axis(query: jax.Array, tokens: Tokens, epsilon: float, num_chunks: int) -> _SoftmaxSums:
    """With step 3, in float32."""
    data_query, (first_axis_scores, *other_axis_scores) = _split_query(query, tokens)

    @_recomputing_scores
    def attend_to_chunk(chunk: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array, list[jax.Array]]:
        chunk_data, chunk_inverse_std, chunk_scores = chunk
        return _chunk_sums(data_query, [chunk_scores, *other_axis_scores], chunk_data, chunk_inverse_std)

    _, inverse_std = _statistics(tokens, epsilon)
    chunks = (
        _split_into_chunks(tokens.data, num_chunks, axis=1, padding=0.0),
        _split_into_chunks(inverse_std, num_chunks, axis=1, padding=1.0),
        _split_into_chunks(first_axis_scores, num_chunks, axis=2, padding=_PADDING_SCORE),
    )
    max_scores, sums, (first_totals, *other_totals) = jax.lax.map(attend_to_chunk, chunks)

    # The chunks lie side by side along the first axis, and each of them covers the whole of the other axes.
    factors = _rescaling_factors(max_scores)
    first_totals = einops.rearrange(factors * first_totals, "chunks b q n -> b q (chunks n)")
    first_totals = first_totals[..., : tokens.data.shape[1]]
    axis_totals = [first_totals, *(_merge(factors, totals) for totals in other_totals)]
    return _join_sums(max_scores.max(axis=0), _merge(factors, sums), axis_totals, tokens)


def _split_query(query: jax.Array, tokens: Tokens) -> tuple[jax.Array, list[jax.Array]]:
    """The part of each query that meets the data, and each axis's term of u . x as [B, Q, length]."""
    data_query, *axis_queries = jnp.split(query, np.cumsum(tokens.widths)[:-1], axis=-1)
    pairs = zip(axis_queries, tokens.axes, strict=True)
    return data_query, [matmul(axis_query, features.T) for axis_query, features in pairs]


def _join_sums(
    max_score: jax.Array, sums: jax.Array, axis_totals: Sequence[jax.Array], tokens: Tokens
) -> _SoftmaxSums:
    """From what `_chunk_sums` returns, if that covers the whole grid."""
    weight_sum, data_sum = jnp.split(sums, [1], axis=-1)
    axis_sums = [matmul(totals, features) for totals, features in zip(axis_totals, tokens.axes, strict=True)]
    return _SoftmaxSums(max_score, weight_sum, jnp.concatenate([data_sum, *axis_sums], axis=-1))


def _chunk_sums(
    data_query: jax.Array, axis_scores: Sequence[jax.Array], data: jax.Array, inverse_std: jax.Array
) -> tuple[jax.Array, jax.Array, list[jax.Array]]:
    """The softmax over one chunk, not yet normalised.

    Args:
        data_query: [B, Q, data channels].
        axis_scores: for each axis of the grid, its term of u . x, as [B, Q, length].
        data: [B, *grid, data channels].
        inverse_std: [B, *grid].

    Returns:
        The maximum that was subtracted from the scores, [B, Q].
        The sum of the weights, then the sum of weight * data / std, as [B, Q, 1 + data channels].
        For each axis, weight / std summed over the other axes, [B, Q, length].
    """
    batch_size, num_queries, _ = data_query.shape
    grid = inverse_std.shape[1:]
    grid_axes = tuple(range(2, 2 + len(grid)))
    data = data.reshape(batch_size, math.prod(grid), -1)
    inverse_std = inverse_std[:, None]

    scores = matmul(data_query, data.mT).reshape(batch_size, num_queries, *grid)
    for axis, term in enumerate(axis_scores):
        scores = scores + align_with_axis(term, axis, len(grid))
    # Adding the logarithm makes the exponential give weight / std at once, and saves a pass over the scores.
    scores = scores * inverse_std + jnp.log(inverse_std)
    max_score = _max_score(scores, grid_axes)
    weights_over_std = jnp.exp(scores - max_score)

    # With std as one more channel of the data, the same matmul also gives the sum of the weights.
    std = 1 / inverse_std.reshape(batch_size, -1, 1)
    sums = matmul(
        weights_over_std.reshape(batch_size, num_queries, -1), jnp.concatenate([std, data], axis=-1)
    )
    axis_totals = [
        weights_over_std.sum([other for other in grid_axes if other != axis]) for axis in grid_axes
    ]
    return max_score.reshape(batch_size, num_queries), sums, axis_totals


def _max_score(scores: jax.Array, axes: tuple[int, ...]) -> jax.Array:
    """The softmax is the same whatever is subtracted from the scores, so this needs no derivative."""
    return checkpoint_name(jax.lax.stop_gradient(scores).max(axes, keepdims=True), "max_score")


def _statistics(tokens: Tokens, epsilon: float) -> tuple[jax.Array, jax.Array]:
    """Each token's mean and 1 / std, [B, *grid], from the means and variances of its parts."""
    parts = [tokens.data]
    for axis, features in enumerate(tokens.axes):
        parts.append(align_with_axis(features, axis, len(tokens.axes), trailing=1))
    parts = [part for part in parts if part.shape[-1] > 0]

    channels = sum(part.shape[-1] for part in parts)
    mean = sum(part.sum(-1) for part in parts) / channels
    squared_deviations = sum(part.shape[-1] * (part.var(-1) + (part.mean(-1) - mean) ** 2) for part in parts)
    variance = squared_deviations / channels
    shape = tokens.data.shape[:-1]
    return jnp.broadcast_to(mean, shape), jnp.broadcast_to(jax.lax.rsqrt(variance + epsilon), shape)


def _split_into_chunks(array: Array, num_chunks: int, *, axis: int, padding: float) -> jax.Array:
    """Pads `axis` to a multiple of `num_chunks`, and stacks the chunks along a new leading axis."""
    pad_widths = [(0, 0)] * array.ndim
    pad_widths[axis] = (0, -array.shape[axis] % num_chunks)
    array = jnp.pad(array, pad_widths, constant_values=padding)
    chunk_length = array.shape[axis] // num_chunks
    array = array.reshape(*array.shape[:axis], num_chunks, chunk_length, *array.shape[axis + 1 :])
    return jnp.moveaxis(array, axis, 0)


def _rescaling_factors(max_scores: jax.Array) -> jax.Array:
    """From each part's own maximum [parts, B, Q], factors [parts, B, Q, 1] that refer all to the largest."""
    return jnp.exp(max_scores - max_scores.max(axis=0))[..., None]


def _merge(factors: jax.Array, sums: jax.Array) -> jax.Array:
    """Rescales sums [parts, B, Q, n] and adds them up to [B, Q, n]."""
    # B and Q are flattened into one axis, since XLA's reduction on a CPU is far slower with an axis of 1.
    rescaled = jax.lax.collapse(factors, 1, 3) * jax.lax.collapse(sums, 1, 3)
    return rescaled.sum(axis=0).reshape(sums.shape[1:])


def _centre(array: jax.Array) -> jax.Array:
    return array - array.mean(axis=-1, keepdims=True)
