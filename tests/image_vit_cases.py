"""Small models of each image family, as a class or an architecture with its options."""

OTHER_GRID = (3, 7)  # Against the grids below, the rows shrink and the columns grow.

_SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
_DINOV2 = {**_SMALL, "image_size": 20, "patch_size": 4}
_VISION = {**_DINOV2, "intermediate_size": 24}
_TEXT = {**_SMALL, "intermediate_size": 8, "vocab_size": 8, "bos_token_id": 0, "eos_token_id": 1}
_TOWERS = {"vision_config": _VISION, "text_config": _TEXT}
_DECODER = {"decoder_hidden_size": 16, "decoder_num_hidden_layers": 1, "decoder_intermediate_size": 8}

TRANSFORMERS_CASES = {
    "dinov2": ("Dinov2Model", _DINOV2),
    "dinov2_patch14": ("Dinov2Model", {**_DINOV2, "patch_size": 14, "image_size": 42}),
    "dinov2_swiglu": ("Dinov2Model", {**_DINOV2, "use_swiglu_ffn": True, "qkv_bias": False}),
    "dinov2_classifier": (
        "Dinov2ForImageClassification",
        {**_DINOV2, "num_labels": 3, "hidden_act": "relu", "layer_norm_eps": 1e-2},
    ),
    "dinov2_registers": ("Dinov2WithRegistersModel", {**_DINOV2, "use_swiglu_ffn": True}),
    "dinov2_registers_classifier": (
        "Dinov2WithRegistersForImageClassification",
        {**_DINOV2, "num_labels": 3, "num_register_tokens": 2},
    ),
    "dinov3": ("DINOv3ViTModel", {**_VISION, "num_register_tokens": 3}),
    "dinov3_gated": (
        "DINOv3ViTModel",
        {**_VISION, "use_gated_mlp": True, "rope_theta": 7.0, "key_bias": True}
        | dict.fromkeys(("query_bias", "proj_bias", "mlp_bias"), False),
    ),
    "clip_vision": ("CLIPVisionModel", {**_VISION, "hidden_act": "gelu"}),
    "clip_projection": ("CLIPVisionModelWithProjection", _VISION),
    "clip_towers": ("CLIPModel", _TOWERS),
    "clip_classifier": ("CLIPForImageClassification", {**_TOWERS, "num_labels": 3}),
    "siglip_vision": ("SiglipVisionModel", {**_VISION, "hidden_act": "silu", "num_attention_heads": 4}),
    "siglip_towers": ("SiglipModel", _TOWERS),
    "siglip_classifier": ("SiglipForImageClassification", {**_TOWERS, "num_labels": 3}),
    "mae": ("ViTMAEForPreTraining", {**_VISION, **_DECODER, "decoder_num_attention_heads": 2}),
}

_ANY_HEADS = {"img_size": [20, 16], "patch_size": 4, "depth": 2, "num_classes": 3}
_TIMM = {**_ANY_HEADS, "embed_dim": 16, "num_heads": 2}

TIMM_CASES = {
    "timm_dinov2": ("vit_small_patch14_dinov2", {**_TIMM, "num_classes": 0}),
    "timm_dinov2_giant": ("vit_giant_patch14_reg4_dinov2", {**_ANY_HEADS, "embed_dim": 48}),
    "timm_register_rows": ("vit_small_patch14_dinov2", {**_TIMM, "reg_tokens": 2, "global_pool": "avgmax"}),
    "timm_dinov3": ("vit_small_patch16_dinov3", _TIMM),
    "timm_dinov3_gated": (
        "vit_small_plus_patch16_dinov3_qkvb",
        {**_TIMM, "global_pool": "token", "rope_temperature": 7},
    ),
    "timm_clip": ("vit_base_patch16_clip_quickgelu_224", _TIMM),
    "timm_siglip": ("vit_base_patch16_siglip_224", {**_TIMM, "num_classes": 0}),
    "timm_siglip2": ("vit_so400m_patch16_siglip_256", _TIMM),
    "timm_siglip_gap": ("vit_base_patch16_siglip_gap_224", _TIMM),
    "timm_mae": ("vit_base_patch16_224.mae", {**_TIMM, "global_pool": "avg"}),
    "timm_deit3": ("deit3_small_patch16_224", {**_TIMM, "qkv_bias": False, "proj_bias": False}),
}
