"""A checkpoint under our names, before it is fitted to a config."""

import dataclasses
from typing import Any

from vidjax.converting.resize import Interpolation
from vidjax.data.inputs.pixels import Rgb
from vidjax.model.blueprint import Weights
from vidjax.model.calls import Call
from vidjax.model.description import Description


@dataclasses.dataclass
class Source:
    """What a layout's reader returns. The later steps update it in place.

    Attributes:
        weights: named as in the model, under "backbone/", "pre_logits/" and "head/".
        settings: the backbone's arguments that the checkpoint states. A part is a `Call`. Its `input_shape`
            is the one to build for when nobody asks for another.
        is_image: whether it was trained on images. None where that is not known.
        guesses: arguments that it does not state, at their conventional values.
        trained_shape: the input shape that it was trained on, if that is known.
        dropped: the reason for each tensor that is not used.
        new: the reason for each part of the backbone that starts fresh, by the prefix of its weights.
        assumed: what it does not say, and was taken by convention.
        stride: with `fps`, the spacing of the frames that it was trained on: `stride / fps` seconds.
        task: what the head was trained for, if the checkpoint says.
        description: that of one of our own runs or saved models.
        interpolation: how its position tables are resized.
    """

    name: str
    weights: Weights
    settings: dict[str, Any]
    is_image: bool | None = None
    guesses: dict[str, Any] = dataclasses.field(default_factory=dict)
    trained_shape: Any = None
    dropped: dict[str, str] = dataclasses.field(default_factory=dict)
    new: dict[str, str] = dataclasses.field(default_factory=dict)
    assumed: list[str] = dataclasses.field(default_factory=list)
    class_names: tuple[str, ...] | None = None
    mean: Rgb = (0.5, 0.5, 0.5)
    std: Rgb = (0.5, 0.5, 0.5)
    stride: int | None = None
    fps: float | None = None
    task: Call | None = None
    description: Description | None = None
    interpolation: Interpolation = "linear"

    def drop(self, prefixes: str | tuple[str, ...], reason: str) -> None:
        for name in [name for name in self.weights if name.startswith(prefixes)]:
            del self.weights[name]
            self.dropped[name] = reason
