"""V-JEPA 2 (Assran et al., 2025) in transformers' files, alone or under an attentive classifier."""

from typing import Any

from vidjax.converting.containers import Container
from vidjax.converting.family import Layout
from vidjax.converting.ledger import Ledger
from vidjax.converting.naming import fuse, torch_dense, torch_norm, under
from vidjax.converting.source import Source
from vidjax.errors import UserError
from vidjax.model.blueprint import Weights
from vidjax.model.calls import Call
from vivit_jax.converting.source import KERNEL
from vivit_jax.converting.video_layouts.options import (
    IMAGENET_PIXELS,
    check_sizes,
    clip_shape,
    config_of,
    read_processor,
    read_transformer,
)
from vivit_jax.converting.video_layouts.tensors import (
    POOL,
    QKV,
    count_layers,
    take_block,
    take_mlp,
    take_model,
)
from vivit_jax.positions import Positions
from vivit_jax.video_parts import AttentivePool, VideoRotaryAttention

_KERNEL = r"(vjepa2\.)?encoder\.embeddings\.patch_embeddings\.proj\.weight"

# transformers' names, as timm's.
_RENAMINGS = {
    r"^(vjepa2\.)?encoder\.": "",
    r"^embeddings\.patch_embeddings": "patch_embed",
    r"^layer\.": "blocks.",
    r"^layernorm\.": "norm.",
    r"\.layer_norm(\d)": r".norm\1",
    r"\.(attention|self_attn|cross_attn)\.": ".attn.",
    r"\.q_proj": ".query",
    r"\.k_proj": ".key",
    r"\.v_proj": ".value",
    r"\.out_proj": ".proj",
    r"^classifier\.": "head.",
}
# What a field that a config leaves out stands for.
_DEFAULTS: dict[str, Any] = {
    "frames_per_clip": 64,
    "crop_size": 256,
    "num_attention_heads": 16,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-6,
}
_NUM_HEADS_BY_WIDTH = {1024: 16, 1280: 16, 1408: 22}
_PRETRAINING_FPS = 4.0


def _read(ledger: Ledger, container: Container) -> Source:
    config = config_of(container, "vjepa2")
    if config.get("use_SiLU"):
        raise UserError(
            f"The checkpoint {ledger.source} sets use_SiLU, which transformers ignores and the authors' code "
            "obeys, so it is not clear what it computes."
        )
    ledger.drop(r"(vjepa2\.)?predictor\..*", "the predictor serves only pretraining")
    for pattern, replacement in _RENAMINGS.items():
        ledger.rename(pattern, replacement)

    has_biases = config.get("qkv_bias", "blocks.0.attn.query.bias" in ledger)
    source = take_model(ledger, biased=QKV if has_biases else (), has_final_norm=True)
    source.settings["positions"] = Call(Positions)
    source.settings["attention"] = Call(VideoRotaryAttention)
    source.settings["pooling"] = "mean"
    if ledger.find(r"pooler\..*") or "head/bias" in source.weights:
        depth = config.get("num_pooler_layers", count_layers(ledger, "pooler.self_attention_layers"))
        source.weights |= under(POOL, _take_pooler(ledger, depth))
        source.settings["pooling"] = Call(AttentivePool, {"depth": depth})

    options = _DEFAULTS | config
    num_frames = config.get("num_frames", options["frames_per_clip"])  # transformers takes either name.
    source.settings["input_shape"] = clip_shape(source, num_frames, options["crop_size"])
    if config:
        _read_config(source, config)
    else:
        source.guesses["num_heads"] = _NUM_HEADS_BY_WIDTH.get(source.settings["width"])
        source.guesses["gelu"] = "erf"
        source.guesses["norm_epsilon"] = _DEFAULTS["layer_norm_eps"]
    read_processor(source, container, IMAGENET_PIXELS, stride=1, fps=_PRETRAINING_FPS)
    return source


def _read_config(source: Source, config: dict[str, Any]) -> None:
    check_sizes(source, config, in_chans=source.weights[KERNEL].shape[3])
    read_transformer(source, _DEFAULTS | config)
    source.trained_shape = source.settings["input_shape"]
    pooling = source.settings["pooling"]
    if isinstance(pooling, Call) and "block" in source.settings:  # The pooler has the blocks' activation.
        source.settings["pooling"] = pooling.with_arguments(mlp=source.settings["block"].arguments["mlp"])


def _take_pooler(ledger: Ledger, depth: int) -> Weights:
    """The weights of an `AttentivePool`."""
    cross = "pooler.cross_attention_layer"
    key = torch_dense(ledger, f"{cross}.attn.key")
    value = torch_dense(ledger, f"{cross}.attn.value")
    weights = {
        "query_token": ledger.take("pooler.query_tokens").reshape(-1),
        **under("token_norm", torch_norm(ledger, f"{cross}.norm1")),
        **under("query", torch_dense(ledger, f"{cross}.attn.query")),
        **under("key_value", fuse([key, value])),
        **take_mlp(ledger, cross),
    }
    for index in range(depth):
        weights |= under(f"layers/{index}", take_block(ledger, f"pooler.self_attention_layers.{index}", QKV))
    return weights


VJEPA2 = Layout(_KERNEL, _read)
