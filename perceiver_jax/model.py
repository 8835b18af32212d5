"""The Perceiver: Jaegle et al., "Perceiver: General Perception with Iterative Attention", ICML 2021.

A small array of learned latents alternates between two steps, and is then averaged:

    latents = cross_attend(latents, tokens)    reads the input, at a cost that is linear in its size
    latents = tower(latents)                   a latent transformer, whose cost does not depend on the input
"""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from perceiver_jax.cross_attention import CrossAttention
from perceiver_jax.fast_cross_attention import FastCrossAttention
from perceiver_jax.modalities import table_init
from perceiver_jax.tokens import Tokens, concatenate_groups
from vidjax.errors import UserError, check_choice, check_rates
from vidjax.layers import (
    BlockStack,
    Gelu,
    Noise,
    StochasticModule,
    TransformerBlock,
    TransformerShape,
    constrain_batch,
    is_capturing,
)
from vidjax.layers.kernels.grouping import unrolls_layers
from vidjax.model.calls import Call

Sharing = Literal["all", "after_first", "none"]
Placement = Literal["interleaved", "at_start"]
Decoder = Literal["mean", "query"]

NORM_EPSILON = 1e-5


class Round(NamedTuple):
    """One iteration: an index into `cross_attends`, and then one into `towers`. None skips that step."""

    cross_attend: int | None
    tower: int | None


class Perceiver(StochasticModule):
    """Maps whatever `modality` takes to features [B, width]. The defaults are the paper's ImageNet model.

    Args:
        input_shape: the shape of one example, which is passed on to the modality.
        modality: a `Modality`, which turns the input into tokens with position features.
        num_latents: the number of latents, each of `width` channels.
        num_cross_attends: how many times the latents attend to the input.
        num_towers: the number of passes through a latent transformer of `tower_depth` blocks.
        num_heads: heads in the latent transformer. `cross_heads` is the same for cross-attention.
        cross_width: the width of cross-attention's queries, keys and values. By default it is the smaller of
            `width` and a token's channels.
        cross_attention: the class of every cross-attend, the query decoder's included. `CrossAttention` is
            the textbook implementation, and `FastCrossAttention` computes the same from the same weights.
        widening: the hidden width of each MLP, as a multiple of `width`.
        placement: whether the cross-attends are spread evenly among the towers, or all come first.
        cross_sharing: which cross-attends share their weights. `tower_sharing` is the same for towers.
        decoder: the mean of the latents, or Perceiver IO's learned query, which attends to them.
        decoder_residual: whether that query is added to the result of its attention.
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
        cross_attention: Callable[..., CrossAttention] = FastCrossAttention,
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
        check_choice("placement", placement, Placement)
        check_choice("cross_sharing", cross_sharing, Sharing)
        check_choice("tower_sharing", tower_sharing, Sharing)
        check_choice("decoder", decoder, Decoder)
        check_rates(dropout=dropout)
        if num_latents < 1 or num_cross_attends < 1:
            raise UserError(
                f"num_latents={num_latents} and num_cross_attends={num_cross_attends} must be positive."
            )
        if num_towers < 0:
            raise UserError(f"num_towers must be 0 or more, not {num_towers}.")

        self.width = width
        self.dropout = dropout
        # The trainer sets this, and does not cast the inputs: coordinates and audio samples need float32.
        self.compute_dtype = jnp.float32
        shape = TransformerShape(width, tower_depth, num_heads, widening * width, gelu, NORM_EPSILON)

        # Weight sharing. By default the first cross-attend has its own weights and the others share a second
        # set, because the authors found it unstable to share the first too. One tower serves every pass.
        cross_indices = _weight_indices(num_cross_attends, cross_sharing)
        tower_indices = _weight_indices(num_towers, tower_sharing)
        self.rounds = _schedule(cross_indices, tower_indices, placement)

        self.modality = modality(input_shape=input_shape, rngs=rngs)
        self.latents = nnx.Param(table_init(rngs.params(), (num_latents, width)))

        channels = self.modality.channels
        cross_width = cross_width or min(channels, width)
        self.cross_attends = nnx.List(
            [
                cross_attention(
                    shape, channels, width=cross_width, num_heads=cross_heads, residual=True, rngs=rngs
                )
                for _ in set(cross_indices)
            ]
        )

        make_block = functools.partial(TransformerBlock, shape)
        self.towers = nnx.List(
            [BlockStack(make_block, tower_depth, stochastic_depth=0.0, rngs=rngs) for _ in set(tower_indices)]
        )

        query = None
        query_decoder = None
        if decoder == "query":
            query = nnx.Param(table_init(rngs.params(), (1, width)))
            query_decoder = cross_attention(
                shape, width, width=width, num_heads=1, residual=decoder_residual, rngs=rngs
            )
        self.query = query
        self.decoder = query_decoder

    def __call__(self, inputs: Any, *, key: jax.Array | None = None) -> jax.Array:
        """Features [B, width]. Dropout acts only when `key` is given."""
        latents = self.unpooled(inputs, key=key)
        if self.query is None or self.decoder is None:
            return latents.mean(axis=1)
        query = jnp.broadcast_to(self.query[...].astype(latents.dtype), (len(latents), 1, self.width))
        return self.decoder(query, [Tokens.unstructured(latents)], Noise())[:, 0]

    def unpooled(self, inputs: Any, *, key: jax.Array | None = None) -> jax.Array:
        """The final latents [B, num_latents, width]."""
        self._require_key(key, self.dropout)
        noise = Noise(key, dropout_rate=self.dropout)
        groups = self.modality(jax.tree.map(jnp.asarray, inputs), noise.at("modality").key)
        batch_size = len(groups[0].data)
        latents = self.latents[...].astype(self.compute_dtype)
        latents = jnp.broadcast_to(latents, (batch_size, *latents.shape))
        towers = self._tower_functions()

        def run_round(step: Round, latents: jax.Array, key: jax.Array | None) -> tuple[jax.Array, None]:
            noise = Noise(key, dropout_rate=self.dropout)
            if step.cross_attend is not None:
                cross_attend = self.cross_attends[step.cross_attend]
                latents = cross_attend(constrain_batch(latents), groups, noise.at("cross"))
            if step.tower is not None:
                latents = towers[step.tower](latents, noise)
            return latents, None

        # Consecutive rounds with the same weights run as one loop, so that they are traced once.
        for index, (step, repeats) in enumerate(itertools.groupby(self.rounds)):
            num_repeats = len(list(repeats))
            loop_key = noise.at(f"round {index}").key
            keys = None if loop_key is None else jax.random.split(loop_key, num_repeats)
            run = functools.partial(run_round, step)
            if is_capturing(self):  # What `nnx.capture` records could not leave a scan.
                for repeat in range(num_repeats):
                    latents, _ = run(latents, None if keys is None else keys[repeat])
            else:
                latents, _ = jax.lax.scan(
                    run, latents, keys, length=num_repeats, unroll=self._unrolls_rounds()
                )
        return latents

    def attention_map(self, inputs: Any) -> jax.Array:
        """Each token's attention weight [B, *grid], averaged over cross-attends, heads and latents.

        With several modalities, the map covers the last one.
        """
        groups = self.modality(inputs, None)
        tokens = concatenate_groups(groups)
        latents = jnp.broadcast_to(self.latents[...], (len(tokens), *self.latents.shape))
        maps = []
        for step in self.rounds:
            if step.cross_attend is not None:
                cross_attend = self.cross_attends[step.cross_attend]
                maps.append(cross_attend.attention_weights(latents, tokens).mean(axis=(1, 2)))
                latents = cross_attend(latents, groups, Noise())
            if step.tower is not None:
                latents = self.towers[step.tower](latents, Noise())
        mean_map = jnp.stack(maps).mean(axis=0)  # [B, M]
        grid = self.modality.attention_grid(groups[-1])
        return mean_map[:, -math.prod(grid) :].reshape(-1, *grid)

    def _unrolls_rounds(self) -> bool:
        """The towers' `scan_layers` decides this too. While it is unset, the platform does."""
        scan_layers = self.towers[0].scan_layers if self.towers else None
        return unrolls_layers(scan_layers)

    def _tower_functions(self) -> list[Callable[..., jax.Array]]:
        """The towers. A shared one is unstacked here, or each round would copy its weights and gradients."""
        num_uses = collections.Counter(step.tower for step in self.rounds)
        return [tower.unrolled() if num_uses[index] > 1 else tower for index, tower in enumerate(self.towers)]


def _weight_indices(num_uses: int, sharing: Sharing) -> list[int]:
    """For each use of a layer, the index of the set of weights that it takes."""
    if sharing == "all":
        return [0] * num_uses
    if sharing == "after_first":
        return [min(use, 1) for use in range(num_uses)]
    return list(range(num_uses))


def _schedule(cross_attends: Sequence[int], towers: Sequence[int], placement: Placement) -> tuple[Round, ...]:
    """Puts the cross-attends and the passes through the towers in the order in which they run."""
    if placement == "at_start" or not towers:
        cross_rounds = [Round(cross_attend, None) for cross_attend in cross_attends]
        tower_rounds = [Round(None, tower) for tower in towers]
        return (*cross_rounds, *tower_rounds)

    if len(cross_attends) > len(towers):
        raise UserError(
            f"{len(cross_attends)} cross-attends cannot be spread among {len(towers)} towers. "
            "Use placement='at_start'."
        )
    # With T cross-attends and R passes, cross-attend i comes before pass i * R / T.
    cross_attend_before = {
        use * len(towers) // len(cross_attends): cross_attend
        for use, cross_attend in enumerate(cross_attends)
    }
    return tuple(Round(cross_attend_before.get(use), tower) for use, tower in enumerate(towers))
