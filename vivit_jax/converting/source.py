"""A ViT or ViViT checkpoint under our names, before it is fitted to a clip shape."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from vidjax.converting.naming import stack_blocks, under
from vidjax.data.inputs.pixels import Rgb
from vidjax.data.splits.history import NO_HISTORY, History
from vidjax.model.blueprint import Weights
from vidjax.model.calls import Call

KERNEL = "backbone/embedding/kernel"
ENCODER, TEMPORAL_ENCODER = "backbone/encoder", "backbone/temporal_encoder"


@dataclasses.dataclass
class Source:
    """The embedding kernel is always (t, h, w, C, D); an image's has t = 1.

    Attributes:
        weights: a position table is [time, row, column, D] where the file gives its grid, and else [N, D].
        settings: the arguments of `ViViT` that the file states.
        guesses: arguments that the file does not state, at their conventional values.
        is_image: None where the tensors alone cannot tell a ViT from a ViViT that samples frames.
    """

    name: str
    weights: Weights
    settings: dict[str, Any]
    is_image: bool | None
    guesses: dict[str, Any] = dataclasses.field(default_factory=dict)
    dropped: dict[str, str] = dataclasses.field(default_factory=dict)
    assumed: list[str] = dataclasses.field(default_factory=list)
    class_names: tuple[str, ...] | None = None
    mean: Rgb = (0.5, 0.5, 0.5)
    std: Rgb = (0.5, 0.5, 0.5)
    history: History = NO_HISTORY
    task: Call | None = None


def encoder_weights(
    prefix: str,
    class_token: np.ndarray | None,
    table: np.ndarray,
    blocks: Sequence[Weights],
    norm: Weights,
    *,
    has_class_row: bool = True,
) -> Weights:
    """Names one encoder's tensors. `table` is [1, N, D], with the class token's row first."""
    table = table.reshape(-1, table.shape[-1])
    weights = under("blocks", stack_blocks(blocks))
    if class_token is not None:
        weights["class_token"] = class_token.reshape(-1)
        weights["class_position"], table = (
            (table[0], table[1:]) if has_class_row else (np.zeros_like(table[0]), table)
        )
    return under(prefix, {"positions": table, **weights, **under("norm", norm)})


def sizes_of(weights: Weights) -> dict[str, int]:
    depth, width, mlp_width = weights[f"{ENCODER}/blocks/stacked/mlp/hidden/kernel"].shape
    return {"width": width, "depth": depth, "mlp_width": mlp_width}


def is_square(number: int) -> bool:
    return math.isqrt(number) ** 2 == number
