"""The names and configs of transformers' ViT, ViViT, MAE, DINOv2, DINOv3, CLIP and SigLIP."""

import dataclasses
from typing import Any

import numpy as np

from vidjax.converting.containers import Container
from vidjax.converting.ledger import Ledger
from vidjax.converting.naming import processor_range
from vidjax.errors import UserError, listing
from vivit_jax.converting.architecture import CLIP_RANGE, IMAGENET_RANGE, Architecture, height_and_width

_BASE_MODEL = r"(vit|vivit|dinov2|dinov2_with_registers|dinov3_vit|vision_model)\."
ANCHOR = rf"({_BASE_MODEL})?embeddings\.(patch_embeddings(\.projection)?|patch_embedding)\.weight"

# Each model type with the defaults of its config class and of its released image processor.
_MODEL_TYPES = {
    "vit": Architecture(norm_epsilon=1e-12),
    "vit_msn": Architecture(),
    "vivit": Architecture(activation="gelu_fast"),
    "vit_mae": Architecture(norm_epsilon=1e-12, interpolation="bicubic", pixel_range=IMAGENET_RANGE),
    "dinov2": Architecture(interpolation="bicubic", pixel_range=IMAGENET_RANGE),
    "dinov2_with_registers": Architecture(interpolation="antialiased_bicubic", pixel_range=IMAGENET_RANGE),
    "dinov3_vit": Architecture(norm_epsilon=1e-5, rotary_base=100.0, pixel_range=IMAGENET_RANGE),
    "clip": Architecture(
        activation="quick_gelu", norm_epsilon=1e-5, interpolation="bicubic", pixel_range=CLIP_RANGE
    ),
    "siglip": Architecture(activation="gelu_pytorch_tanh", interpolation="bicubic", pooling="map"),
}
# A file with no config is the first of these whose tensor it has.
_MARKS = {
    "clip": r".*embeddings\.class_embedding",
    "siglip": r".*embeddings\.patch_embedding\.weight",
    "dinov3_vit": r".*embeddings\.patch_embeddings\.weight",
    "dinov2_with_registers": r".*embeddings\.register_tokens",
    "dinov2": r".*\.layer_scale1\.lambda1",
    "vit_mae": r"decoder\.decoder_embed\.weight",
}
_CLASSIFIER_POOLINGS: dict[str, Any] = {
    "dinov2": "token_and_avg",
    "dinov2_with_registers": "token_and_avg",
    "clip": "avg_without_norm",
    "siglip": "avg",
}

# transformers' names, on disk and in memory, as timm's. They are applied in order.
_TO_TIMM = {
    rf"^{_BASE_MODEL}": "",
    r"^embeddings\.(patch_embeddings(\.projection)?|patch_embedding)\.": "patch_embed.proj.",
    r"^embeddings\.(cls_token|class_embedding)": "cls_token",
    r"^embeddings\.register_tokens": "reg_token",
    r"^embeddings\.(position_embeddings|position_embedding\.weight)": "pos_embed",
    r"^pre_layrnorm\.": "norm_pre.",
    r"^(encoder\.|model\.)?layers?\.": "blocks.",
    r"\.(layernorm_before|layer_norm1)": ".norm1",
    r"\.(layernorm_after|layer_norm2)": ".norm2",
    r"^head\.probe": "attn_pool.latent",
    r"^head\.attention\.in_proj_": "attn_pool.qkv.",
    r"^head\.attention\.out_proj": "attn_pool.proj",
    r"^head\.layernorm": "attn_pool.norm",
    r"^head\.mlp": "attn_pool.mlp",
    r"\.(attention|self_attn)\.(attention\.query|q_proj)": ".attn.query",
    r"\.(attention|self_attn)\.(attention\.key|k_proj)": ".attn.key",
    r"\.(attention|self_attn)\.(attention\.value|v_proj)": ".attn.value",
    r"\.(attention|self_attn)\.(output\.dense|o_proj|out_proj)": ".attn.proj",
    r"\.layer_scale([12])\.lambda1": r".ls\1.gamma",
    r"\.(intermediate\.dense|mlp\.weights_in|mlp\.up_proj)": ".mlp.fc1",
    r"\.mlp\.gate_proj": ".mlp.fc1_g",
    r"\.(output\.dense|mlp\.weights_out|mlp\.down_proj)": ".mlp.fc2",
    r"^(post_)?layernorm\.": "norm.",
    r"^classifier\.": "head.",
}


def read_transformers(ledger: Ledger, container: Container) -> Architecture:
    """Also gives the tensors timm's names, and drops those that lie outside the vision model."""
    config = container.config if "model_type" in container.config else {}
    model_type = _model_type(ledger, config)
    for pattern, replacement in _TO_TIMM.items():
        ledger.rename(pattern, replacement)
    ledger.drop(r"pooler\..*", "the classifier does not read the pooler")
    ledger.drop(r"(text_model|text_projection)\..*|logit_(scale|bias)", "the text tower")
    ledger.drop(r"visual_projection\..*", "it maps the pooled features to the text tower's space")
    ledger.drop(r"embeddings\.position_ids", "it only counts the positions")

    architecture = _MODEL_TYPES[model_type]
    if "head.weight" in ledger and model_type in _CLASSIFIER_POOLINGS:
        architecture = dataclasses.replace(architecture, pooling=_CLASSIFIER_POOLINGS[model_type])
        ledger.drop(r"attn_pool\..*", "the classifier reads the mean of the patches")
    if config:
        architecture = _with_config(architecture, ledger, _vision_config(config), model_type)
    if model_type.startswith("dinov2") and _has_gated_mlp(ledger):
        architecture = dataclasses.replace(architecture, activation="silu")  # Whatever hidden_act says.
    return _with_pixel_range(architecture, container.preprocessor, model_type)


def _model_type(ledger: Ledger, config: dict[str, Any]) -> str:
    if not config:
        if np.ndim(ledger.remaining[ledger.find(ANCHOR)[0][0]]) == 5:
            return "vivit"
        return next((name for name, mark in _MARKS.items() if ledger.find(mark)), "vit")
    model_type = config["model_type"].removesuffix("_vision_model")
    if model_type == "siglip2":
        raise UserError(
            f"The checkpoint {ledger.source} is a NaFlex SigLIP 2, which cannot be loaded exactly. Use one "
            "of a fixed size, such as google/siglip2-base-patch16-224."
        )
    if model_type not in _MODEL_TYPES:
        raise UserError(
            f"The checkpoint {ledger.source} is a {model_type}, which cannot be loaded exactly. The image "
            f"models that can are: {listing([name for name in _MODEL_TYPES if name != 'vivit'], 20)}."
        )
    return model_type


def _vision_config(config: dict[str, Any]) -> dict[str, Any]:
    if config["model_type"] not in ("clip", "siglip"):
        return config
    # An old CLIP config has both, and transformers then reads `vision_config_dict`.
    return config.get("vision_config_dict") or config.get("vision_config") or {}


def _with_config(
    usual: Architecture, ledger: Ledger, config: dict[str, Any], model_type: str
) -> Architecture:
    """A field that a config leaves out has the library's default."""
    width = len(ledger.remaining["patch_embed.proj.weight"])
    if config.get("hidden_size", width) != width:
        raise UserError(
            f"The config.json beside {ledger.source} describes another model: its hidden_size differs."
        )
    num_frames = config.get("num_frames", 32) if model_type == "vivit" else 1
    has_pooling_head = config.get("vision_use_head", True)
    return dataclasses.replace(
        usual,
        num_heads=config.get("num_attention_heads", 6 if model_type == "dinov3_vit" else 12),
        activation=config.get("hidden_act", usual.activation),
        norm_epsilon=config.get("layer_norm_eps", usual.norm_epsilon),
        pooling=usual.pooling if has_pooling_head else "avg",
        rotary_base=usual.rotary_base and config.get("rope_theta", usual.rotary_base),
        clip_size=(num_frames, *height_and_width(config.get("image_size", 224))),
    )


def _has_gated_mlp(ledger: Ledger) -> bool:
    """On disk, DINOv2's gate is packed into the first layer."""
    first, second = (ledger.remaining.get(f"blocks.0.mlp.{name}.weight") for name in ("fc1", "fc2"))
    is_packed = first is not None and second is not None and len(first) == 2 * second.shape[1]
    return is_packed or "blocks.0.mlp.fc1_g.weight" in ledger


def _with_pixel_range(usual: Architecture, preprocessor: dict[str, Any], model_type: str) -> Architecture:
    # ViViT's processor maps to [-1, 1] with `offset` and then normalises again. The model wants the former.
    if preprocessor.get("offset", model_type == "vivit"):
        return dataclasses.replace(usual, states_pixel_range=True)
    if not preprocessor:
        return usual
    mean, std = usual.pixel_range
    pixel_range = processor_range({"image_mean": mean, "image_std": std, **preprocessor})
    return dataclasses.replace(usual, pixel_range=pixel_range, states_pixel_range=True)
