"""Everything about a model but its weights."""

import dataclasses
import functools
from collections.abc import Collection, Mapping
from typing import Any, cast

from flax import nnx

from vidjax.data.inputs.base import Inputs
from vidjax.data.inputs.clips import VideoClips
from vidjax.data.splits.history import NO_HISTORY, History
from vidjax.model.blueprint import Blueprint
from vidjax.model.calls import Call, defaults
from vidjax.model.progress import Progress
from vidjax.tasks import Task


class Features(nnx.Module):
    """A backbone with no head."""

    def __init__(self, backbone: Any):
        self.backbone = backbone


@dataclasses.dataclass(frozen=True)
class Description:
    """Attributes:
    task_call: None for a model with no head.
    history: the recordings that it was trained on.
    progress: the checkpoint that its weights are from, if they come from one of our runs.
    new_weights: in a LoRA run, the backbone's weights that its checkpoint did not give. They train in full.
    """

    inputs_call: Call
    backbone_call: Call
    task_call: Call | None
    class_names: tuple[str, ...]
    history: History = NO_HISTORY
    progress: Progress | None = None
    new_weights: tuple[str, ...] = ()

    @functools.cached_property
    def inputs(self) -> Inputs:
        return self.inputs_call.build()

    @functools.cached_property
    def task(self) -> Task | None:
        return self.task_call.build(class_names=self.class_names) if self.task_call else None

    @functools.cached_property
    def blueprint(self) -> Blueprint:
        def make(rngs: nnx.Rngs) -> nnx.Module:
            backbone = self.backbone_call.build(input_shape=self.inputs.shape, rngs=rngs)
            return self.task.build_model(backbone, rngs) if self.task else Features(backbone)

        return Blueprint(make)

    def to_json(self) -> dict[str, Any]:
        stored = {
            "inputs": _stating_shrink(self.inputs_call, is_old=False).to_json(),
            "backbone": self.backbone_call.to_json(),
            "task": self.task_call and self.task_call.to_json(),
            "class_names": self.class_names,
            "progress": self.progress and self.progress.to_json(),
            **self.history.to_json(),
        }
        if self.new_weights:
            stored["new_weights"] = self.new_weights
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], trusted: Collection[str] = ()) -> "Description":
        return cls(
            _stating_shrink(Call.from_json(stored["inputs"], Inputs, trusted), is_old=True),
            Call.from_json(stored["backbone"], nnx.Module, trusted),
            stored["task"] and Call.from_json(stored["task"], Task, trusted),
            tuple(stored["class_names"]),
            History.from_json(stored),
            Progress(**stored["progress"]) if stored.get("progress") else None,
            tuple(stored.get("new_weights", ())),
        )


def _stating_shrink(inputs: Call, *, is_old: bool) -> Call:
    """A record of video inputs that lacks `shrink` predates shrinking, so every new record states it."""
    default = defaults(inputs.factory).get("shrink")
    if (
        default is None
        or "shrink" in inputs.arguments
        or not issubclass(cast(type, inputs.factory), VideoClips)
    ):
        return inputs
    return inputs.with_arguments(shrink=default and not is_old)
