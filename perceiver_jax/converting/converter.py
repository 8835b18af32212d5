"""Loads Hugging Face's Perceiver IO image classifiers, and our own Perceivers."""

import dataclasses
import math
from typing import Any

import numpy as np

from perceiver_jax.modalities import Patches
from perceiver_jax.model import Perceiver
from vidjax.checkpoints.saved_model import is_vidjax_model
from vidjax.converting.containers import Container, read_container
from vidjax.converting.ledger import Ledger
from vidjax.converting.naming import (
    class_names_of,
    fuse,
    gelu_form,
    stack_blocks,
    torch_dense,
    torch_norm,
    under,
)
from vidjax.converting.own_models import read_own
from vidjax.converting.pretrained import Pretrained, required_source
from vidjax.data.inputs.images import IMAGENET_MEAN, IMAGENET_STD
from vidjax.errors import UserError, listing
from vidjax.model.blueprint import Weights
from vidjax.model.calls import Call
from vidjax.storage import PathLike, as_path, path_text

_SIDE = 224  # Both of Hugging Face's classes ignore their config's `image_size`.


def from_pretrained(
    source: PathLike, *, num_classes: int | None = None, decoder_residual: bool | None = None
) -> Any:
    """A float32 module in evaluation mode, from a normalised batch such as [B, 224, 224, 3] to logits.

    `num_classes` replaces the head with a new one. See `convert` for the rest.
    """
    return convert(
        backbone=Call(Perceiver),
        for_training=False,
        source=path_text(source),
        decoder_residual=decoder_residual,
    ).to_module(num_classes)


def convert(
    *, backbone: Call, for_training: bool, source: str | None = None, decoder_residual: bool | None = None
) -> Pretrained:
    """A config's `init`. The checkpoint gives the whole architecture; the config gives only `dropout`.

    Args:
        source: a file, folder or Hub name of a Fourier or learned-position classifier, or one of our own.
        decoder_residual: unset, as Hugging Face computes it. The official learned-position model has False.
    """
    source = required_source(source)
    path = as_path(source)
    pretrained = (
        read_own(path, Perceiver) if is_vidjax_model(path) else _read_transformers(read_container(source))
    )
    stored_shape, shape = pretrained.backbone.arguments["input_shape"], backbone.arguments.get("input_shape")
    if shape not in (None, stored_shape):
        raise UserError(
            f"The checkpoint {source} takes inputs of shape {stored_shape}, but the config's are {shape}."
        )
    changes = {"dropout": backbone.arguments.get("dropout"), "decoder_residual": decoder_residual}
    changes = {name: value for name, value in changes.items() if value is not None}
    return dataclasses.replace(pretrained, backbone=pretrained.backbone.with_arguments(**changes))


def _read_transformers(container: Container) -> Pretrained:
    ledger, config = Ledger(container.name, container.tensors), container.config
    ledger.strip_prefix("perceiver.")
    if "embeddings.latents" not in ledger or not ledger.find(r"decoder\.decoder\.final_layer\..*"):
        raise UserError(
            f"The checkpoint {container.name} is not a Perceiver image classifier. It holds: "
            f"{listing(container.tensors, 3)}."
        )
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
    (num_latents, width), (channels, cross_width) = (
        weights["latents"].shape,
        weights["cross_attends/0/key/kernel"].shape,
    )
    modality, modality_weights = _modality(ledger, channels)
    head = torch_dense(ledger, "decoder.decoder.final_layer")
    ledger.close()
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
    names = class_names_of([config.get("id2label", {}).get(str(index)) for index in range(len(head["bias"]))])
    mean, std = (
        tuple(container.preprocessor.get(name, usual))
        for name, usual in (("image_mean", IMAGENET_MEAN), ("image_std", IMAGENET_STD))
    )
    return Pretrained(
        container.name, Call(Perceiver, arguments), weights, names, mean, std, ledger.dropped, {}
    )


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
