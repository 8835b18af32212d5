"""VideoMAE (Tong et al., 2022), pretrained or fine-tuned, in transformers' files and in the authors'."""

from typing import Any

import numpy as np

from vidjax.converting.containers import Container
from vidjax.converting.family import Layout
from vidjax.converting.ledger import Ledger
from vidjax.converting.naming import torch_norm, under
from vidjax.converting.source import Source
from vidjax.errors import UserError
from vidjax.model.calls import Call
from vivit_jax.converting.source import ENCODER, KERNEL
from vivit_jax.converting.video_layouts.options import (
    check_sizes,
    clip_shape,
    config_of,
    read_processor,
    read_transformer,
)
from vivit_jax.converting.video_layouts.tensors import POOL, QKV, take_model
from vivit_jax.image_parts.layer_scale import LayerScaleBlock
from vivit_jax.image_parts.pooling import PatchPool
from vivit_jax.video_parts import FirstPatchPool, FlatSinePositions, MeanThenNormPool

_TRANSFORMERS_KERNEL = r"(videomae\.)?embeddings\.patch_embeddings\.projection\.weight"
_OFFICIAL_KERNEL = r"(encoder\.)?patch_embed\.proj\.weight"

# Both projects' names, as timm's.
_RENAMINGS = {
    r"^videomae\.": "",
    r"^encoder\.layer\.": "blocks.",
    r"^encoder\.": "",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"\.layernorm_before": ".norm1",
    r"\.layernorm_after": ".norm2",
    r"\.attention\.attention": ".attn",
    r"\.attention\.output\.dense": ".attn.proj",
    r"\.intermediate\.dense": ".mlp.fc1",
    r"\.output\.dense": ".mlp.fc2",
    r"\.q_bias$": ".query.bias",
    r"\.v_bias$": ".value.bias",
    r"^layernorm\.": "norm.",
    r"^classifier\.": "head.",
}
# What a field that a config leaves out stands for.
_DEFAULTS: dict[str, Any] = {
    "num_frames": 16,
    "image_size": 224,
    "num_attention_heads": 12,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-12,
}
_NUM_HEADS_BY_WIDTH = {384: 6, 768: 12, 1024: 16, 1280: 16, 1408: 16}
_TORCH_NORM_EPSILON = 1e-5
_SOMETHING_SOMETHING_CLASSES = 174

# An option of the authors' code that is off by default, and another model that bears the same names.
_REFUSED = {
    r"pos_embed": "learned positions (use_learnable_pos_emb)",
    r"blocks\.0\.attn\.qkv\.bias": "a key bias, as the authors' V-JEPA 2 files do; use transformers' files",
}


def _is_videomae(ledger: Ledger, container: Container) -> bool:
    """It embeds tubelets as ViViT does, but has no class token and stores no positions."""
    kernels = ledger.find(f"{_TRANSFORMERS_KERNEL}|{_OFFICIAL_KERNEL}")
    if not any(ledger.remaining[match[0]].ndim == 5 for match in kernels):
        return False
    if ledger.find(r".*cls_token"):
        return False
    return bool(ledger.find(r".*\.q_bias")) or not ledger.find(r".*(pos_embed|position_embeddings)")


def _read(ledger: Ledger, container: Container) -> Source:
    config = config_of(container, "videomae")
    from_transformers = bool(ledger.find(_TRANSFORMERS_KERNEL))
    ledger.drop(r"(decoder|encoder_to_decoder)\..*|mask_token", "the decoder serves only masked pretraining")
    for pattern, replacement in _RENAMINGS.items():
        ledger.rename(pattern, replacement)
    for pattern, feature in _REFUSED.items():
        if ledger.find(pattern):
            raise UserError(f"The checkpoint {ledger.source} is no stock VideoMAE: it has {feature}.")
    _split_qkv(ledger)

    # The config decides where it can, so that a file that lacks a tensor is refused.
    has_biases = config.get("qkv_bias", config.get("qv_bias", "blocks.0.attn.query.bias" in ledger))
    biased = ["query", "value"] if has_biases else []
    if "blocks.0.attn.key.bias" in ledger:
        biased.append("key")
    has_final_norm = not config.get("use_mean_pooling", "norm.weight" not in ledger)
    source = take_model(ledger, biased=biased, has_final_norm=has_final_norm)
    source.settings["positions"] = Call(FlatSinePositions)
    if "blocks.0.gamma_1" in ledger:
        _take_layer_scales(source, ledger)

    if has_final_norm:
        source.settings["pooling"] = Call(FirstPatchPool) if "head/bias" in source.weights else "mean"
    elif "fc_norm.weight" in ledger or "head/bias" in source.weights:
        source.weights |= under(f"{POOL}/norm", torch_norm(ledger, "fc_norm"))
        # transformers builds this one norm without the config's epsilon.
        epsilon = _TORCH_NORM_EPSILON if from_transformers else None
        source.settings["pooling"] = Call(MeanThenNormPool, {"norm_epsilon": epsilon})
    else:
        source.settings["pooling"] = Call(PatchPool, {"norm": "none"})

    options = _DEFAULTS | config
    source.settings["input_shape"] = clip_shape(source, options["num_frames"], options["image_size"])
    if config:
        _read_config(source, config)
    else:
        source.guesses["num_heads"] = _NUM_HEADS_BY_WIDTH.get(source.settings["width"])
        source.guesses["gelu"] = "erf"
        source.guesses["norm_epsilon"] = _DEFAULTS["layer_norm_eps"] if from_transformers else 1e-6

    if len(source.weights.get("head/bias", ())) == _SOMETHING_SOMETHING_CLASSES:
        read_processor(source, container, {}, stride=2, fps=12.0)
    else:
        read_processor(source, container, {}, stride=4, fps=30.0)  # As on Kinetics.
    return source


def _read_config(source: Source, config: dict[str, Any]) -> None:
    channels = source.weights[KERNEL].shape[3]
    check_sizes(source, config, num_channels=channels, intermediate_size=source.settings["mlp_width"])
    read_transformer(source, _DEFAULTS | config)
    source.trained_shape = source.settings["input_shape"]


def _take_layer_scales(source: Source, ledger: Ledger) -> None:
    """The authors' code has them if `init_values` is positive."""
    for branch, name in (("attention", "gamma_1"), ("mlp", "gamma_2")):
        scales = [ledger.take(f"blocks.{index}.{name}") for index in range(source.settings["depth"])]
        source.weights[f"{ENCODER}/blocks/stacked/scales/{branch}"] = np.stack(scales)
    source.settings["block"] = Call(LayerScaleBlock)


def _split_qkv(ledger: Ledger) -> None:
    """The authors' code fuses the three weights, but keeps the biases apart."""
    for match in ledger.find(r"(blocks\.\d+\.attn)\.qkv\.weight"):
        for name, weight in zip(QKV, np.split(ledger.take(match[0]), 3), strict=True):
            ledger.remaining[f"{match[1]}.{name}.weight"] = weight


VIDEOMAE = Layout(f"{_TRANSFORMERS_KERNEL}|{_OFFICIAL_KERNEL}", _read, _is_videomae)
