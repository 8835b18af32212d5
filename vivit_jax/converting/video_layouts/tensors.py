"""Takes the layers that VideoMAE and V-JEPA 2 have in common, once they bear timm's names."""

from collections.abc import Sequence

import numpy as np

from vidjax.converting.ledger import Ledger
from vidjax.converting.naming import fuse, torch_dense, torch_kernel, torch_norm, under
from vidjax.converting.source import Source
from vidjax.model.blueprint import Weights
from vivit_jax.converting.source import ENCODER, KERNEL, encoder_weights, sizes_of

POOL = f"{ENCODER}/pool"
QKV = ("query", "key", "value")


def take_model(ledger: Ledger, *, biased: Sequence[str], has_final_norm: bool) -> Source:
    """A Model 1 with no class token and no position table, and its head if it has one.

    `biased` names those of `QKV` that have a bias.
    """
    depth = max(1, count_layers(ledger, "blocks"))
    blocks = [take_block(ledger, f"blocks.{index}", biased) for index in range(depth)]
    norm = torch_norm(ledger, "norm") if has_final_norm else {}
    weights = encoder_weights(ENCODER, None, None, blocks, norm)
    weights[KERNEL] = torch_kernel(ledger, "patch_embed.proj")
    weights["backbone/embedding/bias"] = ledger.take("patch_embed.proj.bias")
    if "head.weight" in ledger:
        weights |= under("head", torch_dense(ledger, "head"))
    settings = {**sizes_of(weights), "variant": "spatio_temporal", "embedding": "tubelet"}
    return Source(ledger.source, weights, settings, is_image=False)


def count_layers(ledger: Ledger, name: str) -> int:
    return 1 + max((int(match[1]) for match in ledger.find(rf"{name}\.(\d+)\..*")), default=-1)


def take_block(ledger: Ledger, block: str, biased: Sequence[str]) -> Weights:
    projections = [_take_dense(ledger, f"{block}.attn.{name}", has_bias=name in biased) for name in QKV]
    return {
        **under("attention/norm", torch_norm(ledger, f"{block}.norm1")),
        **under("attention/qkv", fuse(projections)),
        **under("attention/out", torch_dense(ledger, f"{block}.attn.proj")),
        **take_mlp(ledger, block),
    }


def take_mlp(ledger: Ledger, block: str) -> Weights:
    layers = {
        **under("norm", torch_norm(ledger, f"{block}.norm2")),
        **under("hidden", torch_dense(ledger, f"{block}.mlp.fc1")),
        **under("out", torch_dense(ledger, f"{block}.mlp.fc2")),
    }
    return under("mlp", layers)


def _take_dense(ledger: Ledger, name: str, *, has_bias: bool) -> Weights:
    """A layer with no bias is the same as one whose bias is zero."""
    if has_bias:
        return torch_dense(ledger, name)
    weight = ledger.take(f"{name}.weight")
    return {"kernel": weight.T, "bias": np.zeros(len(weight), weight.dtype)}
