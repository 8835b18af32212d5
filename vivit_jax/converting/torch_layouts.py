"""Reads the ViTs of timm and of transformers, once their tensors have timm's names."""

import dataclasses
import math
import typing
from typing import Any

import numpy as np

from vidjax.converting.containers import Container
from vidjax.converting.family import Layout
from vidjax.converting.ledger import Ledger
from vidjax.converting.naming import GELU_FORMS, describe_head, fuse, torch_dense, torch_norm, under
from vidjax.converting.source import Source
from vidjax.errors import UserError
from vidjax.model.blueprint import Weights
from vidjax.model.calls import Call
from vivit_jax.block import Block
from vivit_jax.converting import timm_vits, transformers_vits
from vivit_jax.converting.architecture import SYMMETRIC_RANGE, Architecture
from vivit_jax.converting.source import (
    ENCODER,
    KERNEL,
    check_representable,
    encoder_weights,
    is_square,
    sizes_of,
)
from vivit_jax.image_parts.before_blocks import NormBeforeBlocks, Registers
from vivit_jax.image_parts.layer_scale import LayerScaleBlock
from vivit_jax.image_parts.mlps import Activation, ActivationMlp, GatedMlp
from vivit_jax.image_parts.pooling import ClassAndMeanPool, LatentAttentionPool, PatchPool
from vivit_jax.image_parts.rotary import SpatialRotaryAttention, TimePositions
from vivit_jax.model import PAPER_INPUT_SHAPE
from vivit_jax.sizes import SIZES

_OUR_ACTIVATION_NAMES = {
    **dict.fromkeys(GELU_FORMS, "gelu"),
    "swish": "silu",
    "relu2": "squared_relu",
    "hardswish": "hard_swish",
    "linear": "identity",
}
_REDUCTIONS = {"avg": "mean", "avg_without_norm": "mean", "max": "max", "avgmax": "mean_and_max"}
# Layers that some models build with no bias.
_OPTIONAL_BIASES = (
    r"patch_embed\.proj",
    *(rf"blocks\.\d+\.attn\.{name}" for name in ("qkv", "query", "key", "value", "proj")),
    r"blocks\.\d+\.mlp\.fc\w+",
)


def _read(ledger: Ledger, container: Container) -> Source:
    check_representable(ledger)
    from_transformers = bool(ledger.find(transformers_vits.ANCHOR))
    read_library = transformers_vits.read_transformers if from_transformers else timm_vits.read_timm
    architecture = read_library(ledger, container)
    has_config = ("model_type" if from_transformers else "architecture") in container.config
    ledger.drop(r"(embeddings\.)?mask_token|decoder[._].*", "used only in masked pretraining")
    _add_zero_biases(ledger)
    _unpack_gates(ledger)
    if not has_config and architecture.activation == "gelu" and "blocks.0.mlp.fc1_g.weight" in ledger:
        architecture = dataclasses.replace(architecture, activation="silu")

    kernel = ledger.take("patch_embed.proj.weight")  # (D, C, [t,] h, w)
    if kernel.ndim not in (4, 5):
        raise UserError(f"The checkpoint {ledger.source} has no convolution to embed its patches with.")
    is_image = kernel.ndim == 4
    weights = {
        KERNEL: np.moveaxis(kernel[:, :, None] if is_image else kernel, (0, 1), (-1, -2)),
        "backbone/embedding/bias": ledger.take("patch_embed.proj.bias"),
    }
    source = Source(ledger.source, weights, {}, is_image, interpolation=architecture.interpolation)
    if not is_image:
        source.settings |= {"embedding": "tubelet", "variant": "spatio_temporal"}

    _read_encoder(source, ledger, architecture, always_has_class_row=from_transformers)
    _read_before_blocks(source, ledger)
    _read_pooling(source, ledger, architecture)
    for ours, theirs in (("pre_logits", "pre_logits.fc"), ("head", "head")):
        if f"{theirs}.weight" in ledger:
            source.weights |= under(ours, torch_dense(ledger, theirs))

    _state_numerics(source, architecture, has_config=has_config)
    if has_config:
        describe_head(source, container.config)
    return source


TORCH = Layout(f"{timm_vits.ANCHOR}|{transformers_vits.ANCHOR}", _read)


def _add_zero_biases(ledger: Ledger) -> None:
    """A layer that has no bias in any block is the same as one whose bias is zero."""
    for layer in _OPTIONAL_BIASES:
        if not ledger.find(rf"{layer}\.bias"):
            for match in ledger.find(rf"({layer})\.weight"):
                ledger.remaining[f"{match[1]}.bias"] = np.zeros(len(ledger.remaining[match[0]]), np.float32)


def _unpack_gates(ledger: Ledger) -> None:
    """A packed SwiGLU has a first layer of twice the width, whose first half is the gate."""
    for match in ledger.find(r"(blocks\.\d+\.mlp)\.fc2\.weight"):
        mlp = match[1]
        if len(ledger.remaining.get(f"{mlp}.fc1.weight", ())) != 2 * ledger.remaining[match[0]].shape[-1]:
            continue
        for kind in ("weight", "bias"):
            gate, hidden = np.split(ledger.take(f"{mlp}.fc1.{kind}"), 2)
            ledger.remaining |= {f"{mlp}.fc1_g.{kind}": gate, f"{mlp}.fc1.{kind}": hidden}


def _read_encoder(
    source: Source, ledger: Ledger, architecture: Architecture, *, always_has_class_row: bool
) -> None:
    """The class token, the positions and the blocks."""
    is_gated = bool(ledger.find(r"blocks\.\d+\.mlp\.fc1_g\.weight"))
    is_scaled = bool(ledger.find(r"blocks\.\d+\.ls[12]\.gamma"))
    depth = 1 + max((int(match[1]) for match in ledger.find(r"blocks\.(\d+)\..*")), default=0)
    blocks = [
        _block(ledger, f"blocks.{index}", is_gated=is_gated, is_scaled=is_scaled) for index in range(depth)
    ]
    mlp = _mlp_arguments(source.name, architecture, is_gated=is_gated)
    if is_scaled or mlp:
        source.settings["block"] = Call(LayerScaleBlock if is_scaled else Block, mlp)

    t, h, w, channels, _ = source.weights[KERNEL].shape
    num_frames, height, width = architecture.clip_size or PAPER_INPUT_SHAPE[:3]
    class_token = ledger.take("cls_token") if "cls_token" in ledger else None
    if architecture.rotary_base:
        source.weights |= encoder_weights(ENCODER, class_token, None, blocks, {})
        source.settings |= {
            "attention": Call(SpatialRotaryAttention, {"base": float(architecture.rotary_base)}),
            "positions": Call(TimePositions),
            "input_shape": (PAPER_INPUT_SHAPE[0], height // h * h, width // w * w, channels),
        }
    else:
        grid = (num_frames // t, height // h, width // w) if architecture.clip_size else None
        table = _take_table(ledger, grid, class_token, always_has_class_row=always_has_class_row)
        source.weights |= encoder_weights(ENCODER, class_token, table, blocks, {})
        positions = source.weights[f"{ENCODER}/positions"]
        if grid and math.prod(grid) == len(positions):
            source.weights[f"{ENCODER}/positions"] = positions.reshape(*grid, -1)
    source.settings |= sizes_of(source.weights)


def _take_table(
    ledger: Ledger,
    grid: tuple[int, int, int] | None,
    class_token: np.ndarray | None,
    *,
    always_has_class_row: bool,
) -> np.ndarray:
    """[N, D], with one row before the patches' if there is a class token.

    timm has a row for the class token and each register, or with `no_embed_class` for none of them.
    """
    table = ledger.take("pos_embed")
    table = table.reshape(-1, table.shape[-1])
    if always_has_class_row:
        return table
    num_class_tokens = int(class_token is not None)
    num_registers = ledger.remaining["reg_token"].shape[-2] if "reg_token" in ledger else 0
    options = (0, num_class_tokens + num_registers, num_class_tokens)
    fitting = [count for count in options if grid and len(table) - count == math.prod(grid)]
    square = [count for count in options if len(table) > count and is_square(len(table) - count)]
    num_prefix_rows = (*fitting, *square, num_class_tokens + num_registers)[0]

    if num_prefix_rows > num_class_tokens:
        ledger.remaining["reg_token"] = ledger.take("reg_token") + table[num_class_tokens:num_prefix_rows]
    class_rows = table[:num_class_tokens] if num_prefix_rows else np.zeros_like(table[:num_class_tokens])
    return np.concatenate([class_rows, table[num_prefix_rows:]])


def _block(ledger: Ledger, block: str, *, is_gated: bool, is_scaled: bool) -> Weights:
    if f"{block}.attn.query.weight" in ledger:
        qkv = fuse([torch_dense(ledger, f"{block}.attn.{part}") for part in ("query", "key", "value")])
    else:
        qkv = torch_dense(ledger, f"{block}.attn.qkv")
    weights = {
        **under("attention/norm", torch_norm(ledger, f"{block}.norm1")),
        **under("attention/qkv", qkv),
        **under("attention/out", torch_dense(ledger, f"{block}.attn.proj")),
        **_mlp(ledger, f"{block}.norm2", f"{block}.mlp"),
    }
    if is_gated:
        weights |= under("mlp/gate", torch_dense(ledger, f"{block}.mlp.fc1_g"))
    if is_scaled:
        weights["scales/attention"] = ledger.take(f"{block}.ls1.gamma")
        weights["scales/mlp"] = ledger.take(f"{block}.ls2.gamma")
    return weights


def _mlp(ledger: Ledger, norm: str, mlp: str) -> Weights:
    return {
        **under("mlp/norm", torch_norm(ledger, norm)),
        **under("mlp/hidden", torch_dense(ledger, f"{mlp}.fc1")),
        **under("mlp/out", torch_dense(ledger, f"{mlp}.fc2")),
    }


def _mlp_arguments(source: str, architecture: Architecture, *, is_gated: bool) -> dict[str, Any]:
    """The `mlp` argument of a block or a pooling, unless it is the paper's."""
    activation = _OUR_ACTIVATION_NAMES.get(architecture.activation, architecture.activation)
    if activation not in typing.get_args(Activation):
        raise UserError(
            f"The checkpoint {source} uses the activation {activation}, which cannot be loaded exactly."
        )
    if activation == "gelu" and not is_gated:
        return {}
    return {"mlp": Call(GatedMlp if is_gated else ActivationMlp, {"activation": activation})}


def _read_before_blocks(source: Source, ledger: Ledger) -> None:
    if "reg_token" in ledger and not ledger.remaining["reg_token"].size:
        ledger.drop("reg_token", "it is empty")
    if "reg_token" in ledger and "norm_pre.weight" in ledger:
        raise UserError(
            f"The checkpoint {source.name} has both register tokens and a norm before the first block, "
            "which cannot be loaded together."
        )
    if "reg_token" in ledger:
        registers = ledger.take("reg_token")
        registers = registers.reshape(-1, registers.shape[-1])
        source.weights[f"{ENCODER}/before_blocks/register_tokens"] = registers
        source.settings["before_blocks"] = Call(Registers, {"count": len(registers)})
    elif "norm_pre.weight" in ledger:
        source.weights |= under(f"{ENCODER}/before_blocks/norm", torch_norm(ledger, "norm_pre"))
        source.settings["before_blocks"] = Call(NormBeforeBlocks)


def _read_pooling(source: Source, ledger: Ledger, architecture: Architecture) -> None:
    """The final norm and the pooling. The class token and the plain mean are left to the variant."""
    pooling = architecture.pooling
    has_class_token = f"{ENCODER}/class_token" in source.weights
    if pooling.startswith("token") and not has_class_token:
        raise UserError(f"The checkpoint {source.name} is incomplete: it has no tensor cls_token.")

    norm = "before"
    if pooling == "avg_without_norm":
        norm = "none"
        ledger.drop(r"norm\..*", "the classifier does not read the final norm")
    elif "fc_norm.weight" in ledger and "norm.weight" not in ledger and pooling != "map":
        # For one token, a norm after the pooling is the same as one before it.
        norm = "before" if pooling == "token" else "after"
        place = "norm" if norm == "before" else "pool/norm"
        source.weights |= under(f"{ENCODER}/{place}", torch_norm(ledger, "fc_norm"))
    else:
        source.weights |= under(f"{ENCODER}/norm", torch_norm(ledger, "norm"))

    if pooling == "token_and_avg":
        source.settings["pooling"] = Call(ClassAndMeanPool)
    elif pooling == "map":
        source.weights |= under(f"{ENCODER}/pool", _attention_pool(ledger))
        mlp = _mlp_arguments(source.name, architecture, is_gated=False)
        source.settings["pooling"] = Call(LatentAttentionPool, {**mlp, "class_token": has_class_token})
    elif pooling != "token" and (pooling != "avg" or norm != "before" or has_class_token):
        arguments = {"reduction": _REDUCTIONS[pooling], "norm": norm, "class_token": has_class_token}
        source.settings["pooling"] = Call(PatchPool, arguments)


def _attention_pool(ledger: Ledger) -> Weights:
    if "attn_pool.qkv.weight" in ledger:
        for kind in ("weight", "bias"):
            qkv = ledger.take(f"attn_pool.qkv.{kind}")
            query, key_value = np.split(qkv, [len(qkv) // 3])
            ledger.remaining |= {f"attn_pool.q.{kind}": query, f"attn_pool.kv.{kind}": key_value}
    return {
        "latent": ledger.take("attn_pool.latent").reshape(-1),
        **under("query", torch_dense(ledger, "attn_pool.q")),
        **under("key_value", torch_dense(ledger, "attn_pool.kv")),
        **under("out", torch_dense(ledger, "attn_pool.proj")),
        **_mlp(ledger, "attn_pool.norm", "attn_pool.mlp"),
    }


def _state_numerics(source: Source, architecture: Architecture, *, has_config: bool) -> None:
    """What no tensor shows. With no config it is a guess, which the user is told of."""
    numerics = {
        "gelu": GELU_FORMS.get(architecture.activation, "erf"),
        "norm_epsilon": architecture.norm_epsilon,
    }
    usual_heads = {shape.width: shape.num_heads for shape in SIZES.values()}
    source.guesses = {"num_heads": usual_heads.get(source.settings["width"]), **numerics}
    if has_config:
        source.settings |= {"num_heads": architecture.num_heads, **numerics}
    else:
        if architecture.activation not in GELU_FORMS:
            source.assumed.append(f"the activation {architecture.activation}")
        if architecture.rotary_base:
            source.assumed.append(f"DINOv3's rotary positions with base {architecture.rotary_base:g}")
        if architecture.pooling == "avg":
            source.assumed.append("mean pooling")

    source.mean, source.std = architecture.pixel_range
    if not architecture.states_pixel_range:
        is_symmetric = architecture.pixel_range == SYMMETRIC_RANGE
        source.assumed.append(
            "pixels in [-1, 1]" if is_symmetric else f"pixels with mean {source.mean} and std {source.std}"
        )
