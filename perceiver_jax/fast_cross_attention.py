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
from perceiver_jax.tokens import Tokens, align_with_axis
from vidjax.layers import matmul

# The most scores that are held at once for each example, unless one slice of the first axis has more.
CHUNK_SCORES = 2**20
# The score of the padding that fills the last chunk. Its attention weight is exactly zero.
_PADDING_SCORE = -1e30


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
        sums = [_attend_to_group(folded_query, tokens, self.token_norm.epsilon) for tokens in groups]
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
    token_sum: jax.Array  # [B, Q, C], the sum of weight * x / std(x)


def _attend_to_group(folded_query: jax.Array, tokens: Tokens, epsilon: float) -> _SoftmaxSums:
    """Attends from [B, Q, C] to one group of tokens, a few slices of the grid's first axis at a time."""
    data = tokens.data.astype(jnp.float32)
    axis_features = [jnp.asarray(features) for features in tokens.axes]
    first_length, *other_lengths = data.shape[1:-1]

    # Split each query as the tokens are split: into a part for the data, and a part for each axis.
    if tokens.order is not None:
        folded_query = folded_query[..., np.argsort(tokens.order)]
    data_query, *axis_queries = jnp.split(folded_query, np.cumsum(tokens.widths)[:-1], axis=-1)
    first_axis_scores, *other_axis_scores = [
        matmul(query, features.T)  # [B, Q, length of the axis]
        for query, features in zip(axis_queries, axis_features, strict=True)
    ]

    scores_per_slice = folded_query.shape[1] * math.prod(other_lengths)
    slices_per_chunk = max(1, CHUNK_SCORES // scores_per_slice)
    num_chunks = math.ceil(first_length / slices_per_chunk)
    inverse_std = _inverse_std(data, axis_features, epsilon)
    chunks = (
        _split_into_chunks(data, num_chunks, axis=1, padding=0.0),
        _split_into_chunks(inverse_std, num_chunks, axis=1, padding=1.0),
        _split_into_chunks(first_axis_scores, num_chunks, axis=2, padding=_PADDING_SCORE),
    )

    # The backward pass recomputes each chunk's scores, so that they are never all in memory.
    @functools.partial(jax.checkpoint, policy=jax.checkpoint_policies.save_only_these_names("max_score"))
    def attend_to_chunk(chunk: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array, list[jax.Array]]:
        chunk_data, chunk_inverse_std, chunk_scores = chunk
        return _chunk_sums(data_query, [chunk_scores, *other_axis_scores], chunk_data, chunk_inverse_std)

    max_scores, sums, (first_totals, *other_totals) = jax.lax.map(attend_to_chunk, chunks)

    # The chunks lie side by side along the first axis, and each of them covers the whole of the other axes.
    factors = _rescaling_factors(max_scores)
    first_totals = einops.rearrange(factors * first_totals, "chunks b q n -> b q (chunks n)")
    axis_totals = [first_totals[..., :first_length], *(_merge(factors, totals) for totals in other_totals)]
    axis_sums = [
        matmul(totals, features) for totals, features in zip(axis_totals, axis_features, strict=True)
    ]
    weight_sum, data_sum = jnp.split(_merge(factors, sums), [1], axis=-1)
    token_sum = jnp.concatenate([data_sum, *axis_sums], axis=-1)
    if tokens.order is not None:
        token_sum = token_sum[..., np.array(tokens.order)]
    return _SoftmaxSums(max_scores.max(axis=0), weight_sum, token_sum)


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
    # The softmax is the same whatever is subtracted, so the maximum needs no derivative.
    max_score = jax.lax.stop_gradient(scores.max(grid_axes, keepdims=True))
    max_score = checkpoint_name(max_score, "max_score")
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


def _inverse_std(data: jax.Array, axis_features: Sequence[jax.Array], epsilon: float) -> jax.Array:
    """1 / std(x) for each token, [B, *grid], from the means and variances of the token's parts."""
    parts = [data]
    for axis, features in enumerate(axis_features):
        parts.append(align_with_axis(features, axis, len(axis_features), trailing=1))
    parts = [part for part in parts if part.shape[-1] > 0]

    channels = sum(part.shape[-1] for part in parts)
    mean = sum(part.sum(-1) for part in parts) / channels
    squared_deviations = sum(part.shape[-1] * (part.var(-1) + (part.mean(-1) - mean) ** 2) for part in parts)
    variance = squared_deviations / channels
    return jnp.broadcast_to(jax.lax.rsqrt(variance + epsilon), data.shape[:-1])


def _split_into_chunks(array: jax.Array, num_chunks: int, *, axis: int, padding: float) -> jax.Array:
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
