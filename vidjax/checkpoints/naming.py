"""Pieces that every converter uses to put other libraries' tensors and settings under our names."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from vidjax.blueprint import Weights
from vidjax.checkpoints.ledger import Ledger
from vidjax.errors import UserError

_GELU_FORMS = {
    **dict.fromkeys(("gelu", "gelu_python"), "erf"),
    **dict.fromkeys(("gelu_fast", "gelu_new", "gelu_accurate", "gelu_pytorch_tanh", "gelu_tanh"), "tanh"),
}


def under(prefix: str, weights: Weights) -> Weights:
    return {f"{prefix}/{name}": array for name, array in weights.items()}


def fuse(projections: Sequence[Weights]) -> Weights:
    """Lays the query, key and value projections side by side."""
    return {
        name: np.concatenate([projection[name] for projection in projections], axis=-1)
        for name in projections[0]
    }


def stack_blocks(blocks: Sequence[Weights]) -> Weights:
    """The weights of a `BlockStack`."""
    return under("stacked", {name: np.stack([block[name] for block in blocks]) for name in blocks[0]})


def torch_dense(ledger: Ledger, name: str) -> Weights:
    return {"kernel": ledger.take(f"{name}.weight").T, "bias": ledger.take(f"{name}.bias")}


def torch_norm(ledger: Ledger, name: str) -> Weights:
    return {"scale": ledger.take(f"{name}.weight"), "bias": ledger.take(f"{name}.bias")}


def gelu_form(source: str, activation: str) -> str:
    if activation not in _GELU_FORMS:
        raise UserError(
            f"The checkpoint {source} uses the activation {activation}, and the model has only GELU."
        )
    return _GELU_FORMS[activation]


def class_names_of(names: Sequence[str | None]) -> tuple[str, ...] | None:
    """None unless every output has a name. One that stands twice, as ImageNet's "crane", gets its index."""
    if not names or not all(names):
        return None
    counts = Counter(names)
    return tuple(f"{name} ({index})" if counts[name] > 1 else str(name) for index, name in enumerate(names))
