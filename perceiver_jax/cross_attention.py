"""Cross-attention from a few latents to very many tokens, exactly, without forming keys or values.

With x a token, s its LayerNorm's standard deviation and u the query taken back through the key projection
and the norm's scale, then centred, a score is u.x / s plus terms that are the same for every token. And the
weighted sum of the values is the value projection of the weighted sum of x / s, centred. Both are linear
in x, so on a grid each part of x is handled on its own axis: the score gets one term for each axis, and the
sum needs only the weights' totals along each. Unstructured tokens are a grid of one axis with no features.
"""

import functools
import math
from collections.abc import Sequence

import einops
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.ad_checkpoint import checkpoint_name

from perceiver_jax.tokens import Tokens, along
from vidjax.errors import UserError
from vidjax.layers import Dense, LayerNorm, MlpBranch, Noise, TransformerShape, matmul

# Scores held at once for each example, unless one slice of the first axis has more.
CHUNK_SCORES = 2**20
_MASKED = -1e30

# Over some of the tokens: the highest score [B, Q], and relative to it the sum of the weights [B, Q, 1] and
# the weighted sum of x / s [B, Q, C].
_Sums = tuple[jax.Array, jax.Array, jax.Array]


class CrossAttend(nnx.Module):
    """Attention from latents [B, N, D] to tokens of `channels` channels, and then an MLP."""

    def __init__(
        self,
        shape: TransformerShape,
        channels: int,
        *,
        width: int,
        num_heads: int,
        residual: bool = True,
        rngs: nnx.Rngs,
    ):
        if num_heads < 1 or width % num_heads:
            raise UserError(
                f"cross_heads={num_heads} does not divide the cross-attention's width, {width}. Set "
                "cross_width."
            )
        self.num_heads, self.residual = num_heads, residual
        self.query_norm = LayerNorm(shape.width, epsilon=shape.norm_epsilon, rngs=rngs)
        self.token_norm = LayerNorm(channels, epsilon=shape.norm_epsilon, rngs=rngs)
        self.query = Dense(shape.width, width, rngs=rngs)
        self.key = Dense(channels, width, rngs=rngs)  # Its bias shifts all scores alike, and has no effect.
        self.value = Dense(channels, width, rngs=rngs)
        self.out = Dense(width, shape.width, rngs=rngs)
        self.mlp = MlpBranch(shape, rngs=rngs)

    def __call__(self, latents: jax.Array, groups: Sequence[Tokens], noise: Noise) -> jax.Array:
        """All groups of tokens share one softmax. The attention itself is float32 in every precision."""
        scale, offset = self.token_norm.scale[...], self.token_norm.bias[...]  # type: ignore[index]
        key, value = (
            einops.rearrange(layer.kernel[...], "c (h d) -> c h d", h=self.num_heads)
            for layer in (self.key, self.value)
        )
        query = einops.rearrange(
            self.query(self.query_norm(latents)), "b n (h d) -> b n h d", h=self.num_heads
        )
        probes = jnp.einsum("bnhd,chd->bnhc", query, key, precision="highest")
        probes *= scale * query.shape[-1] ** -0.5
        probes = _centred(probes).reshape(len(latents), -1, len(scale))

        sums = [_attend(probes, tokens, self.token_norm.epsilon) for tokens in groups]
        highest, *stacked = map(jnp.stack, zip(*sums, strict=True))
        total, weighted = (_weighted_sum(_shares(highest), part) for part in stacked)
        mean_token = (_centred(weighted / total) * scale + offset).reshape(*query.shape[:3], -1)
        attended = jnp.einsum("bnhc,chd->bnhd", mean_token, value, precision="highest")
        attended = attended.reshape(*query.shape[:2], -1)
        attended += self.value.bias[...]  # type: ignore[index]
        update = self.out(attended.astype(latents.dtype))
        return self.mlp(latents + update if self.residual else update, noise)

    def token_shares(self, latents: jax.Array, tokens: jax.Array) -> jax.Array:
        """The attention [B, M] that tokens [B, M, C] get, as the mean over the latents and heads."""
        query, key = (
            einops.rearrange(array, "b n (h d) -> b h n d", h=self.num_heads)
            for array in (self.query(self.query_norm(latents)), self.key(self.token_norm(tokens)))
        )
        return jax.nn.softmax(matmul(query, key.mT) * query.shape[-1] ** -0.5).mean((1, 2))


def _centred(array: jax.Array) -> jax.Array:
    return array - array.mean(-1, keepdims=True)


def _shares(highest: jax.Array) -> jax.Array:
    """What brings sums that are stacked along a leading axis to one scale: [parts, B, Q, 1]."""
    return jnp.exp(highest - highest.max(0))[..., None]


def _weighted_sum(shares: jax.Array, parts: jax.Array) -> jax.Array:
    """Over the first axis of [parts, B, Q, n]. With B apart and equal to 1, XLA's CPU form is far slower."""
    return (jax.lax.collapse(shares, 1, 3) * jax.lax.collapse(parts, 1, 3)).sum(0).reshape(parts.shape[1:])


def _inverse_deviations(data: jax.Array, axes: Sequence[jax.Array], epsilon: float) -> jax.Array:
    """1 / s for each token, [B, *grid], from each part's own mean and spread."""
    parts = [
        part
        for part in (data, *(along(axis, index, len(axes), trailing=1) for index, axis in enumerate(axes)))
        if part.shape[-1]
    ]
    channels = sum(part.shape[-1] for part in parts)
    mean = sum(part.sum(-1) for part in parts) / channels
    squares = sum(part.shape[-1] * (part.var(-1) + (part.mean(-1) - mean) ** 2) for part in parts)
    return jnp.broadcast_to(jax.lax.rsqrt(squares / channels + epsilon), data.shape[:-1])


def _attend(probes: jax.Array, tokens: Tokens, epsilon: float) -> _Sums:
    """Probes [B, Q, C] against one group, a few slices of the first axis at a time."""
    data, axes = tokens.data.astype(jnp.float32), [jnp.asarray(axis) for axis in tokens.axes]
    (batch_size, num_queries, _), (length, *inner) = probes.shape, data.shape[1:-1]
    in_parts = probes if tokens.order is None else probes[..., np.argsort(tokens.order)]
    data_probes, *axis_probes = jnp.split(in_parts, np.cumsum(tokens.widths)[:-1], axis=-1)
    first_term, *inner_terms = (
        matmul(probe, axis.T) for probe, axis in zip(axis_probes, axes, strict=True)
    )  # [B, Q, length]

    num_chunks = math.ceil(length / max(1, CHUNK_SCORES // (num_queries * math.prod(inner))))

    def chunks(array: jax.Array, axis: int, fill: float = 0.0) -> jax.Array:
        padding = [(0, -length % num_chunks if index == axis else 0) for index in range(array.ndim)]
        array = jnp.pad(array, padding, constant_values=fill)
        return jnp.moveaxis(
            array.reshape(*array.shape[:axis], num_chunks, -1, *array.shape[axis + 1 :]), axis, 0
        )

    @functools.partial(jax.checkpoint, policy=jax.checkpoint_policies.save_only_these_names("highest"))
    def attend(chunk: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array, list[jax.Array]]:
        values, inverse, term = chunk
        flat, inverse = values.reshape(batch_size, inverse[0].size, -1), inverse[:, None]
        grid_axes = tuple(range(2, inverse.ndim))
        scores = matmul(data_probes, flat.mT).reshape(batch_size, num_queries, *inverse.shape[2:])
        scores = sum(
            (along(term, index, len(axes)) for index, term in enumerate([term, *inner_terms])), scores
        )
        # Only weights / s are formed. The weights' own sum is then that of s, as one more channel.
        scores = scores * inverse + jnp.log(inverse)
        highest = checkpoint_name(jax.lax.stop_gradient(scores.max(grid_axes, keepdims=True)), "highest")
        scaled = jnp.exp(scores - highest)
        channels = jnp.concatenate([1 / inverse.reshape(batch_size, -1, 1), flat], axis=-1)
        totals = [scaled.sum([other for other in grid_axes if other != axis]) for axis in grid_axes]
        sums = matmul(scaled.reshape(batch_size, num_queries, -1), channels)
        return highest.reshape(batch_size, -1), sums, totals

    highest, sums, (first_totals, *inner_totals) = jax.lax.map(
        attend,
        (
            chunks(data, 1),
            chunks(_inverse_deviations(data, axes, epsilon), 1, 1.0),
            chunks(first_term, 2, _MASKED),
        ),
    )
    shares = _shares(highest)
    totals = [
        einops.rearrange(shares * first_totals, "chunks b q n -> b q (chunks n)")[..., :length],
        *(_weighted_sum(shares, part) for part in inner_totals),
    ]
    total, data_sums = jnp.split(_weighted_sum(shares, sums), [1], axis=-1)
    weighted = jnp.concatenate([data_sums, *map(matmul, totals, axes)], axis=-1)
    return (highest.max(0), total, weighted if tokens.order is None else weighted[..., tokens.order])
