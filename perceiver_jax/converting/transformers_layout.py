"""The key layout of Hugging Face's Perceiver IO image classifiers."""

import math

import numpy as np

from perceiver_jax.modalities import Patches
from perceiver_jax.model import Perceiver
from vidjax.converting.containers import Container
from vidjax.converting.family import Layout
from vidjax.converting.ledger import Ledger
from vidjax.converting.naming import (
    describe_head,
    fuse,
    gelu_form,
    stack_blocks,
    torch_dense,
    torch_norm,
    under,
)
from vidjax.converting.source import Source
from vidjax.data.inputs.images import IMAGENET_MEAN, IMAGENET_STD
from vidjax.errors import UserError
from vidjax.model.blueprint import Weights
from vidjax.model.calls import Call

_SIDE = 224  # Both of Hugging Face's classes ignore their config's `image_size`.


def _is_classifier(ledger: Ledger, container: Container) -> bool:
    return bool(ledger.find(r"(perceiver\.)?decoder\.decoder\.final_layer\..*"))


def _read(ledger: Ledger, container: Container) -> Source:
    config = container.config
    ledger.strip_prefix("perceiver.")
    if ledger.find(r"input_preprocessor\.convnet\..*"):
        raise UserError(
            f"The checkpoint {container.name} has a convolutional preprocessor. Use the Fourier or the "
            "learned-position model."
        )
    if config.get("model_type") != "perceiver":
        raise UserError(
            f"The checkpoint {container.name} needs its config.json beside it: the tensors do not say how "
            "often the tower runs."
        )
    if not config.get("use_query_residual", True):
        raise UserError(
            f"The checkpoint {container.name} has use_query_residual=False, which cannot be loaded exactly."
        )

    depth = 1 + max((int(match[1]) for match in ledger.find(r"encoder\.self_attends\.(\d+)\..*")), default=0)
    weights = {
        "latents": ledger.take("embeddings.latents"),
        "query": ledger.take("decoder.decoder.output_position_encodings.position_embeddings"),
        **under("cross_attends/0", _cross_attend(ledger, "encoder.cross_attention")),
        **under(
            "towers/0",
            stack_blocks([_block(ledger, f"encoder.self_attends.{index}") for index in range(depth)]),
        ),
        **under("decoder", _cross_attend(ledger, "decoder.decoder.decoding_cross_attention")),
    }
    num_latents, width = weights["latents"].shape
    channels, cross_width = weights["cross_attends/0/key/kernel"].shape
    modality, modality_weights = _modality(ledger, channels)
    head = torch_dense(ledger, "decoder.decoder.final_layer")
    side = math.isqrt(len(modality_weights.get("table", ()))) or _SIDE
    arguments = {
        "input_shape": (side, side, 3),
        "modality": modality,
        "num_latents": num_latents,
        "width": width,
        "num_cross_attends": 1,
        "num_towers": config.get("num_blocks", 1),
        "tower_depth": depth,
        "num_heads": config.get("num_self_attention_heads", 8),
        "cross_heads": config.get("num_cross_attention_heads", 8),
        "cross_width": cross_width,
        "widening": config.get("self_attention_widening_factor", 1),
        "decoder": "query",
        "gelu": gelu_form(container.name, config.get("hidden_act", "gelu")),
    }
    weights = under("backbone", weights | under("modality", modality_weights)) | under("head", head)
    # The classifier is exactly this call, so the defaults are stated too.
    settings = dict(Call(Perceiver, arguments).with_defaults().arguments)
    source = Source(container.name, weights, settings, is_image=True, trained_shape=(side, side, 3))
    source.mean = tuple(container.preprocessor.get("image_mean", IMAGENET_MEAN))
    source.std = tuple(container.preprocessor.get("image_std", IMAGENET_STD))
    describe_head(source, config)
    return source


TRANSFORMERS = Layout(r"(perceiver\.)?embeddings\.latents", _read, _is_classifier)


def _modality(ledger: Ledger, channels: int) -> tuple[Call, Weights]:
    if "input_preprocessor.convnet_1x1.weight" not in ledger:
        return Call(Patches, {"num_bands": (channels - 3 - 2) // 4}), {}
    projection = torch_dense(ledger, "input_preprocessor.convnet_1x1")
    weights = {
        "table": ledger.take("input_preprocessor.position_embeddings.position_embeddings"),
        **under("projection", projection | {"kernel": projection["kernel"][0, 0]}),
        **under("table_projection", torch_dense(ledger, "input_preprocessor.positions_projection")),
    }
    arguments = {
        "positions": "learned",
        "table_width": weights["table"].shape[1],
        "projection_width": len(projection["bias"]),
    }
    return Call(Patches, arguments), weights


def _mlp(ledger: Ledger, block: str) -> Weights:
    return {
        **under("mlp/norm", torch_norm(ledger, f"{block}.layernorm")),
        **under("mlp/hidden", torch_dense(ledger, f"{block}.mlp.dense1")),
        **under("mlp/out", torch_dense(ledger, f"{block}.mlp.dense2")),
    }


def _block(ledger: Ledger, block: str) -> Weights:
    projections = [
        torch_dense(ledger, f"{block}.attention.self.{part}") for part in ("query", "key", "value")
    ]
    return {
        **under("attention/norm", torch_norm(ledger, f"{block}.attention.self.layernorm1")),
        **under("attention/qkv", fuse(projections)),
        **under("attention/out", torch_dense(ledger, f"{block}.attention.output.dense")),
        **_mlp(ledger, block),
    }


def _cross_attend(ledger: Ledger, block: str) -> dict[str, np.ndarray]:
    weights = _mlp(ledger, block) | under("out", torch_dense(ledger, f"{block}.attention.output.dense"))
    for ours, theirs in (("query_norm", "layernorm1"), ("token_norm", "layernorm2")):
        weights |= under(ours, torch_norm(ledger, f"{block}.attention.self.{theirs}"))
    for part in ("query", "key", "value"):
        weights |= under(part, torch_dense(ledger, f"{block}.attention.self.{part}"))
    return weights
