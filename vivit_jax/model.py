"""ViViT: Arnab et al., "ViViT: A Video Vision Transformer", ICCV 2021."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import einops
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from vidjax.errors import UserError, check_choice, check_rates
from vidjax.layers import Gelu, Noise, TransformerBlock, TubeletEmbedding
from vidjax.model.blueprint import Weights
from vivit_jax.encoder import Encoder
from vivit_jax.factorised import AttentionOrder, FactorisedSelfAttentionBlock, factorised_dot_product
from vivit_jax.rollout import rollout
from vivit_jax.sizes import SIZES, Size

Variant = Literal[
    "spatio_temporal", "factorised_encoder", "factorised_self_attention", "factorised_dot_product"
]
Embedding = Literal["tubelet", "uniform_frames"]
Pooling = Literal["cls", "mean", "max", "sum"]

WITHOUT_CLASS_TOKEN = ("factorised_self_attention", "factorised_dot_product")
PAPER_INPUT_SHAPE = (32, 224, 224, 3)
PAPER_TUBELET_SIZE = (2, 16, 16)
PAPER_TEMPORAL_DEPTH = 4

_REDUCTIONS: dict[str, Callable[..., jax.Array]] = {"mean": jnp.mean, "max": jnp.max, "sum": jnp.sum}


def uniform_frame_indices(num_frames: int, num_sampled: int) -> tuple[int, ...]:
    """The frames that uniform sampling keeps: the official spacing, and exactly `num_sampled` of them."""
    if num_sampled >= num_frames:
        return tuple(range(num_frames))
    return tuple(
        min(round(k * num_frames / (num_sampled + 1)), num_frames - 1) for k in range(1, num_sampled + 1)
    )


class ViViT(nnx.Module):
    """Maps clips [B, T, H, W, C] to features [B, width].

    An argument left as None is taken from the checkpoint that the model starts from, if there is one,
    and otherwise from the paper's B/16x2.

    Args:
        input_shape: (T, H, W, C).
        variant: the paper's Models 1 to 4, in the order of `Variant`.
        size: sets `width`, `depth`, `num_heads` and `mlp_width`; each can also be given alone.
        tubelet_size: (t, h, w). With uniform frame sampling, (h, w) is the patch size.
        num_sampled_frames: for uniform frame sampling; T // t unless given.
        pooling: the class token in Models 1 and 2, and the mean in Models 3 and 4, unless given.
        temporal_depth: blocks in Model 2's temporal encoder. 0 is the average-pool baseline.
        attention_order: which attention comes first in Model 3.
        stochastic_depth: the drop rate of an encoder's last block, rising from 0 at its first.
    """

    size_arguments = ("size", "width")

    def __init__(
        self,
        *,
        input_shape: tuple[int, int, int, int] = PAPER_INPUT_SHAPE,
        variant: Variant | None = None,
        size: Size | None = None,
        width: int | None = None,
        depth: int | None = None,
        num_heads: int | None = None,
        mlp_width: int | None = None,
        gelu: Gelu | None = None,
        norm_epsilon: float | None = None,
        embedding: Embedding | None = None,
        tubelet_size: tuple[int, int, int] | None = None,
        num_sampled_frames: int | None = None,
        pooling: Pooling | None = None,
        temporal_depth: int | None = None,
        attention_order: AttentionOrder | None = None,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        stochastic_depth: float = 0.0,
        rngs: nnx.Rngs,
    ):
        self.variant = variant or "spatio_temporal"
        self.pooling = pooling or ("mean" if variant in WITHOUT_CLASS_TOKEN else "cls")
        size, embedding, order = size or "B", embedding or "tubelet", attention_order or "space_time"
        check_choice("variant", self.variant, Variant)
        check_choice("pooling", self.pooling, Pooling)
        check_choice("size", size, Size)
        check_choice("embedding", embedding, Embedding)
        check_choice("attention_order", order, AttentionOrder)
        given = {"width": width, "depth": depth, "num_heads": num_heads, "mlp_width": mlp_width}
        given |= {"gelu": gelu, "norm_epsilon": norm_epsilon}  # type: ignore[dict-item]
        shape = dataclasses.replace(SIZES[size], **{k: v for k, v in given.items() if v is not None})  # type: ignore[arg-type]
        _check_variant(self.variant, self.pooling, shape.num_heads, temporal_depth, order)
        check_rates(dropout=dropout, attention_dropout=attention_dropout, stochastic_depth=stochastic_depth)

        self.input_shape = tuple(input_shape)
        self.shape, self.width, self.attention_order = shape, shape.width, order
        self.dropout, self.attention_dropout = dropout, attention_dropout
        self.frames, tubelet_size, self.grid = _tokenisation(
            input_shape, embedding, tubelet_size or PAPER_TUBELET_SIZE, num_sampled_frames
        )
        self.embedding = TubeletEmbedding(tubelet_size, input_shape[3], shape.width, rngs=rngs)

        make_block: Callable[..., nnx.Module] = functools.partial(TransformerBlock, shape)
        if variant == "factorised_self_attention":
            make_block = functools.partial(FactorisedSelfAttentionBlock, shape, order)
        elif variant == "factorised_dot_product":
            make_block = functools.partial(TransformerBlock, shape, factorised_dot_product)
        make_encoder = functools.partial(
            Encoder,
            make_block=make_block,
            class_token=self.pooling == "cls",
            stochastic_depth=stochastic_depth,
            rngs=rngs,
        )
        times, rows, columns = self.grid
        per_frame = variant == "factorised_encoder"
        self.encoder = make_encoder(shape, (1 if per_frame else times, rows, columns))
        temporal_depth = PAPER_TEMPORAL_DEPTH if temporal_depth is None else temporal_depth
        self.temporal_encoder = (
            make_encoder(dataclasses.replace(shape, depth=temporal_depth), (times, 1, 1))
            if per_frame and temporal_depth
            else None
        )

    def __call__(self, clips: jax.Array, *, key: jax.Array | None = None) -> jax.Array:
        """Pooled features [B, width]. Dropout and stochastic depth act only when `key` is given."""
        noise = self._noise(key)
        features = self._encode_and_pool(self.encoder, self._embed(clips), noise)
        if self.variant in WITHOUT_CLASS_TOKEN:
            return _REDUCTIONS[self.pooling](features, axis=1)  # Space is pooled already; this is time.
        if self.temporal_encoder is not None:
            return self._encode_and_pool(self.temporal_encoder, features, noise.at("temporal"))
        return features.mean(axis=1) if self.variant == "factorised_encoder" else features

    def unpooled(self, clips: jax.Array, *, key: jax.Array | None = None) -> jax.Array:
        """Features [B, time, row, column, width] for dense heads. In Model 2, the spatial encoder's."""
        tokens = self.encoder(self._embed(clips), self._noise(key))
        if self.pooling == "cls":
            tokens = tokens[..., 1:, :]
        return tokens.reshape(len(clips), *self.grid, self.width)

    def attention_map(self, clips: jax.Array) -> jax.Array:
        """Each token's share [B, time, row, column] of the pooled features, by attention rollout."""
        tokens = self._embed(clips)
        shares = jnp.ones(tokens.shape[:-2]) / math.prod(tokens.shape[1:-2])
        if self.temporal_encoder is not None:
            frames = self._encode_and_pool(self.encoder, tokens, Noise())
            shares = rollout(self.temporal_encoder, frames, jnp.ones(len(clips)))
        return rollout(self.encoder, tokens, shares).reshape(len(clips), *self.grid)

    def write_transformers(self, folder: Any, description: Any, weights: Weights) -> None:
        """What `vidjax export --format transformers` calls."""
        from vivit_jax.export import write_transformers

        write_transformers(self, folder, description, weights)

    def _noise(self, key: jax.Array | None) -> Noise:
        return Noise(key, dropout_rate=self.dropout, attention_dropout_rate=self.attention_dropout)

    def _embed(self, clips: jax.Array) -> jax.Array:
        """Tokens [B, time * space, D] for Model 1, and [B, time, space, D] for the others."""
        if clips.shape[1:] != self.input_shape:
            raise UserError(
                f"This ViViT takes clips [B, T, H, W, C] of shape {self.input_shape}, but got an array of "
                f"shape {clips.shape}. For another shape, load it with from_pretrained(input_shape=...)."
            )
        if not jnp.issubdtype(clips.dtype, jnp.floating):
            raise UserError(f"ViViT takes normalised floating-point clips, not {clips.dtype}.")
        clips = jnp.asarray(clips)
        tokens = self.embedding(clips if self.frames is None else clips[:, np.array(self.frames)])
        return (
            einops.rearrange(tokens, "b t s d -> b (t s) d") if self.variant == "spatio_temporal" else tokens
        )

    def _encode_and_pool(self, encoder: Encoder, tokens: jax.Array, noise: Noise) -> jax.Array:
        """Pools the axis that attention ran along: [B, ..., N, D] to [B, ..., D]."""
        if self.pooling == "cls":
            return encoder(tokens, noise, first_only=True)[..., 0, :]
        return _REDUCTIONS[self.pooling](encoder(tokens, noise), axis=-2)


def _tokenisation(
    input_shape: tuple[int, ...],
    embedding: Embedding,
    tubelet_size: tuple[int, int, int],
    num_sampled_frames: int | None,
) -> tuple[tuple[int, ...] | None, tuple[int, int, int], tuple[int, int, int]]:
    """Returns the frames kept (None for all), the kernel's (t, h, w) and the token grid (section 3.2)."""
    if len(input_shape) != 4 or len(tubelet_size) != 3 or min(*input_shape, *tubelet_size) < 1:
        raise UserError(
            f"input_shape must be a positive (T, H, W, C) and tubelet_size a positive (t, h, w), "
            f"not {input_shape} and {tubelet_size}."
        )
    (num_frames, height, width, _), (t, h, w) = input_shape, tubelet_size
    frames = None
    if embedding == "uniform_frames":
        if num_sampled_frames is not None and num_sampled_frames < 1:
            raise UserError(f"num_sampled_frames must be positive, not {num_sampled_frames}.")
        frames = uniform_frame_indices(num_frames, num_sampled_frames or max(num_frames // t, 1))
        num_frames, t = len(frames), 1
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


def _check_variant(
    variant: str, pooling: str, num_heads: int, temporal_depth: int | None, order: str
) -> None:
    if variant in WITHOUT_CLASS_TOKEN and pooling == "cls":
        raise UserError(f"{variant} has no class token. Use pooling='mean'.")
    if variant == "factorised_dot_product" and num_heads % 2:
        raise UserError(
            f"factorised_dot_product gives half of its heads to time, so it needs an even number, "
            f"not {num_heads}. Use size S or larger."
        )
    if temporal_depth is not None and temporal_depth < 0:
        raise UserError(f"temporal_depth must be 0 or more, not {temporal_depth}.")
    if temporal_depth and variant != "factorised_encoder":
        raise UserError(f"temporal_depth applies only to factorised_encoder, not to {variant}.")
    if order != "space_time" and variant != "factorised_self_attention":
        raise UserError(f"attention_order applies only to factorised_self_attention, not to {variant}.")
