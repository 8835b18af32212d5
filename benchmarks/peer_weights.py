"""Reads the weights that a peer has written, so that both sides compute the same function."""

import dataclasses
import re
from collections import defaultdict
from typing import Any

import numpy as np

import morphmlp_jax
import perceiver_jax
import vivit_jax
from cvrl_jax import R3D
from vidjax.converting.containers import read_container
from vidjax.converting.pretrained import Pretrained
from vidjax.model.blueprint import Weights
from vidjax.model.calls import Call

_OUR_NAMES = {
    r"/(temporal_)?norm1/": r"/\1attention/norm/",
    r"/(temporal_)?attn/": r"/\1attention/",
    "/proj/": "/out/",
    "/norm2/": "/mlp/norm/",
    "/fc1/": "/hidden/",
    "/fc2/": "/out/",
    "running_mean": "mean",
    "running_var": "variance",
    "^(?!head|projection)": "backbone/",
}


def read_peer(folder: str, settings: dict[str, Any]) -> tuple[Call, Weights]:
    """Our backbone for these settings, and the model's weights."""
    peer = settings["peer"]
    if peer.startswith("cvrl"):
        return Call(R3D, {"blocks": tuple(settings["blocks"]), "padding": "symmetric"}), _by_name(folder)
    if peer.startswith("factorised"):
        sizes = {name: settings[name] for name in ("variant", "width", "depth", "num_heads", "mlp_width")}
        return Call(vivit_jax.ViViT, sizes), _by_name(folder)
    if peer.endswith("Perceiver"):
        read = _perceiver(folder, settings["cross_attends"])
    elif peer.endswith("ViViT"):
        read = vivit_jax.convert(backbone=Call(vivit_jax.ViViT), for_training=False, source=folder)
    else:
        read = morphmlp_jax.convert(backbone=Call(morphmlp_jax.MorphMLP), for_training=False, source=folder)
    return read.backbone, read.weights


def _perceiver(folder: str, cross_attends: int) -> Pretrained:
    """Rewires the checkpoint as the peer does."""
    saved = perceiver_jax.convert(backbone=Call(perceiver_jax.Perceiver), for_training=False, source=folder)
    weights = {
        name: array for name, array in saved.weights.items() if name.split("/")[1] not in ("query", "decoder")
    }
    if cross_attends > 1:
        weights |= {
            name.replace("cross_attends/0", "cross_attends/1"): array.copy()
            for name, array in weights.items()
        }
    backbone = saved.backbone.with_arguments(num_cross_attends=cross_attends, decoder="mean")
    return dataclasses.replace(saved, weights=weights, backbone=backbone)


def _by_name(folder: str) -> Weights:
    """For a peer whose modules are named as ours, but for timm's blocks."""
    weights: Weights = {}
    stacks: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
    for name, array in read_container(folder).tensors.items():
        name = name.replace(".", "/")
        for pattern, replacement in _OUR_NAMES.items():
            name = re.sub(pattern, replacement, name)
        if name.endswith("/weight"):
            name = name.removesuffix("weight") + ("kernel" if array.ndim > 1 else "scale")
            array = np.moveaxis(array, (0, 1), (-1, -2)) if array.ndim > 1 else array
        if block := re.search(r"/blocks/(\d+)/", name):
            stacks[name.replace(block[0], "/blocks/stacked/")][int(block[1])] = array
        elif not name.endswith("num_batches_tracked"):
            weights[name] = array
    return weights | {
        name: np.stack([blocks[index] for index in sorted(blocks)]) for name, blocks in stacks.items()
    }
