"""Starts a ViViT from an image ViT (section 3.4) or from another ViViT."""

import os
from typing import Any, Literal

import numpy as np
from flax import nnx

from vidjax.converting.naming import under
from vidjax.converting.pretrained import Pretrained, required_source
from vidjax.converting.resize import KernelInit, extend_in_time, resize_grid
from vidjax.errors import UserError, check_choice
from vidjax.model.blueprint import Weights, weights_of
from vidjax.model.calls import Call
from vivit_jax.converting.reading import read_source
from vivit_jax.converting.settings import settle
from vivit_jax.converting.source import ENCODER, KERNEL, TEMPORAL_ENCODER
from vivit_jax.factorised import AttentionOrder
from vivit_jax.model import Embedding, Pooling, Variant, ViViT

EmbeddingInit = Literal[KernelInit, "random"]
TemporalAttentionInit = Literal["zero_output", "copy"]


def from_pretrained(
    source: str | os.PathLike[str],
    *,
    variant: Variant | None = None,
    input_shape: tuple[int, int, int, int] | None = None,
    tubelet_size: tuple[int, int, int] | None = None,
    embedding: Embedding | None = None,
    num_sampled_frames: int | None = None,
    embedding_init: EmbeddingInit = "central_frame",
    pooling: Pooling | None = None,
    attention_order: AttentionOrder | None = None,
    temporal_depth: int | None = None,
    num_heads: int | None = None,
    num_classes: int | None = None,
    source_shape: tuple[int, int, int] | None = None,
    temporal_attention_init: TemporalAttentionInit = "zero_output",
) -> Any:
    """A float32 module in evaluation mode, from normalised clips [B, T, H, W, C] to logits.

    It gives pooled features instead if the source has no head. `num_classes` replaces the head with a new
    one. The module's `mean`, `std` and `class_names` are the source's. See `convert` for `source`,
    `source_shape` and the two kinds of init, and `ViViT` for the other arguments.
    """
    arguments = {
        "variant": variant,
        "input_shape": input_shape,
        "tubelet_size": tubelet_size,
        "embedding": embedding,
        "num_sampled_frames": num_sampled_frames,
        "pooling": pooling,
        "attention_order": attention_order,
        "temporal_depth": temporal_depth,
        "num_heads": num_heads,
    }
    return convert(
        backbone=Call(ViViT, arguments),
        for_training=num_classes is not None,
        source=os.fspath(source),
        source_shape=source_shape,
        embedding_init=embedding_init,
        temporal_attention_init=temporal_attention_init,
    ).to_module(num_classes)


def convert(
    *,
    backbone: Call,
    for_training: bool,
    source: str | None = None,
    source_shape: tuple[int, int, int] | None = None,
    embedding_init: EmbeddingInit = "central_frame",
    temporal_attention_init: TemporalAttentionInit = "zero_output",
) -> Pretrained:
    """Fits a checkpoint to `backbone`. This is a config's `init`.

    Args:
        for_training: allows another pooling, order or temporal depth than a video checkpoint has.
        source: a file, folder or Hub name of a ViT or ViViT, or one of our runs or saved models.
        source_shape: the (T, H, W) that the source was trained on, if it stores no grid and must be resized.
        embedding_init: how an image kernel becomes a tubelet's. "random" is the paper's ablation.
        temporal_attention_init: Model 3's temporal attention is a copy of the ViT's. "zero_output" zeroes
            its output projection, which gives the paper's initial function; "copy" is Scenic's default.
    """
    check_choice("embedding_init", embedding_init, EmbeddingInit)
    check_choice("temporal_attention_init", temporal_attention_init, TemporalAttentionInit)
    source = required_source(source)
    if backbone.factory is not ViViT:
        raise UserError(
            f"vivit_jax.convert loads only ViViT, not {backbone.factory.__name__}. Set init to None."
        )
    checkpoint = read_source(source)
    backbone = Call(ViViT, settle(checkpoint, backbone.arguments, source_shape, for_training))
    shapes = under("backbone", weights_of(nnx.eval_shape(lambda: backbone.build(rngs=nnx.Rngs(0)))))
    weights, dropped, new = checkpoint.weights, checkpoint.dropped, {}

    if embedding_init == "random":
        del weights[KERNEL]
        dropped[KERNEL] = new[KERNEL] = "embedding_init is random"
    elif len(weights[KERNEL]) == 1:
        weights[KERNEL] = extend_in_time(weights[KERNEL][0], shapes[KERNEL].shape[0], embedding_init)
    if checkpoint.is_image and backbone.arguments.get("variant") == "factorised_self_attention":
        weights |= _temporal_attention(weights, temporal_attention_init)
    for name in [name for name in weights if name.startswith("backbone/")]:
        if name not in shapes:
            del weights[name]
            dropped[name] = (
                "the model has no class token" if "/class_" in name else "the model has no temporal encoder"
            )
        elif name.endswith("/positions"):
            weights[name] = resize_grid(weights[name], shapes[name].shape[:3])
        elif name.startswith(f"{TEMPORAL_ENCODER}/blocks") and len(weights[name]) > (
            depth := shapes[name].shape[0]
        ):
            weights[name] = weights[name][:depth]
            dropped[f"{TEMPORAL_ENCODER}/blocks from {depth} on"] = "the model has fewer"
    for part in (f"{ENCODER}/class_", TEMPORAL_ENCODER, f"{TEMPORAL_ENCODER}/class_"):
        needed, held = (any(name.startswith(part) for name in names) for names in (shapes, weights))
        if needed and not held and not part.startswith(tuple(new)):
            new[part] = "the checkpoint has none"
    return Pretrained(
        source,
        backbone,
        weights,
        checkpoint.class_names,
        checkpoint.mean,
        checkpoint.std,
        dropped,
        new,
        tuple(checkpoint.assumed),
        checkpoint.history,
        checkpoint.task,
    )


def _temporal_attention(weights: Weights, init: TemporalAttentionInit) -> Weights:
    """The paper zeroes the whole layer, but then only its output bias ever gets a gradient."""
    prefix = f"{ENCODER}/blocks/stacked/attention/"
    branch = {name.removeprefix(prefix): array for name, array in weights.items() if name.startswith(prefix)}
    zeroed = ("norm/bias", "out/kernel", "out/bias") if init == "zero_output" else ("norm/bias",)
    branch |= {name: np.zeros_like(branch[name]) for name in zeroed} | {
        "norm/scale": np.ones_like(branch["norm/scale"])
    }
    return under(f"{ENCODER}/blocks/stacked/temporal_attention", branch)
