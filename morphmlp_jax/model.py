"""MorphMLP: Zhang et al., "MorphMLP: An Efficient MLP-Like Backbone for Spatial-Temporal Representation
Learning", ECCV 2022."""

import functools
import math
from typing import Literal

import jax
import numpy as np
from flax import nnx

from morphmlp_jax.block import Block, Wiring, layer_norm
from morphmlp_jax.embeddings import Downsampling, LinearPatches, Stem
from morphmlp_jax.morph_fc import Branch, Combination, SpatialMorphFC, TemporalInit, TemporalMorphFC
from morphmlp_jax.sizes import CHUNK_LENGTHS, DEPTHS, WIDTHS, PerStage, Size, default_temporal_groups
from vidjax.errors import UserError, check_choice, check_rates, listing
from vidjax.layers import BlockStack, Noise, as_clips, constrain_batch

Direction = Literal["vertical", "horizontal", "channel"]
Embedding = Literal["convolution", "linear"]

DIRECTIONS: tuple[Direction, ...] = ("vertical", "horizontal", "channel")


class MorphMLP(nnx.Module):
    """Maps clips [B, T, H, W, C], or pictures [B, H, W, C], to features [B, width]. H and W are free.

    An argument left as None is taken from the checkpoint that the model starts from, if there is one, and
    otherwise from the paper's size S.

    Args:
        input_shape: (T, H, W, C) builds the video model for that many frames, and (H, W, C) the image model.
        size: sets `depths` and `widths`; each can also be given alone.
        chunk_lengths: tokens in a chunk, for each stage. Each must divide its stage's width.
        temporal_groups: groups of channels in each stage's temporal layer.
        branches: of the spatial layer. In the last stage one strided branch stands for both directions.
        combination: a learned gate over the branches, or their plain sum.
        temporal: False leaves out the temporal layers.
        wiring: see `Block`.
        embedding: "linear" replaces the five convolutions by linear maps of patches.
        stochastic_depth: the drop rate of the last block, rising from 0 at the first.
    """

    size_arguments = ("size", "widths")
    head_std = 0.02

    def __init__(
        self,
        *,
        input_shape: tuple[int, ...] = (16, 224, 224, 3),
        size: Size | None = None,
        depths: PerStage | None = None,
        widths: PerStage | None = None,
        chunk_lengths: PerStage | None = None,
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
        check_choice("size", size := size or "S", Size)
        check_choice("combination", combination, Combination)
        check_choice("temporal_init", temporal_init, TemporalInit)
        check_choice("wiring", wiring, Wiring)
        check_choice("embedding", embedding, Embedding)
        check_rates(stochastic_depth=stochastic_depth)
        if len(input_shape) not in (3, 4) or min(input_shape) < 1:
            raise UserError(f"input_shape must be a positive (T, H, W, C) or (H, W, C), not {input_shape}.")
        mlp_ratios = (mlp_ratio,) * 4 if isinstance(mlp_ratio, int) else tuple(mlp_ratio)
        if len(mlp_ratios) != 4 or min(mlp_ratios) < 1:
            raise UserError(f"mlp_ratio must be a positive number, or one for each stage, not {mlp_ratio}.")
        is_video = len(input_shape) == 4
        self.input_shape = tuple(input_shape)
        self.num_steps = math.ceil(input_shape[0] / 2) if is_video and temporal else None
        depths, widths = depths or DEPTHS[size], widths or WIDTHS[size]
        chunk_lengths = chunk_lengths or CHUNK_LENGTHS
        groups = temporal_groups or [default_temporal_groups(width, self.num_steps or 1) for width in widths]
        _check_stages(depths, widths, chunk_lengths=chunk_lengths, temporal_groups=tuple(groups))
        self.map_widths, self.width = tuple(widths), widths[-1]

        def make_embedding(stage: int) -> nnx.Module:
            inputs = widths[stage - 1] if stage else input_shape[-1]
            if embedding == "linear":
                patch = (1, 2, 2) if stage else (1 + is_video, 4, 4)
                return LinearPatches(inputs, widths[stage], patch, rngs=rngs)
            if stage:
                return Downsampling(inputs, widths[stage], rngs=rngs)
            return Stem(inputs, widths[0], over_time=is_video, rngs=rngs)

        def make_stage(stage: int) -> BlockStack:
            width, used = widths[stage], _stage_branches(branches, is_last=stage == 3)
            make_block = functools.partial(
                Block,
                width,
                functools.partial(SpatialMorphFC, width, chunk_lengths[stage], used, combination),
                functools.partial(TemporalMorphFC, width, self.num_steps, groups[stage], temporal_init)
                if self.num_steps
                else None,
                wiring=wiring,
                mlp_ratio=mlp_ratios[stage],
            )
            rates = np.linspace(0, stochastic_depth, sum(depths))[sum(depths[:stage]) :][: depths[stage]]
            return BlockStack(make_block, depths[stage], stochastic_depth=rates.tolist(), rngs=rngs)

        self.embeddings = nnx.List([make_embedding(stage) for stage in range(4)])
        self.stages = nnx.List([make_stage(stage) for stage in range(4)])
        self.norm = layer_norm(self.width, rngs)

    def __call__(self, inputs: jax.Array, *, key: jax.Array | None = None) -> jax.Array:
        """Pooled features [B, width]. Stochastic depth acts only when `key` is given."""
        return self.unpooled(inputs, key=key).mean(axis=(1, 2, 3))

    def unpooled(self, inputs: jax.Array, *, key: jax.Array | None = None) -> jax.Array:
        """Features [B, time, row, column, width]. A picture has one time step."""
        return self.norm(self.feature_maps(inputs, key=key)[-1])

    def feature_maps(self, inputs: jax.Array, *, key: jax.Array | None = None) -> list[jax.Array]:
        """Each stage's output [B, time, row, column, map width], at strides 4, 8, 16 and 32."""
        tokens, maps = as_clips(inputs, self.input_shape, "MorphMLP"), []
        if self.num_steps and math.ceil(tokens.shape[1] / 2) != self.num_steps:
            raise UserError(
                f"This MorphMLP was built for clips of {self.input_shape[0]} frames, but got "
                f"{tokens.shape[1]}. Sample {self.input_shape[0]} frames, or build it with "
                f"num_frames={tokens.shape[1]} and train its temporal layers."
            )
        for number, (embedding, blocks) in enumerate(zip(self.embeddings, self.stages, strict=True)):
            tokens = blocks(constrain_batch(embedding(tokens)), Noise(key).at(f"stage {number}"))
            maps.append(tokens)
        return maps


def _stage_branches(directions: tuple[Direction, ...], *, is_last: bool) -> tuple[Branch, ...]:
    for direction in directions or ("",):
        check_choice("branches", direction, Direction)
    used: list[Branch] = [direction for direction in DIRECTIONS if direction in directions]
    return tuple(dict.fromkeys("strided" if is_last and name != "channel" else name for name in used))


def _check_stages(depths: PerStage, widths: PerStage, **divisors: tuple[int, ...]) -> None:
    for name, values in {"depths": depths, "widths": widths, **divisors}.items():
        if len(values) != 4 or min(values) < 1:
            raise UserError(f"{name} must be four positive numbers, one for each stage, not {values}.")
    for name, values in divisors.items():
        for stage, (value, width) in enumerate(zip(values, widths, strict=True), 1):
            if width % value:
                choices = listing((count for count in range(1, width + 1) if width % count == 0), 30)
                raise UserError(
                    f"{name}={tuple(values)}: {value} does not divide stage {stage}'s width of {width}. "
                    f"Use one of {choices}."
                )
