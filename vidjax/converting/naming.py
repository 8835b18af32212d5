"""Pieces that every converter uses to put other libraries' tensors and settings under our names."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vidjax.converting.ledger import Ledger
from vidjax.converting.source import Source
from vidjax.data.inputs.pixels import Rgb
from vidjax.errors import UserError
from vidjax.model.blueprint import Weights
from vidjax.model.calls import Call
from vidjax.tasks import MultiLabelClassification

GELU_FORMS = {
    **dict.fromkeys(("gelu", "gelu_python"), "erf"),
    **dict.fromkeys(("gelu_fast", "gelu_new", "gelu_accurate", "gelu_pytorch_tanh", "gelu_tanh"), "tanh"),
    "gelu_python_tanh": "tanh",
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


def torch_batch_norm(ledger: Ledger, name: str) -> Weights:
    ledger.drop(re.escape(f"{name}.num_batches_tracked"), "a count of training steps")
    statistics = {"mean": ledger.take(f"{name}.running_mean"), "variance": ledger.take(f"{name}.running_var")}
    return torch_norm(ledger, name) | statistics


def torch_kernel(ledger: Ledger, name: str) -> np.ndarray:
    """A convolution's kernel, as [..., inputs, outputs]."""
    return np.moveaxis(ledger.take(f"{name}.weight"), (0, 1), (-1, -2))


def rgb(values: Any, scale: float = 1.0) -> Rgb:
    red, green, blue = (round(float(value) / scale, 12) for value in np.broadcast_to(values, 3))
    return red, green, blue


def processor_range(settings: Mapping[str, Any]) -> tuple[Rgb, Rgb]:
    """The mean and deviation, for RGB in [0, 1], of a Hugging Face image processor."""
    scale = 255 * (settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1)
    if not settings.get("do_normalize", True):
        return rgb(0), rgb(1, scale)
    return rgb(settings.get("image_mean", 0.5), scale), rgb(settings.get("image_std", 0.5), scale)


def describe_head(source: Source, config: Mapping[str, Any]) -> None:
    """Takes the class names and the kind of head from the config.json of timm or of transformers."""
    names = label_names(config)
    if len(names) == len(source.weights.get("head/bias", ())):
        source.class_names = class_names_of(names)
    problem = config.get("problem_type")
    if problem == "multi_label_classification" and "head/bias" in source.weights:
        source.task = Call(MultiLabelClassification)
    elif problem == "regression":
        source.drop(("head/", "pre_logits/"), "it does regression, and its outputs are not classes")
        source.class_names = None


def label_names(config: Mapping[str, Any]) -> list[str | None]:
    """From the config.json of timm or of transformers."""
    labels = config.get("id2label", {})
    return config.get("label_names") or [labels.get(str(index)) for index in range(len(labels))]


def gelu_form(source: str, activation: str) -> str:
    if activation not in GELU_FORMS:
        raise UserError(
            f"The checkpoint {source} uses the activation {activation}, and the model has only GELU."
        )
    return GELU_FORMS[activation]


def class_names_of(names: Sequence[str | None]) -> tuple[str, ...] | None:
    """None unless every output has a name. One that stands twice, as ImageNet's "crane", gets its index."""
    if not names or not all(names):
        return None
    counts = Counter(names)
    return tuple(f"{name} ({index})" if counts[name] > 1 else str(name) for index, name in enumerate(names))
