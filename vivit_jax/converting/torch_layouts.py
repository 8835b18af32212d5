"""The key layouts and configs of timm's ViT, and of Hugging Face's ViT and ViViT."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from vidjax.converting.containers import Container
from vidjax.converting.family import Layout
from vidjax.converting.ledger import Ledger
from vidjax.converting.naming import (
    describe_head,
    fuse,
    gelu_form,
    processor_range,
    rgb,
    torch_dense,
    torch_norm,
    under,
)
from vidjax.converting.source import Source
from vidjax.errors import UserError
from vidjax.model.blueprint import Weights
from vivit_jax.converting.source import ENCODER, KERNEL, check_plain, encoder_weights, is_square, sizes_of
from vivit_jax.sizes import SIZES

# Hugging Face's names, on disk and in memory, as timm's.
_TO_TIMM = {
    r"^(vit|vivit)\.": "",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^embeddings\.cls_token": "cls_token",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^(encoder\.layer|layers)\.": "blocks.",
    r"\.layernorm_before": ".norm1",
    r"\.layernorm_after": ".norm2",
    r"\.attention\.(attention\.query|q_proj)": ".attn.query",
    r"\.attention\.(attention\.key|k_proj)": ".attn.key",
    r"\.attention\.(attention\.value|v_proj)": ".attn.value",
    r"\.attention\.(output\.dense|o_proj)": ".attn.proj",
    r"\.intermediate\.dense": ".mlp.fc1",
    r"\.output\.dense": ".mlp.fc2",
    r"^layernorm\.": "norm.",
    r"^classifier\.": "head.",
}
# Other timm ViTs can have the very same tensors and another function, such as post-norm blocks.
_PLAIN_TIMM = re.compile(
    r"(vit|deit|flexivit)_(tiny|small|base|large|huge)(_patch\d+)?(_gap)?(_\d+)?(_miil|_dino|_in21k)?"
)
# Arguments of a timm model that the tensors show, that only training uses, or that `_read_timm_config` reads.
_KNOWN_TIMM_ARGUMENTS = {
    *("img_size", "patch_size", "in_chans", "num_classes", "embed_dim", "depth", "mlp_ratio", "qkv_bias"),
    *(
        "class_token",
        "no_embed_class",
        "fc_norm",
        "num_heads",
        "act_layer",
        "global_pool",
        "dynamic_img_size",
    ),
}


def _read(ledger: Ledger, container: Container) -> Source:
    check_plain(ledger)
    from_transformers = bool(ledger.find(r".*patch_embeddings\..*"))
    for pattern, replacement in _TO_TIMM.items():
        ledger.rename(pattern, replacement)
    ledger.drop(r"pooler\..*", "the classifier does not read the pooler")
    ledger.drop(r"(embeddings\.)?mask_token", "used only in masked pretraining")
    config = (
        container.config
        if ("model_type" if from_transformers else "architecture") in container.config
        else {}
    )
    _check_architecture(ledger.source, config)
    _add_zero_qkv_biases(ledger)

    kernel = ledger.take("patch_embed.proj.weight")  # (D, C, [t,] h, w)
    is_image = kernel.ndim == 4
    table = ledger.take("pos_embed")
    image_size = (
        config.get("image_size")
        or config.get("model_args", {}).get("img_size")
        or config.get("pretrained_cfg", {}).get("input_size", [0])[1:]
    )
    grid = _grid(image_size, config.get("num_frames"), kernel.shape[2:], table.shape[-2])
    # timm's `no_embed_class` models have a class token and no row for it.
    only_patch_rows = table.shape[-2] == math.prod(grid) if grid else is_square(table.shape[-2])
    depth = 1 + max((int(match[1]) for match in ledger.find(r"blocks\.(\d+)\..*")), default=0)
    weights = {
        KERNEL: np.moveaxis(kernel[:, :, None] if is_image else kernel, (0, 1), (-1, -2)),
        "backbone/embedding/bias": ledger.take("patch_embed.proj.bias"),
    }
    weights |= encoder_weights(
        ENCODER,
        ledger.take("cls_token") if "cls_token" in ledger else None,
        table,
        [_block(ledger, f"blocks.{index}") for index in range(depth)],
        torch_norm(ledger, "norm"),
        has_class_row=from_transformers or not only_patch_rows,
    )
    if grid:
        weights[f"{ENCODER}/positions"] = weights[f"{ENCODER}/positions"].reshape(*grid, -1)
    for ours, theirs in (("pre_logits", "pre_logits.fc"), ("head", "head")):
        if f"{theirs}.weight" in ledger:
            weights |= under(ours, torch_dense(ledger, theirs))

    source = Source(ledger.source, weights, sizes_of(weights), is_image)
    if not is_image:
        source.settings |= {"embedding": "tubelet", "variant": "spatio_temporal"}
    usual_heads = {shape.width: shape.num_heads for shape in SIZES.values()}.get(len(kernel))
    source.guesses = {
        "num_heads": usual_heads,
        "gelu": "erf" if is_image else "tanh",
        "norm_epsilon": 1e-12 if from_transformers and is_image else 1e-6,
    }
    if config and from_transformers:
        _read_transformers_config(source, config, container.preprocessor)
    elif config:
        _read_timm_config(source, config)
    else:
        source.assumed.append("pixels in [-1, 1]")
    return source


TORCH = Layout(r"(patch_embed\.proj|((vit|vivit)\.)?embeddings\.patch_embeddings\.projection)\.weight", _read)


def _check_architecture(source: str, config: dict[str, Any]) -> None:
    architecture = config.get("model_type") or config.get("architecture")
    if (
        architecture
        and architecture not in ("vit", "vivit", "vit_msn")
        and not _PLAIN_TIMM.fullmatch(architecture)
    ):
        raise UserError(
            f"The checkpoint {source} is a {architecture}, not a plain ViT or ViViT, so it cannot be loaded "
            "exactly."
        )
    arguments = config.get("model_args", {})
    if unknown := [
        name for name in arguments if name not in _KNOWN_TIMM_ARGUMENTS and not name.endswith("_rate")
    ]:
        raise UserError(
            f"The checkpoint {source} sets timm's {', '.join(unknown)}, which cannot be loaded exactly."
        )


def _grid(
    image_size: int | Sequence[int] | None, num_frames: int | None, patch: Sequence[int], rows: int
) -> tuple[int, ...] | None:
    """The token grid that the config gives, if the table has that many rows besides a class row."""
    if not image_size or (len(patch) == 3 and not num_frames):
        return None
    height, width = (image_size, image_size) if isinstance(image_size, int) else image_size
    grid = (
        num_frames // patch[0] if num_frames and len(patch) == 3 else 1,
        height // patch[-2],
        width // patch[-1],
    )
    return grid if rows - math.prod(grid) in (0, 1) else None


def _read_transformers_config(source: Source, config: dict[str, Any], preprocessor: dict[str, Any]) -> None:
    if config.get("hidden_size", source.settings["width"]) != source.settings["width"]:
        raise UserError(
            f"The config.json beside {source.name} describes another model: its hidden_size differs."
        )
    # A field that a config leaves out has the library's default.
    source.settings |= {
        "num_heads": config.get("num_attention_heads", 12),
        "gelu": gelu_form(source.name, config["hidden_act"])
        if "hidden_act" in config
        else source.guesses["gelu"],
        "norm_epsilon": config.get("layer_norm_eps", source.guesses["norm_epsilon"]),
    }
    describe_head(source, config)
    # ViViT's processor maps to [-1, 1] with `offset` and then normalises again. The model wants the former.
    if not preprocessor.get("offset", not source.is_image):
        source.mean, source.std = processor_range(preprocessor)
    if not preprocessor and source.is_image:
        source.assumed.append("pixels in [-1, 1]")


def _read_timm_config(source: Source, config: dict[str, Any]) -> None:
    arguments, data = config.get("model_args", {}), config.get("pretrained_cfg", config)
    pooling = arguments.get("global_pool", config.get("global_pool", "token"))
    if pooling != ("token" if f"{ENCODER}/class_token" in source.weights else "avg"):
        raise UserError(
            f"The checkpoint {source.name} pools by timm's global_pool={pooling!r}, which cannot be loaded "
            "exactly."
        )
    size = next(
        (
            shape
            for name, shape in zip(("tiny", "small", "base", "large", "huge"), SIZES.values(), strict=True)
            if f"_{name}" in config["architecture"]
        ),
        None,
    )
    source.settings |= {
        "num_heads": arguments.get("num_heads", size and size.num_heads),
        "gelu": gelu_form(source.name, arguments.get("act_layer", "gelu")),
        "norm_epsilon": 1e-6,
    }
    source.mean, source.std = rgb(data.get("mean", 0.5)), rgb(data.get("std", 0.5))
    describe_head(source, config)


def _block(ledger: Ledger, block: str) -> Weights:
    if f"{block}.attn.query.weight" in ledger:
        qkv = fuse([torch_dense(ledger, f"{block}.attn.{part}") for part in ("query", "key", "value")])
    else:
        qkv = torch_dense(ledger, f"{block}.attn.qkv")
    return {
        **under("attention/norm", torch_norm(ledger, f"{block}.norm1")),
        **under("attention/qkv", qkv),
        **under("attention/out", torch_dense(ledger, f"{block}.attn.proj")),
        **under("mlp/norm", torch_norm(ledger, f"{block}.norm2")),
        **under("mlp/hidden", torch_dense(ledger, f"{block}.mlp.fc1")),
        **under("mlp/out", torch_dense(ledger, f"{block}.mlp.fc2")),
    }


def _add_zero_qkv_biases(ledger: Ledger) -> None:
    """A model built with no query, key and value biases at all is the same as one where they are zero."""
    projection = r"(blocks\.\d+\.attn\.(qkv|query|key|value))"
    if not ledger.find(rf"{projection}\.bias"):
        for match in ledger.find(rf"{projection}\.weight"):
            ledger.remaining[f"{match[1]}.bias"] = np.zeros(len(ledger.remaining[match[0]]), np.float32)
