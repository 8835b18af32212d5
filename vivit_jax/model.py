"""ViViT: Arnab et al., "ViViT: A Video Vision Transformer", ICCV 2021.

Sections and equations are the paper's. README.md, beside this file, says where each one is.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import ClassVar, Literal

import einops
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from vidjax.errors import UserError, check_choice, check_rates
from vidjax.layers import Gelu, Noise, TubeletEmbedding
from vidjax.model.blueprint import Weights
from vidjax.model.description import Description
from vidjax.storage import Path
from vivit_jax.block import Attention, Block
from vivit_jax.encoder import Encoder
from vivit_jax.factorised import AttentionOrder, attention_steps
from vivit_jax.parts import Part, part_class
from vivit_jax.pooling import NAMED_POOLS, Pool
from vivit_jax.positions import LearnedPositions, Positions
from vivit_jax.rollout import rollout
from vivit_jax.sizes import Size, transformer_shape
from vivit_jax.tokens import BeforeBlocks, TokenGrid
from vivit_jax.tube_dropping import check_parts

Variant = Literal[
    "spatio_temporal", "factorised_encoder", "factorised_self_attention", "factorised_dot_product"
]
Embedding = Literal["tubelet", "uniform_frames"]
Pooling = Literal["cls", "mean", "max", "sum"]

WITHOUT_CLASS_TOKEN = ("factorised_self_attention", "factorised_dot_product")
PAPER_INPUT_SHAPE = (32, 224, 224, 3)
PAPER_TUBELET_SIZE = (2, 16, 16)
PAPER_TEMPORAL_DEPTH = 4


class ViViT(nnx.Module):
    """Maps clips [B, T, H, W, C] to features [B, width]. The defaults are the paper's B/16x2.

    Args:
        input_shape: (T, H, W, C).
        variant: the paper's Models 1 to 4, in the order of `Variant`.
        size: sets `width`, `depth`, `num_heads` and `mlp_width`; each can also be given alone.
        tubelet_size: (t, h, w). With uniform frame sampling, (h, w) is the patch size.
        num_sampled_frames: for uniform frame sampling; T // t unless given.
        attention: an `Attention`. Like the other parts, it is a class, or `bind(...)` of a class.
        block: a `Block`.
        positions: a `Positions`.
        before_blocks: a `BeforeBlocks`, which changes the tokens before the first block.
        pooling: a name, or a `Pool`. Unless given, "cls" in Models 1 and 2, and "mean" in Models 3 and 4.
        temporal_depth: blocks in Model 2's temporal encoder. 0 is the average-pool baseline.
        attention_order: which attention comes first in Model 3.
        stochastic_depth: the drop rate of an encoder's last block, rising from 0 at its first.
        tube_dropping: the fraction of places in the frame that training leaves out, at all times.
    """

    # The package sets this to `export.write_transformers`. That function checks its files by converting
    # them back into a ViViT, so it imports this module, and this module cannot import it.
    write_transformers: ClassVar[Callable[["ViViT", Path, Description, Weights], None]]

    def __init__(
        self,
        *,
        input_shape: tuple[int, int, int, int] = PAPER_INPUT_SHAPE,
        variant: Variant = "spatio_temporal",
        size: Size = "B",
        width: int | None = None,
        depth: int | None = None,
        num_heads: int | None = None,
        mlp_width: int | None = None,
        gelu: Gelu = "tanh",
        norm_epsilon: float = 1e-6,
        embedding: Embedding = "tubelet",
        tubelet_size: tuple[int, int, int] = PAPER_TUBELET_SIZE,
        num_sampled_frames: int | None = None,
        attention: Part = Attention,
        block: Part = Block,
        positions: Part = LearnedPositions,
        before_blocks: Part = BeforeBlocks,
        pooling: Pooling | Part | None = None,
        temporal_depth: int = PAPER_TEMPORAL_DEPTH,
        attention_order: AttentionOrder = "space_time",
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        stochastic_depth: float = 0.0,
        tube_dropping: float = 0.0,
        rngs: nnx.Rngs,
    ):
        shape = transformer_shape(
            size, gelu, norm_epsilon, width=width, depth=depth, num_heads=num_heads, mlp_width=mlp_width
        )
        _check_variant(variant, shape.num_heads, temporal_depth, attention_order)
        check_rates(dropout=dropout, attention_dropout=attention_dropout, stochastic_depth=stochastic_depth)
        check_rates(tube_dropping=tube_dropping)
        attention_class = part_class("attention", attention, Attention)
        part_class("block", block, Block)
        part_class("positions", positions, Positions)
        part_class("before_blocks", before_blocks, BeforeBlocks)

        self.input_shape = tuple(input_shape)
        self.variant = variant
        self.shape = shape
        self.attention_order = attention_order
        self.dropout = dropout
        self.attention_dropout = attention_dropout
        self.pooling, pool = _choose_pooling(pooling, variant)

        # Section 3.2: embedding video clips.
        self.frames, kernel_size, self.grid = _tokenisation(
            input_shape, embedding, tubelet_size, num_sampled_frames
        )
        self.embedding = TubeletEmbedding(kernel_size, input_shape[3], shape.width, rngs=rngs)

        # Section 3.3: the four models.
        make_encoder = functools.partial(
            Encoder,
            steps=attention_steps(variant, attention_order),
            attention=attention,
            block=block,
            positions=positions,
            before_blocks=before_blocks,
            pooling=pool,
            stochastic_depth=stochastic_depth,
            rngs=rngs,
        )
        times, rows, columns = self.grid
        if variant == "factorised_encoder":
            grid = TokenGrid((1, rows, columns), split_by_time=True)  # All times have the same positions.
        else:
            grid = TokenGrid(self.grid, split_by_time=variant != "spatio_temporal")
        self.encoder = make_encoder(shape, grid, tube_dropping=tube_dropping)
        _check_pool(self.encoder.pool, variant, temporal_depth)
        if tube_dropping:
            check_parts(attention_class, self.encoder.pool)
        self.width = shape.width * self.encoder.pool.width_factor

        temporal_encoder = None
        if variant == "factorised_encoder" and temporal_depth > 0:
            temporal_shape = dataclasses.replace(shape, depth=temporal_depth)
            temporal_encoder = make_encoder(temporal_shape, TokenGrid((times, 1, 1), split_by_time=False))
        self.temporal_encoder = temporal_encoder

    def __call__(self, clips: jax.Array, *, key: jax.Array | None = None) -> jax.Array:
        """Pooled features [B, width]. Nothing is dropped at random unless `key` is given."""
        noise = self._noise(key)
        patches = self._embed(clips)

        # Model 1: one encoder over all the tokens.
        if self.variant == "spatio_temporal":
            return self.encoder.pooled(patches, noise)

        # Model 2: a spatial encoder gives one vector for each time, and a temporal encoder joins them.
        if self.variant == "factorised_encoder":
            frames = self.encoder.pooled(patches, noise)  # [B, time, D]
            if self.temporal_encoder is None:
                return frames.mean(axis=1)  # The average-pool baseline.
            return self.temporal_encoder.pooled(frames, noise.at("temporal"))

        # Models 3 and 4: the blocks factorise their attention, and all the tokens are pooled together.
        tokens = self.encoder(patches, noise, for_pooling=True)
        return self.encoder.pool(einops.rearrange(tokens, "b time space d -> b (time space) d"))

    def unpooled(self, clips: jax.Array, *, key: jax.Array | None = None) -> jax.Array:
        """Features [B, time, row, column, width] for dense heads. In Model 2, the spatial encoder's."""
        tokens = self.encoder(self._embed(clips), self._noise(key))
        return self.encoder.pool.unpooled(tokens).reshape(len(clips), *self.grid, self.width)

    def attention_map(self, clips: jax.Array) -> jax.Array:
        """Each token's weight [B, time, row, column] in the pooled features, by attention rollout."""
        patches = self._embed(clips)
        if self.temporal_encoder is None:
            sequences = patches.shape[:-2]  # [B] in Model 1, and [B, time] in the others.
            sequence_weights = jnp.ones(sequences) / math.prod(sequences[1:])
        else:
            frames = self.encoder.pooled(patches, Noise())
            sequence_weights = rollout(self.temporal_encoder, frames, jnp.ones(len(clips)))
        return rollout(self.encoder, patches, sequence_weights).reshape(len(clips), *self.grid)

    def _noise(self, key: jax.Array | None) -> Noise:
        return Noise(key, dropout_rate=self.dropout, attention_dropout_rate=self.attention_dropout)

    def _embed(self, clips: jax.Array) -> jax.Array:
        """Section 3.2. Tokens [B, time * space, D] for Model 1, and [B, time, space, D] for the others."""
        if clips.shape[1:] != self.input_shape:
            raise UserError(
                f"This ViViT takes clips [B, T, H, W, C] of shape {self.input_shape}, but got an array of "
                f"shape {clips.shape}. For another shape, load it with from_pretrained(input_shape=...)."
            )
        if not jnp.issubdtype(clips.dtype, jnp.floating):
            raise UserError(f"ViViT takes normalised floating-point clips, not {clips.dtype}.")
        clips = jnp.asarray(clips)
        if self.frames is not None:
            clips = clips[:, np.array(self.frames)]
        patches = self.embedding(clips)
        if self.variant == "spatio_temporal":
            return einops.rearrange(patches, "b time space d -> b (time space) d")
        return patches


def uniform_frame_indices(num_frames: int, num_sampled: int) -> tuple[int, ...]:
    """The frames that uniform sampling keeps: the official spacing, and exactly `num_sampled` of them."""
    if num_sampled >= num_frames:
        return tuple(range(num_frames))
    indices = (round(k * num_frames / (num_sampled + 1)) for k in range(1, num_sampled + 1))
    return tuple(min(index, num_frames - 1) for index in indices)


def _tokenisation(
    input_shape: tuple[int, ...],
    embedding: Embedding,
    tubelet_size: tuple[int, int, int],
    num_sampled_frames: int | None,
) -> tuple[tuple[int, ...] | None, tuple[int, int, int], tuple[int, int, int]]:
    """Returns the frames kept (None for all), the kernel's (t, h, w) and the token grid (section 3.2)."""
    check_choice("embedding", embedding, Embedding)
    if len(input_shape) != 4 or len(tubelet_size) != 3 or min(*input_shape, *tubelet_size) < 1:
        raise UserError(
            f"input_shape must be a positive (T, H, W, C) and tubelet_size a positive (t, h, w), "
            f"not {input_shape} and {tubelet_size}."
        )
    num_frames, height, width, _ = input_shape
    t, h, w = tubelet_size

    frames = None
    if embedding == "uniform_frames":
        if num_sampled_frames is None:
            num_sampled_frames = max(num_frames // t, 1)
        if num_sampled_frames < 1:
            raise UserError(f"num_sampled_frames must be positive, not {num_sampled_frames}.")
        frames = uniform_frame_indices(num_frames, num_sampled_frames)
        num_frames = len(frames)
        t = 1  # Each sampled frame is embedded alone.
    elif num_sampled_frames is not None:
        raise UserError("num_sampled_frames applies only with embedding='uniform_frames'.")

    for name, length, step in (("frame count", num_frames, t), ("height", height, h), ("width", width, w)):
        if length % step:
            below = length - length % step
            nearest = " or ".join(str(option) for option in (below, below + step) if option)
            raise UserError(
                f"tubelet_size={tuple(tubelet_size)} does not divide a clip of shape "
                f"{tuple(input_shape[:3])}: its {name} {length} is not a multiple of {step}. Use {nearest}."
            )
    return frames, (t, h, w), (num_frames // t, height // h, width // w)


def _choose_pooling(pooling: Pooling | Part | None, variant: Variant) -> tuple[str, Part]:
    """The pooling's name, which for a part of the user's is its class's name, and the part."""
    if pooling is None:
        pooling = "mean" if variant in WITHOUT_CLASS_TOKEN else "cls"
    if isinstance(pooling, str):
        check_choice("pooling", pooling, Pooling)
        pooling = NAMED_POOLS[pooling]
    pool_class = part_class("pooling", pooling, Pool)
    names = {named_class: name for name, named_class in NAMED_POOLS.items()}
    return names.get(pool_class, pool_class.__name__), pooling


def _check_pool(pool: Pool, variant: Variant, temporal_depth: int) -> None:
    if variant in WITHOUT_CLASS_TOKEN and pool.uses_class_token:
        raise UserError(f"{variant} has no class token. Use pooling='mean'.")
    if variant == "factorised_encoder" and temporal_depth > 0 and pool.width_factor != 1:
        raise UserError(f"{type(pool).__name__} gives features that are too wide for a temporal encoder.")


def _check_variant(variant: Variant, num_heads: int, temporal_depth: int, order: AttentionOrder) -> None:
    check_choice("variant", variant, Variant)
    check_choice("attention_order", order, AttentionOrder)
    if variant == "factorised_dot_product" and num_heads % 2:
        raise UserError(
            f"factorised_dot_product gives half of its heads to time, so it needs an even number, "
            f"not {num_heads}. Use size S or larger."
        )
    if temporal_depth < 0:
        raise UserError(f"temporal_depth must be 0 or more, not {temporal_depth}.")
    if temporal_depth not in (0, PAPER_TEMPORAL_DEPTH) and variant != "factorised_encoder":
        raise UserError(f"temporal_depth applies only to factorised_encoder, not to {variant}.")
    if order != "space_time" and variant != "factorised_self_attention":
        raise UserError(f"attention_order applies only to factorised_self_attention, not to {variant}.")
