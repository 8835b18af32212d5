"""Our own runs and saved models as a starting point."""

import dataclasses
import logging

from vidjax.checkpoints.saved_model import read_model
from vidjax.converting.pretrained import Pretrained, required_source
from vidjax.errors import UserError
from vidjax.model.calls import Call
from vidjax.storage import (
    Path,
    as_path,
)

logger = logging.getLogger(__name__)

# A backbone's arguments that only training feels. They come from the new config.
_REGULARISERS = ("dropout", "attention_dropout", "stochastic_depth")


def start_from(*, backbone: Call, for_training: bool, source: str | None = None) -> Pretrained:
    """A config's `init` for any backbone: a run or saved model gives the architecture and the weights."""
    source = required_source(source)
    # The config has imported its own backbone already, so that module is trusted.
    own = read_own(as_path(source), trusted=(backbone.factory.__module__,))
    kept = ("input_shape", *(_REGULARISERS if own.backbone.factory is backbone.factory else ()))
    arguments = {name: value for name, value in backbone.arguments.items() if name in kept}
    if (shape := own.backbone.arguments["input_shape"]) != arguments.get("input_shape", shape):
        logger.warning(
            f"{source} was trained on inputs of shape {shape}, and this config gives it "
            f"{arguments['input_shape']}."
        )
    return dataclasses.replace(own, backbone=own.backbone.with_arguments(**arguments))


def read_own(path: Path, kind: type | None = None, trusted: tuple[str, ...] = ()) -> Pretrained:
    """Refuses a backbone that is not of this `kind`."""
    description, weights = read_model(path, trusted=trusted)
    if kind and description.backbone_call.factory is not kind:
        raise UserError(
            f"{path} holds a {description.backbone_call.factory.__name__}, not a {kind.__name__}."
        )
    mean, std = (getattr(description.inputs, name, None) or (0.5, 0.5, 0.5) for name in ("mean", "std"))
    return Pretrained(
        str(path),
        description.backbone_call.with_arguments(input_shape=description.inputs.shape),
        weights,
        description.class_names or None,
        mean,
        std,
        dropped={},
        new={},
        history=description.history,
        task=description.task_call,
        progress=description.progress,
    )
