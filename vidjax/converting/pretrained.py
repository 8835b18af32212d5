"""What a model package's converter returns, and how it becomes a model."""

import dataclasses
import logging
from collections import defaultdict
from typing import Any

from flax import nnx

from vidjax.data.inputs.pixels import Rgb
from vidjax.data.splits.history import NO_HISTORY, History
from vidjax.errors import UserError, listing
from vidjax.model.blueprint import Blueprint, Weights
from vidjax.model.calls import Call, parameters
from vidjax.model.description import Description, Features
from vidjax.model.progress import Progress
from vidjax.tasks import Classification, Classifier

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Pretrained:
    """A checkpoint fitted to a backbone.

    Attributes:
        backbone: the backbone that was asked for, with what the checkpoint says filled in.
        weights: named as in the model, under "backbone/", "pre_logits/" and "head/".
        dropped: the reason for each source tensor that is not used.
        new: the reason for each part of the backbone that starts fresh, by the prefix of its weights.
        assumed: what the checkpoint does not say, and was taken by convention.
        history: as in `Description`, when the source is one of our own models.
        task: that the head was trained for, when the source is one of our own models.
        progress: as in `Description`, likewise.
    """

    source: str
    backbone: Call
    weights: Weights
    class_names: tuple[str, ...] | None
    mean: Rgb
    std: Rgb
    dropped: dict[str, str]
    new: dict[str, str]
    assumed: tuple[str, ...] = ()
    history: History = NO_HISTORY
    task: Call | None = None
    progress: Progress | None = None

    @property
    def num_outputs(self) -> int:
        return len(self.weights.get("head/bias", ()))

    @property
    def pre_logits_width(self) -> int | None:
        return len(self.weights.get("pre_logits/bias", ())) or None

    def has_head_for(self, task: Call) -> bool:
        """Whether `task` would use the head as it was trained."""
        own = self.task or Call(Classification)
        kinds: list[Any] = [own.factory, task.factory]
        is_alike = kinds[0] is kinds[1] or all(issubclass(kind, Classification) for kind in kinds)
        return is_alike and all(
            (own.arguments.get(name) or None) == (task.arguments.get(name) or None)
            for name in kinds[1].head_arguments
        )

    def without_head(self, reason: str) -> "Pretrained":
        kept = {name: array for name, array in self.weights.items() if name.startswith("backbone/")}
        dropped = self.dropped | {name: reason for name in self.weights if name not in kept}
        return dataclasses.replace(self, weights=kept, dropped=dropped, class_names=None, task=None)

    def describe(self, inputs: Call, task: Call | None, class_names: tuple[str, ...]) -> Description:
        """The model that these weights go into, with the source's pixel range unless `inputs` has its own."""
        pixel_range = {"mean": self.mean, "std": self.std}
        unset = {
            name: value
            for name, value in pixel_range.items()
            if name in parameters(inputs.factory) and inputs.arguments.get(name) is None
        }
        if task and self.pre_logits_width:
            task = task.with_arguments(pre_logits_width=self.pre_logits_width)
        arguments = {name: value for name, value in self.backbone.arguments.items() if name != "input_shape"}
        description = Description(
            inputs.with_arguments(**unset),
            Call(self.backbone.factory, arguments),
            task,
            class_names,
            self.history,
            self.progress,
        )
        self.account_for(description.blueprint)
        return description

    def to_module(self, num_classes: int | None) -> Any:
        """A classifier in evaluation mode, or the bare backbone if there is no head and none is asked for."""
        if num_classes is not None and num_classes < 1:
            raise UserError(f"num_classes must be positive, not {num_classes}.")
        kept = self if num_classes is None else self.without_head("num_classes asks for a new head")
        num_outputs = num_classes or kept.num_outputs

        def make(rngs: nnx.Rngs) -> nnx.Module:
            backbone = kept.backbone.build(rngs=rngs)
            if kept.task:
                return kept.task.build(class_names=kept.class_names or ()).build_model(backbone, rngs)
            if not num_outputs:
                return Features(backbone)
            return Classifier(backbone, num_outputs, pre_logits_width=kept.pre_logits_width, rngs=rngs)

        blueprint = Blueprint(make)
        kept.account_for(blueprint)
        model = blueprint.assemble(blueprint.complete(kept.weights))
        module = model if num_outputs or kept.task else model.backbone
        module.class_names, module.mean, module.std = kept.class_names, kept.mean, kept.std
        return module

    def account_for(self, blueprint: Blueprint) -> None:
        """Checks that each weight of the model is filled or declared new, and logs the whole account."""
        missing = [name for name in blueprint.shapes if name not in self.weights]
        try:
            blueprint.check(self.weights, whole=False)
            declared = tuple(self.new)
            if unexplained := [
                name for name in missing if name.startswith("backbone/") and not name.startswith(declared)
            ]:
                raise UserError(f"it has nothing for {listing(unexplained)}.")
        except UserError as error:
            raise UserError(f"The checkpoint {self.source} does not fit the model: {error}") from error
        loaded = sum(array.size for array in self.weights.values())
        total = sum(shape.size for shape in blueprint.shapes.values())
        lines = [f"Took {loaded:,} of the model's {total:,} weights from {self.source}."]
        by_reason = defaultdict(list)
        for name, reason in self.dropped.items():
            by_reason[reason].append(name)
        lines += [f"dropped: {listing(names, 3)} ({reason})" for reason, names in by_reason.items()]
        lines += [f"new: {prefix} ({reason})" for prefix, reason in self.new.items()]
        lines += [
            f"new: {part}" for part in sorted({name.partition("/")[0] for name in missing} - {"backbone"})
        ]
        logger.info("\n  ".join(lines))
        if self.assumed:
            logger.warning(f"{self.source} does not say everything; assuming {', '.join(self.assumed)}.")


def required_source(source: str | None) -> str:
    if not source:
        raise UserError(
            "This config starts from a checkpoint: give --config.init.source=PATH, or --config.init=None to "
            "train from scratch."
        )
    return source
