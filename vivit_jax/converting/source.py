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

_NOT_PLAIN = {
    "layer scale": r"(ls[12]\.gamma|layer_scale[12]\..*|gamma_[12]|lambda_[12])",
    "register tokens": r"(reg_token|register_tokens)",
    "a distillation token": r"(dist_token|distillation_token)",
    "a norm before the first block": r"(norm_pre|pre_layrnorm|pre_layernorm)\.weight",
    "a norm after pooling": r"fc_norm\.weight",
    "query and key norms": r"[qk]_norm\.weight",
    "relative position biases": r"(rel_pos.*|relative_position.*)",
    "attention pooling": r"(attn_pool\..*|MAPHead_0/.*)",
    "a convolutional stem": r"(patch_embed\.backbone\..*|conv_root/.*)",
}


def check_plain(ledger: Ledger) -> None:
    """Refuses, by name, each feature that a plain ViT does not have."""
    features = []
    for feature, pattern in _NOT_PLAIN.items():
        if matches := ledger.find(rf"(.*[./])?{pattern}"):
            features.append(f"{feature} ({matches[0][0]})")
    if features:
        raise UserError(
            f"The checkpoint {ledger.source} has {' and '.join(features)}, which ViViT cannot represent. "
            f"Use a plain ViT, such as google/vit-base-patch16-224."
        )


def encoder_weights(
    prefix: str,
    class_token: np.ndarray | None,
    table: np.ndarray | None,
    blocks: Sequence[Weights],
    norm: Weights,
    *,
    has_class_row: bool = True,
) -> Weights:
    """Names one encoder's tensors. `table` is [1, N, D], with the class token's row first, if there is one."""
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
