"""MorphMLP: Zhang et al., "MorphMLP: An Efficient MLP-Like Backbone for Spatial-Temporal Representation
Learning", ECCV 2022.

There are four stages. Each is a patch embedding (embeddings.py) and a stack of blocks (block.py), whose
MorphFC layers (morph_fc.py) mix longer chunks in the later stages. A LayerNorm and the mean follow.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Literal

import jax
import numpy as np
from flax import nnx

from morphmlp_jax.block import Block, Wiring, layer_norm
from morphmlp_jax.embeddings import Downsampling, LinearPatches, Stem
from morphmlp_jax.morph_fc import Branch, Combination, SpatialMorphFC, TemporalInit, TemporalMorphFC
from morphmlp_jax.sizes import (
    CHUNK_LENGTHS,
    DEPTHS,
    NUM_STAGES,
    WIDTHS,
    PerStage,
    Size,
    default_temporal_groups,
)
from vidjax.errors import UserError, check_choice, check_rates, listing
from vidjax.layers import BlockStack, Noise, StochasticModule, as_clips, constrain_batch

Direction = Literal["vertical", "horizontal", "channel"]
Embedding = Literal["convolution", "linear"]

DIRECTIONS: tuple[Direction, ...] = ("vertical", "horizontal", "channel")


class MorphMLP(StochasticModule):
    """Maps clips [B, T, H, W, C], or images [B, H, W, C], to features [B, width], for any H and W.

    Args:
        input_shape: (T, H, W, C) builds the video model for that many frames, and (H, W, C) the image model.
        size: one of the paper's sizes, which gives `depths` and `widths`.
        depths: the number of blocks in each stage, in place of the size's.
        widths: the number of channels in each stage, in place of the size's.
        chunk_lengths: the number of tokens in a chunk, for each stage. Each must divide its stage's width.
        temporal_groups: the number of channel groups in each stage's temporal layer. By default it is the
            largest divisor of the stage's width up to the number of time steps, as in the official models.
        mlp_ratio: the MLP's hidden width as a multiple of its input's. One number, or one for each stage.
        branches: the branches of the spatial layer. In the last stage, one strided branch replaces the
            vertical and the horizontal one.
        combination: a learned gate over the branches, or their plain sum.
        temporal: False leaves out the temporal layers.
        temporal_init: see `TemporalMorphFC`.
        wiring: the order of the temporal and spatial layers, and their residuals. See `Block`.
        embedding: "linear" replaces the five convolutions by linear maps of patches.
        stochastic_depth: the drop rate of the last block. It rises linearly from 0 at the first.
    """

    head_std = 0.02

    def __init__(
        self,
        *,
        input_shape: tuple[int, ...] = (16, 224, 224, 3),
        size: Size = "S",
        depths: PerStage | None = None,
        widths: PerStage | None = None,
        chunk_lengths: PerStage = CHUNK_LENGTHS,
        temporal_groups: PerStage | None = None,
        mlp_ratio: int | PerStage = 3,
        branches: tuple[Direction, ...] = DIRECTIONS,
        combination: Combination = "gate",
        temporal: bool = True,
        temporal_init: TemporalInit = "zero_mixing",
        wiring: Wiring = "skip",
        embedding: Embedding = "convolution",
        stochastic_depth: float = 0.0,
        rngs: nnx.Rngs,
    ):
        check_choice("size", size, Size)
        check_choice("combination", combination, Combination)
        check_choice("temporal_init", temporal_init, TemporalInit)
        check_choice("wiring", wiring, Wiring)
        check_choice("embedding", embedding, Embedding)
        check_rates(stochastic_depth=stochastic_depth)
        _check_branches(branches)
        if len(input_shape) not in (3, 4) or min(input_shape) < 1:
            raise UserError(f"input_shape must be a positive (T, H, W, C) or (H, W, C), not {input_shape}.")

        is_video = len(input_shape) == 4
        self.input_shape = tuple(input_shape)
        self.stochastic_depth = stochastic_depth
        # The time steps that the temporal layers mix. The stem halves the frames.
        self.num_steps = math.ceil(input_shape[0] / 2) if is_video and temporal else None

        depths = depths or DEPTHS[size]
        widths = widths or WIDTHS[size]
        mlp_ratios = (mlp_ratio,) * NUM_STAGES if isinstance(mlp_ratio, int) else mlp_ratio
        _check_per_stage(depths=depths, widths=widths, mlp_ratio=mlp_ratios)
        groups = temporal_groups or [default_temporal_groups(width, self.num_steps or 1) for width in widths]
        _check_divides_widths(widths, chunk_lengths=chunk_lengths, temporal_groups=groups)
        self.map_widths = tuple(widths)
        self.width = widths[-1]

        self.embeddings = nnx.List(_patch_embeddings(embedding, input_shape[-1], widths, is_video, rngs))

        drop_rates = np.linspace(0, stochastic_depth, sum(depths)).tolist()
        stages = []
        for stage, (depth, width) in enumerate(zip(depths, widths, strict=True)):
            is_last_stage = stage == NUM_STAGES - 1
            make_spatial = functools.partial(
                SpatialMorphFC,
                width,
                chunk_lengths[stage],
                _stage_branches(branches, is_last_stage),
                combination,
            )
            make_temporal = None
            if self.num_steps is not None:
                make_temporal = functools.partial(
                    TemporalMorphFC, width, self.num_steps, groups[stage], temporal_init
                )
            make_block = functools.partial(
                Block, width, make_spatial, make_temporal, wiring=wiring, mlp_ratio=mlp_ratios[stage]
            )
            first_block = sum(depths[:stage])
            stage_drop_rates = drop_rates[first_block : first_block + depth]
            stages.append(BlockStack(make_block, depth, stochastic_depth=stage_drop_rates, rngs=rngs))
        self.stages = nnx.List(stages)

        self.norm = layer_norm(self.width, rngs)

    def __call__(self, inputs: jax.Array, *, key: jax.Array | None = None) -> jax.Array:
        """Pooled features [B, width]. Stochastic depth acts only when `key` is given."""
        return self.unpooled(inputs, key=key).mean(axis=(1, 2, 3))

    def unpooled(self, inputs: jax.Array, *, key: jax.Array | None = None) -> jax.Array:
        """Features [B, time, row, column, width]. An image has one time step."""
        return self.norm(self.feature_maps(inputs, key=key)[-1])

    def feature_maps(self, inputs: jax.Array, *, key: jax.Array | None = None) -> list[jax.Array]:
        """Each stage's output [B, time, row, column, stage width], at strides 4, 8, 16 and 32."""
        self._require_key(key, self.stochastic_depth)
        noise = Noise(key)
        tokens = as_clips(inputs, self.input_shape, "MorphMLP")
        self._check_num_frames(tokens.shape[1])
        maps = []
        for stage, (embedding, blocks) in enumerate(zip(self.embeddings, self.stages, strict=True)):
            tokens = constrain_batch(embedding(tokens))
            tokens = blocks(tokens, noise.at(f"stage {stage}"))
            maps.append(tokens)
        return maps

    def _check_num_frames(self, num_frames: int) -> None:
        if self.num_steps is not None and math.ceil(num_frames / 2) != self.num_steps:
            expected = self.input_shape[0]
            raise UserError(
                f"This MorphMLP was built for clips of {expected} frames, but got {num_frames}. Sample "
                f"{expected} frames, or build it with num_frames={num_frames} and train its temporal layers."
            )


def _patch_embeddings(
    embedding: Embedding, channels: int, widths: PerStage, is_video: bool, rngs: nnx.Rngs
) -> list[nnx.Module]:
    """The layer before each stage."""
    layers: list[nnx.Module] = []
    if embedding == "convolution":
        layers.append(Stem(channels, widths[0], over_time=is_video, rngs=rngs))
    else:
        patch_size = (2, 4, 4) if is_video else (1, 4, 4)
        layers.append(LinearPatches(channels, widths[0], patch_size, rngs=rngs))

    for in_width, width in itertools.pairwise(widths):
        if embedding == "convolution":
            layers.append(Downsampling(in_width, width, rngs=rngs))
        else:
            layers.append(LinearPatches(in_width, width, (1, 2, 2), rngs=rngs))
    return layers


def _stage_branches(directions: Sequence[Direction], is_last_stage: bool) -> list[Branch]:
    """The spatial layer's branches, in the official order whatever the order of `directions`."""
    if not is_last_stage:
        return [direction for direction in DIRECTIONS if direction in directions]
    branches: list[Branch] = []
    if "vertical" in directions or "horizontal" in directions:
        branches.append("strided")
    if "channel" in directions:
        branches.append("channel")
    return branches


def _check_branches(directions: Sequence[Direction]) -> None:
    if not directions:
        raise UserError(f"branches is empty. Choose from: {listing(DIRECTIONS)}.")
    for direction in directions:
        check_choice("branches", direction, Direction)


def _check_per_stage(**arguments: Sequence[int]) -> None:
    for name, values in arguments.items():
        if len(values) != NUM_STAGES or min(values) < 1:
            raise UserError(f"{name} must be four positive numbers, one for each stage, not {values}.")


def _check_divides_widths(widths: PerStage, **arguments: Sequence[int]) -> None:
    _check_per_stage(**arguments)
    for name, values in arguments.items():
        for stage, (value, width) in enumerate(zip(values, widths, strict=True), start=1):
            if width % value:
                divisors = [divisor for divisor in range(1, width + 1) if width % divisor == 0]
                raise UserError(
                    f"{name}={tuple(values)}: {value} does not divide stage {stage}'s width of {width}. "
                    f"Use one of {listing(divisors, limit=30)}."
                )
