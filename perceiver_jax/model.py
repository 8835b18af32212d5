"""The Perceiver: Jaegle et al., "Perceiver: General Perception with Iterative Attention", ICML 2021."""

import collections
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
from flax import nnx

from perceiver_jax.cross_attention import CrossAttend
from perceiver_jax.modalities import table_init
from perceiver_jax.tokens import Tokens
from vidjax.errors import UserError, check_choice
from vidjax.layers import BlockStack, Gelu, Noise, TransformerBlock, TransformerShape, constrain_batch
from vidjax.model.calls import Call

Sharing = Literal["all", "after_first", "none"]
Placement = Literal["interleaved", "at_start"]
Decoder = Literal["mean", "query"]

NORM_EPSILON = 1e-5

# The cross-attend and then the tower that one round applies, by their numbers. Either may be absent.
_Round = tuple[int | None, int | None]


class Perceiver(nnx.Module):
    """Maps whatever `modality` takes to features [B, width]. The defaults are the paper's ImageNet model.

    Args:
        modality: a `Modality`, which turns the input into tokens.
        num_cross_attends: how often the latents read the input.
        num_towers: passes through a latent transformer of `tower_depth` blocks.
        placement: the cross-attends are spread evenly among the towers, or all come first.
        cross_sharing: which cross-attends share their weights; likewise `tower_sharing`.
        cross_width: of queries, keys and values. Unset, the lesser of `width` and a token's channels.
        decoder: the mean of the latents, or Perceiver IO's learned query.
        decoder_residual: whether that query is added to what it reads.
    """

    def __init__(
        self,
        *,
        input_shape: Any,
        modality: Call,
        num_latents: int = 512,
        width: int = 1024,
        num_cross_attends: int = 8,
        num_towers: int = 8,
        tower_depth: int = 6,
        num_heads: int = 8,
        cross_heads: int = 1,
        cross_width: int | None = None,
        widening: int = 1,
        placement: Placement = "interleaved",
        cross_sharing: Sharing = "after_first",
        tower_sharing: Sharing = "all",
        decoder: Decoder = "mean",
        decoder_residual: bool = True,
        gelu: Gelu = "tanh",
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ):
        check_choice("decoder", decoder, Decoder)
        if min(num_latents, num_cross_attends) < 1 or num_towers < 0 or not 0 <= dropout < 1:
            raise UserError(
                "num_latents and num_cross_attends must be positive, num_towers 0 or more, and dropout from "
                "0 to below 1."
            )
        shape = TransformerShape(width, tower_depth, num_heads, widening * width, gelu, NORM_EPSILON)
        crosses, towers = (
            _weight_sets(num_cross_attends, cross_sharing),
            _weight_sets(num_towers, tower_sharing),
        )
        self.rounds = _rounds(crosses, towers, placement)
        self.width, self.dropout = width, dropout
        self.compute_dtype = jnp.float32  # Set from outside: coordinates and samples must arrive as float32.

        self.modality = modality.build(input_shape=input_shape, rngs=rngs)
        self.latents = nnx.Param(table_init(rngs.params(), (num_latents, width)))
        channels = self.modality.channels
        self.cross_attends = nnx.List(
            [
                CrossAttend(
                    shape,
                    channels,
                    width=cross_width or min(channels, width),
                    num_heads=cross_heads,
                    rngs=rngs,
                )
                for _ in set(crosses)
            ]
        )
        make_block = functools.partial(TransformerBlock, shape)
        self.towers = nnx.List(
            [BlockStack(make_block, tower_depth, stochastic_depth=0.0, rngs=rngs) for _ in set(towers)]
        )
        has_query = decoder == "query"
        self.query = nnx.Param(table_init(rngs.params(), (1, width))) if has_query else None
        self.decoder = (
            CrossAttend(shape, width, width=width, num_heads=1, residual=decoder_residual, rngs=rngs)
            if has_query
            else None
        )

    def __call__(self, inputs: Any, *, key: jax.Array | None = None) -> jax.Array:
        latents = self.unpooled(inputs, key=key)
        if self.query is None or self.decoder is None:
            return latents.mean(axis=1)
        query = jnp.broadcast_to(self.query[...].astype(latents.dtype), (len(latents), 1, self.width))
        return self.decoder(query, [Tokens.unstructured(latents)], Noise())[:, 0]

    def unpooled(self, inputs: Any, *, key: jax.Array | None = None) -> jax.Array:
        """The final latents [B, N, width]."""
        noise = Noise(key, dropout_rate=self.dropout)
        groups = self.modality(jax.tree.map(jnp.asarray, inputs), noise.at("modality").key)
        latents = jnp.broadcast_to(
            self.latents[...].astype(self.compute_dtype), (len(groups[0].data), *self.latents.shape)
        )

        # A shared tower is taken apart once, or every round would copy its weights and their gradients.
        uses = collections.Counter(tower for _, tower in self.rounds)
        towers = [tower.unrolled() if uses[index] > 1 else tower for index, tower in enumerate(self.towers)]

        def run(parts: _Round, latents: jax.Array, key: jax.Array | None) -> tuple[jax.Array, None]:
            (cross, tower), noise = parts, Noise(key, dropout_rate=self.dropout)
            if cross is not None:
                latents = self.cross_attends[cross](constrain_batch(latents), groups, noise.at("cross"))
            return latents if tower is None else towers[tower](latents, noise), None

        # Rounds that share their weights are compiled once.
        for number, (parts, repeats) in enumerate(itertools.groupby(self.rounds)):
            count, round_key = len(list(repeats)), noise.at(f"round {number}").key
            keys = None if round_key is None else jax.random.split(round_key, count)
            latents, _ = jax.lax.scan(functools.partial(run, parts), latents, keys, length=count)
        return latents

    def attention_map(self, inputs: Any) -> jax.Array:
        """The mean cross-attention [B, *grid] that each token gets. Of several modalities, the last one's."""
        groups, noise = self.modality(inputs, None), Noise()
        tokens = jnp.concatenate([group.dense() for group in groups], axis=1)
        latents, shares = jnp.broadcast_to(self.latents[...], (len(tokens), *self.latents.shape)), []
        for cross, tower in self.rounds:
            if cross is not None:
                shares.append(self.cross_attends[cross].token_shares(latents, tokens))
                latents = self.cross_attends[cross](latents, groups, noise)
            latents = latents if tower is None else self.towers[tower](latents, noise)
        grid = self.modality.drawn_grid(groups[-1])
        return jnp.stack(shares).mean(0)[:, -math.prod(grid) :].reshape(-1, *grid)


def _weight_sets(count: int, sharing: Sharing) -> list[int]:
    """Which set of weights each of `count` uses takes."""
    check_choice("sharing", sharing, Sharing)
    return [min(use, {"all": 0, "after_first": 1, "none": use}[sharing]) for use in range(count)]


def _rounds(crosses: Sequence[int], towers: Sequence[int], placement: Placement) -> tuple[_Round, ...]:
    check_choice("placement", placement, Placement)
    if placement == "at_start" or not towers:
        return (*((cross, None) for cross in crosses), *((None, tower) for tower in towers))
    if len(crosses) > len(towers):
        raise UserError(
            f"{len(crosses)} cross-attends cannot be spread among {len(towers)} towers. Use "
            "placement='at_start'."
        )
    before = {use * len(towers) // len(crosses): cross for use, cross in enumerate(crosses)}
    return tuple((before.get(use), tower) for use, tower in enumerate(towers))
