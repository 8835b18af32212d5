"""ViViT's layouts, and how an image ViT (section 3.4) or another ViViT is resized to fit."""

import dataclasses
from typing import ClassVar, Literal

import numpy as np

from vidjax.converting.containers import Container
from vidjax.converting.family import Family, holding
from vidjax.converting.ledger import Ledger
from vidjax.converting.naming import under
from vidjax.converting.resize import KernelInit, extend_in_time, resize_grid
from vidjax.converting.source import Source
from vidjax.errors import UserError, check_choice
from vidjax.model.blueprint import Weights
from vidjax.model.calls import Call, is_same
from vivit_jax.converting import video_layouts
from vivit_jax.converting.flax_layouts import FLAX
from vivit_jax.converting.settings import infer_settings
from vivit_jax.converting.source import ENCODER, KERNEL, TEMPORAL_ENCODER, check_plain
from vivit_jax.converting.torch_layouts import TORCH
from vivit_jax.image_parts.rotary import TimePositions
from vivit_jax.model import ViViT
from vivit_jax.sizes import SIZES

EmbeddingInit = Literal[KernelInit, "random"]
TemporalAttentionInit = Literal["zero_output", "copy"]

_TENSOR_SIZES = ("width", "depth", "mlp_width", "num_heads")


@dataclasses.dataclass(frozen=True)
class ViViTFamily(Family, backbone=ViViT):
    """See `convert` for the options."""

    source_shape: tuple[int, int, int] | None = None
    embedding_init: EmbeddingInit = "central_frame"
    temporal_attention_init: TemporalAttentionInit = "zero_output"

    layouts = (*video_layouts.LAYOUTS, FLAX, TORCH)
    shorthands: ClassVar = {
        "size": {size: {name: vars(shape)[name] for name in _TENSOR_SIZES} for size, shape in SIZES.items()}
    }
    size_arguments = ("size", "width")
    fixed = _TENSOR_SIZES
    needs_training = ("pooling", "attention_order", "temporal_depth")

    def __post_init__(self) -> None:
        check_choice("embedding_init", self.embedding_init, EmbeddingInit)
        check_choice("temporal_attention_init", self.temporal_attention_init, TemporalAttentionInit)

    def unrecognised(self, container: Container) -> UserError:
        check_plain(Ledger(container.name, container.tensors))
        return UserError(f"The checkpoint {container.name} is not a ViT or a ViViT. {holding(container)}")

    def infer(self, source: Source, wanted: Call) -> None:
        infer_settings(source, wanted, self.source_shape)

    def fit_input_shape(self, source: Source, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The nearest height and width that hold whole patches."""
        if KERNEL not in source.weights:
            return shape
        num_frames, height, width, channels = shape
        _, patch_height, patch_width, _, _ = source.weights[KERNEL].shape
        rows = max(1, round(height / patch_height))
        columns = max(1, round(width / patch_width))
        return (num_frames, rows * patch_height, columns * patch_width, channels)

    def resize(self, source: Source, backbone: Call, shapes: Weights, *, for_training: bool) -> None:
        weights = source.weights
        if self.embedding_init == "random":
            source.drop(KERNEL, "embedding_init is random")
            source.new[KERNEL] = "embedding_init is random"
        elif KERNEL in weights and KERNEL in shapes and len(weights[KERNEL]) == 1:
            num_frames = shapes[KERNEL].shape[0]
            weights[KERNEL] = extend_in_time(weights[KERNEL][0], num_frames, self.embedding_init)
        if source.is_image and backbone.arguments.get("variant") == "factorised_self_attention":
            copied = _temporal_attention(weights, self.temporal_attention_init)
            weights |= {name: array for name, array in copied.items() if name in shapes}
        times = f"{ENCODER}/position_encoding/positions"
        if source.is_image and is_same(backbone.arguments.get("positions"), TimePositions):
            # Zeros leave the source's function as it was, so they are not fresh layers below its head.
            weights[times] = np.zeros(shapes[times].shape, np.float32)

        _fit_temporal_encoder(source, shapes)
        for encoder in (ENCODER, TEMPORAL_ENCODER):
            if f"{encoder}/class_token" not in shapes:
                source.drop(f"{encoder}/class_", "the model has no class token")
            for table in (f"{encoder}/positions", f"{encoder}/position_encoding/positions"):
                if table in weights and table in shapes:
                    weights[table] = resize_grid(
                        weights[table], shapes[table].shape[:3], source.interpolation
                    )
            if isinstance(backbone.arguments.get("pooling"), str):
                source.drop(f"{encoder}/pool/", "the model has another pooling")


def _fit_temporal_encoder(source: Source, shapes: Weights) -> None:
    """A shallower temporal encoder keeps the first blocks."""
    if not any(name.startswith(TEMPORAL_ENCODER) for name in shapes):
        source.drop(TEMPORAL_ENCODER, "the model has no temporal encoder")
    for name, array in source.weights.items():
        if name.startswith(f"{TEMPORAL_ENCODER}/blocks") and name in shapes:
            depth = shapes[name].shape[0]
            if len(array) > depth:
                source.weights[name] = array[:depth]
                source.dropped[f"{TEMPORAL_ENCODER}/blocks from {depth} on"] = "the model has fewer"


def _temporal_attention(weights: Weights, init: TemporalAttentionInit) -> Weights:
    """The paper zeroes the whole layer, but then only its output bias ever gets a gradient."""
    prefix = f"{ENCODER}/blocks/stacked/attention/"
    branch = {name.removeprefix(prefix): array for name, array in weights.items() if name.startswith(prefix)}
    branch["norm/scale"] = np.ones_like(branch["norm/scale"])
    branch["norm/bias"] = np.zeros_like(branch["norm/bias"])
    if init == "zero_output":
        branch["out/kernel"] = np.zeros_like(branch["out/kernel"])
        branch["out/bias"] = np.zeros_like(branch["out/bias"])
    copied = under("temporal_attention", branch)
    if (layer_scale := weights.get(f"{ENCODER}/blocks/stacked/scales/attention")) is not None:
        copied["scales/temporal_attention"] = layer_scale
    return under(f"{ENCODER}/blocks/stacked", copied)
