"""The names of ViViT's weights, and what all of its layouts share.

A layout's reader returns the embedding kernel as (t, h, w, C, D), with t = 1 for an image model. A position
table is [time, row, column, D] where the file gives its grid, and else [N, D]. A model with no table states
its `positions` part and its `input_shape`. `Source.is_image` is None where the tensors alone cannot tell a
ViT from a ViViT that samples frames.
"""

import math
from collections.abc import Sequence

import numpy as np

from vidjax.converting.ledger import Ledger
from vidjax.converting.naming import stack_blocks, under
from vidjax.errors import UserError
from vidjax.model.blueprint import Weights

KERNEL = "backbone/embedding/kernel"
ENCODER = "backbone/encoder"
TEMPORAL_ENCODER = "backbone/temporal_encoder"

_UNREPRESENTABLE = {
    "a distillation token": r"(dist_token|distillation_token)",
    "query and key norms": r"[qk]_norm\.weight",
    "relative position biases": r"(rel_pos.*|relative_position.*)",
    "a convolutional stem": r"(patch_embed\.backbone\..*|conv_root/.*)",
}
# ViViT has parts for these, which only some layouts fill.
_NOT_PLAIN = {
    "layer scale": r"(ls[12]\.gamma|layer_scale[12]\..*|gamma_[12]|lambda_[12])",
    "register tokens": r"(reg_token|register_tokens)",
    "a norm before the first block": r"(norm_pre|pre_layrnorm|pre_layernorm)\.weight",
    "a norm after pooling": r"fc_norm\.weight",
    "attention pooling": r"(attn_pool\..*|MAPHead_0/.*)",
}


def check_representable(ledger: Ledger) -> None:
    """Refuses, by name, each feature that ViViT has no part for."""
    if features := _features(ledger, _UNREPRESENTABLE):
        raise UserError(
            f"The checkpoint {ledger.source} has {features}, which ViViT cannot represent. Use another ViT, "
            "such as facebook/dinov2-small or google/vit-base-patch16-224."
        )


def check_plain(ledger: Ledger) -> None:
    """Refuses, by name, each feature that a plain ViT does not have."""
    check_representable(ledger)
    if features := _features(ledger, _NOT_PLAIN):
        raise UserError(
            f"The checkpoint {ledger.source} has {features}, which cannot be read from this layout. Use the "
            "model's release for transformers or timm."
        )


def _features(ledger: Ledger, patterns: dict[str, str]) -> str:
    """Those that the checkpoint has, each with a tensor that shows it."""
    features = []
    for feature, pattern in patterns.items():
        if matches := ledger.find(rf"(.*[./])?{pattern}"):
            features.append(f"{feature} ({matches[0][0]})")
    return " and ".join(features)


def encoder_weights(
    prefix: str,
    class_token: np.ndarray | None,
    table: np.ndarray | None,
    blocks: Sequence[Weights],
    norm: Weights,
    *,
    has_class_row: bool = True,
) -> Weights:
    """Names one encoder's tensors. `table` is [1, N, D], with any class token's row first."""
    weights = under("blocks", stack_blocks(blocks)) | under("norm", norm)
    if class_token is not None:
        weights["class_token"] = class_token.reshape(-1)
    if table is not None:
        table = table.reshape(-1, table.shape[-1])
        if class_token is not None and has_class_row:
            weights["class_position"] = table[0]
            table = table[1:]
        elif class_token is not None:
            weights["class_position"] = np.zeros_like(table[0])
        weights["positions"] = table
    return under(prefix, weights)


def sizes_of(weights: Weights) -> dict[str, int]:
    depth, width, mlp_width = weights[f"{ENCODER}/blocks/stacked/mlp/hidden/kernel"].shape
    return {"width": width, "depth": depth, "mlp_width": mlp_width}


def is_square(number: int) -> bool:
    return math.isqrt(number) ** 2 == number
