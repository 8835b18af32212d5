"""Starts a ViViT from an image ViT (section 3.4) or from another ViViT."""

from collections.abc import Collection
from typing import Any

from vidjax.converting.pipeline import fit, load_module
from vidjax.converting.pretrained import Pretrained
from vidjax.model.calls import Call
from vidjax.storage import PathLike
from vivit_jax.converting.family import EmbeddingInit, TemporalAttentionInit, ViViTFamily
from vivit_jax.factorised import AttentionOrder
from vivit_jax.model import Embedding, Pooling, Variant, ViViT


def from_pretrained(
    source: PathLike,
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
    checkpoint: str | int | None = None,
    trusted_modules: Collection[str] = (),
    **parts: Any,
) -> Any:
    """A float32 module in evaluation mode, from normalised clips [B, T, H, W, C] to logits.

    It gives pooled features instead if the source has no head. `num_classes` replaces the head with a new
    one. The module's `mean`, `std` and `class_names` are the source's. See `convert` for `source`,
    `checkpoint`, `source_shape` and the two kinds of init. The other arguments are `ViViT`'s, and so are
    `parts`, such as `attention`. One that is None is left to the checkpoint.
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
        **parts,
    }
    family = ViViTFamily(source_shape, embedding_init, temporal_attention_init)
    return load_module(
        source,
        ViViT,
        arguments,
        family,
        num_classes=num_classes,
        checkpoint=checkpoint,
        trusted=trusted_modules,
    )


def convert(
    *,
    backbone: Call,
    for_training: bool,
    source: str | None = None,
    source_shape: tuple[int, int, int] | None = None,
    embedding_init: EmbeddingInit = "central_frame",
    temporal_attention_init: TemporalAttentionInit = "zero_output",
    checkpoint: str | int | None = None,
    trusted_modules: Collection[str] = (),
) -> Pretrained:
    """Fits a checkpoint to `backbone`. This is a config's `init`; see `start_from` for the rest.

    Args:
        for_training: allows another pooling, order or temporal depth than a video checkpoint has.
        source: a file, folder or Hub name of a ViT or ViViT, or one of our runs or saved models.
        source_shape: the (T, H, W) that the source was trained on, if it stores no grid and must be resized.
        embedding_init: how an image kernel becomes a tubelet's. "random" is the paper's ablation.
        temporal_attention_init: Model 3's temporal attention is a copy of the ViT's. "zero_output" zeroes
            its output projection, which gives the paper's initial function; "copy" is Scenic's default.
    """
    family = ViViTFamily(source_shape, embedding_init, temporal_attention_init)
    return fit(
        source, backbone, family, for_training=for_training, checkpoint=checkpoint, trusted=trusted_modules
    )
