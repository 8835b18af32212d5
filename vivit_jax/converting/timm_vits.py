"""The names and configs of timm's ViT, DeiT III, MAE, DINOv2, DINOv3, CLIP and SigLIP."""

import dataclasses
import re
from typing import Any

import numpy as np

from vidjax.converting.containers import Container
from vidjax.converting.ledger import Ledger
from vidjax.converting.naming import rgb
from vidjax.errors import UserError
from vivit_jax.converting.architecture import CLIP_RANGE, IMAGENET_RANGE, Architecture, height_and_width

ANCHOR = r"patch_embed\.proj\.weight"

# Other timm ViTs can have the very same tensors and another function, such as post-norm blocks.
_NAMES = {
    "vit": r"(vit|deit|flexivit)_(tiny|small|base|large|huge)(_patch\d+)?(_gap)?(_\d+)?(_miil|_dino|_in21k)?",
    "deit3": r"deit3_[a-z]+_patch\d+_\d+(_in21ft1k)?",
    "dinov2": r"vit_[a-z]+_patch\d+(_reg\d+)?_dinov2",
    "dinov3": r"vit_(7b|[a-z]+)(_plus)?_patch\d+_dinov3(_qkvb)?",
    "clip": r"vit_[a-z]+_patch\d+(_plus)?_clip(_quickgelu)?_\d+",
    "siglip": r"vit_(so400m|[a-z]+)_patch\d+_siglip(_gap)?_\d+",
}
_RESIZED_BY_TIMM = Architecture(interpolation="antialiased_bicubic")
_FAMILIES = {
    "vit": Architecture(),
    **dict.fromkeys(
        ("mae", "deit3", "dinov2"), dataclasses.replace(_RESIZED_BY_TIMM, pixel_range=IMAGENET_RANGE)
    ),
    "dinov3": Architecture(norm_epsilon=1e-5, rotary_base=100.0, pooling="avg", pixel_range=IMAGENET_RANGE),
    "clip": dataclasses.replace(_RESIZED_BY_TIMM, norm_epsilon=1e-5, pixel_range=CLIP_RANGE),
    "siglip": dataclasses.replace(_RESIZED_BY_TIMM, pooling="map"),
}
# A file with no config is the first of these whose tensor it has.
_MARKS = {
    "clip": r"norm_pre\.weight",
    "siglip": r"attn_pool\.latent",
    "dinov2": r"blocks\.0\.ls1\.gamma",  # Or DeiT III, which has the same conventions.
    "mae": r"(fc_norm|decoder_embed)\.weight",
}

# In both tables, the first pattern that is found in the architecture's name counts.
_NUM_HEADS = {
    r"_giant_.*dinov2": 24,
    r"_huge_plus_": 20,
    r"_base_patch\d+_plus_": 14,
    r"_tiny": 3,
    r"_xsmall": 4,
    r"_small": 6,
    r"_medium": 8,
    r"_betwixt": 10,
    r"_base": 12,
    r"_(large|huge|giant|gigantic|so400m)": 16,
    r"_7b": 32,
}
_ACTIVATIONS = {
    r"_quickgelu": "quick_gelu",
    r"_giant_.*dinov2|(_plus|_7b)_.*dinov3": "silu",
    r"(patch32|so400m_patch16|giantopt_patch16)_siglip|large_patch16_siglip(_gap)?_512": "gelu_tanh",
}

_HANDLED_ARGUMENTS = {
    # The tensors show these.
    *("patch_size", "in_chans", "num_classes", "embed_dim", "depth", "mlp_ratio", "qkv_bias", "proj_bias"),
    *("class_token", "no_embed_class", "reg_tokens", "num_reg_tokens", "pre_norm", "fc_norm", "use_fc_norm"),
    *("init_values", "qkv_fused", "swiglu_align_to"),
    # These change nothing in evaluation, on whole patches.
    *("dynamic_img_size", "dynamic_img_pad", "weight_init", "fix_init", "head_init_scale"),
    *("rope_shift_coords", "rope_jitter_coords", "rope_rescale_coords"),
    # `_with_config` reads these.
    *("img_size", "num_heads", "act_layer", "global_pool", "rope_temperature", "swiglu_mlp"),
}
# Any other argument is refused, unless it has this value.
_USUAL_ARGUMENTS = {
    **dict.fromkeys(("qk_norm", "scale_attn_norm", "scale_mlp_norm", "pool_include_prefix"), False),
    "final_norm": True,
    "pos_embed": "learn",
    "rope_type": "dinov3",
    "rope_rotate_half": True,
    "rope_grid_offset": 0,
    "rope_grid_indexing": "ij",
}

# The spellings of timm's EVA class, which holds DINOv3, and of the authors' own files.
_SPELLINGS = {
    r"^register_tokens": "reg_token",
    r"\.gamma_([12])$": r".ls\1.gamma",
    r"\.mlp\.(fc1_x|w12)\.": ".mlp.fc1.",
    r"\.mlp\.w3\.": ".mlp.fc2.",
}


def read_timm(ledger: Ledger, container: Container) -> Architecture:
    """Also gives the tensors the names of timm's `VisionTransformer`."""
    config = container.config if "architecture" in container.config else {}
    family = _named_family(ledger.source, config) if config else _marked_family(ledger)
    for pattern, replacement in _SPELLINGS.items():
        ledger.rename(pattern, replacement)
    if family == "dinov3":  # Only here: EVA-02 has these names too, and other rotary positions.
        _rename_eva_attention(ledger)

    architecture = _FAMILIES[family]
    if config:
        return _with_config(architecture, ledger.source, config)
    if "attn_pool.latent" not in ledger and ("fc_norm.weight" in ledger or "cls_token" not in ledger):
        architecture = dataclasses.replace(architecture, pooling="avg")
    return architecture


def _named_family(source: str, config: dict[str, Any]) -> str:
    name = config["architecture"]
    family = next((family for family, pattern in _NAMES.items() if re.fullmatch(pattern, name)), None)
    if family is None:
        raise UserError(
            f"The checkpoint {source} is a {name}, which cannot be loaded exactly. Of timm's models, a plain "
            "ViT, MAE, DeiT III, DINOv2, DINOv3, CLIP or SigLIP can."
        )
    arguments = config.get("model_args", {})
    unknown = [
        f"{argument}={value!r}"
        for argument, value in arguments.items()
        if argument not in _HANDLED_ARGUMENTS
        and not argument.endswith("_rate")
        and (argument, value) not in _USUAL_ARGUMENTS.items()
    ]
    if unknown:
        raise UserError(
            f"The checkpoint {source} sets timm's {', '.join(unknown)}, which cannot be loaded exactly."
        )
    is_mae = config.get("pretrained_cfg", {}).get("tag") == "mae"
    return "mae" if family == "vit" and is_mae else family


def _marked_family(ledger: Ledger) -> str:
    if "pos_embed" not in ledger and "reg_token" in ledger and "blocks.0.gamma_1" in ledger:
        return "dinov3"
    return next((family for family, mark in _MARKS.items() if ledger.find(mark)), "vit")


def _rename_eva_attention(ledger: Ledger) -> None:
    for theirs, ours in (("q_proj", "query"), ("k_proj", "key"), ("v_proj", "value")):
        ledger.rename(rf"\.attn\.{theirs}\.", f".attn.{ours}.")
    for match in ledger.find(r"(.*)\.q_bias"):
        query = ledger.take(match[0])
        value = ledger.take(f"{match[1]}.v_bias")
        ledger.remaining[f"{match[1]}.qkv.bias"] = np.concatenate([query, np.zeros_like(query), value])


def _with_config(usual: Architecture, source: str, config: dict[str, Any]) -> Architecture:
    name = config["architecture"]
    arguments = config.get("model_args", {})
    data = config.get("pretrained_cfg", config)

    usual_pooling = "avg" if "_gap" in name else usual.pooling
    pooling = arguments.get("global_pool", config.get("global_pool", usual_pooling))
    # DINOv3's attention pooling would read the registers too.
    if pooling not in ("token", "avg", "max", "avgmax", "map") or (pooling == "map" and usual.rotary_base):
        raise UserError(
            f"The checkpoint {source} pools by timm's global_pool={pooling!r}, which cannot be loaded "
            "exactly."
        )

    activation = arguments.get("act_layer") or _look_up(_ACTIVATIONS, name) or "gelu"
    if "swiglu_mlp" in arguments:
        activation = "silu" if arguments["swiglu_mlp"] else "gelu"
    image_size = arguments.get("img_size") or data.get("input_size", [])[1:]
    mean, std = usual.pixel_range
    return dataclasses.replace(
        usual,
        num_heads=arguments.get("num_heads") or _look_up(_NUM_HEADS, name),
        activation=activation,
        pooling=pooling,
        rotary_base=usual.rotary_base and arguments.get("rope_temperature", usual.rotary_base),
        clip_size=(1, *height_and_width(image_size)) if image_size else None,
        pixel_range=(rgb(data.get("mean", mean)), rgb(data.get("std", std))),
        states_pixel_range=True,
    )


def _look_up(table: dict[str, Any], name: str) -> Any:
    return next((value for pattern, value in table.items() if re.search(pattern, name)), None)
