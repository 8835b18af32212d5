"""A checkpoint that has been fitted to a backbone, and how it becomes a model."""

import dataclasses
import logging
from collections import defaultdict
from typing import Any

from flax import nnx

from vidjax.converting.inputs import with_crop, with_frame_spacing, with_pixel_range
from vidjax.converting.source import Source
from vidjax.data.splits.history import NO_HISTORY
from vidjax.errors import UserError, listing
from vidjax.model.blueprint import Blueprint, Weights
from vidjax.model.calls import Call, is_same, parameters
from vidjax.model.description import Description, Features
from vidjax.tasks import Classification, Classifier

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Pretrained:
    """What a config's `init` returns.

    Attributes:
        source: what the checkpoint said, and the account of its tensors.
        backbone: the backbone that was asked for, with what the checkpoint says filled in.
        weights: in that backbone's shapes, and the head's if it is kept.
        resized: the old and the new shape of each weight that changed its shape.
    """

    source: Source
    backbone: Call
    weights: Weights
    resized: dict[str, str]

    @property
    def num_outputs(self) -> int:
        return len(self.weights.get("head/bias", ()))

    @property
    def pre_logits_width(self) -> int | None:
        return len(self.weights.get("pre_logits/bias", ())) or None

    def task_for_head(self, task: Call) -> Call | None:
        """`task`, set up to use the head as it was trained. None if the config asks for another head."""
        trained_for = (self.source.task or Call(Classification)).with_defaults()
        held: Any = trained_for.factory
        asked: Any = task.factory
        if held is not asked and not (issubclass(held, Classification) and issubclass(asked, Classification)):
            return None
        if task.is_given("pre_logits_width") and task.arguments["pre_logits_width"] != self.pre_logits_width:
            return None
        for name in asked.head_arguments:
            value = trained_for.arguments.get(name)
            if is_same(value or None, task.with_defaults().arguments.get(name) or None):
                continue
            if task.is_given(name) or name not in parameters(asked) or name not in trained_for.arguments:
                return None
            logger.info(f"task.{name}={value!r}, as the head of {self.source.name} was trained.")
            task = task.with_arguments(**{name: value})
        return task

    def without_head(self, reason: str) -> "Pretrained":
        kept = {name: array for name, array in self.weights.items() if name.startswith("backbone/")}
        dropped = self.source.dropped | {name: reason for name in self.weights if name not in kept}
        source = dataclasses.replace(self.source, dropped=dropped, class_names=None, task=None)
        return dataclasses.replace(self, source=source, weights=kept)

    def describe(self, inputs: Call, task: Call | None, class_names: tuple[str, ...]) -> Description:
        """The model that these weights go into. What the user did not set in `inputs` suits the source."""
        inputs = with_pixel_range(inputs, self.source)
        inputs = with_frame_spacing(inputs, self.source)
        inputs = with_crop(inputs, self.source, self.backbone.arguments.get("input_shape"))
        if task and self.pre_logits_width:
            task = task.with_arguments(pre_logits_width=self.pre_logits_width)
        arguments = {name: value for name, value in self.backbone.arguments.items() if name != "input_shape"}
        own = self.source.description
        description = Description(
            inputs,
            Call(self.backbone.factory, arguments),
            task,
            class_names,
            own.history if own else NO_HISTORY,
            own.progress if own else None,
        )
        self.account_for(description.blueprint)
        return description

    def to_module(self, num_classes: int | None) -> Any:
        """A classifier in evaluation mode, or the bare backbone if there is no head and none is asked for."""
        if num_classes is not None and num_classes < 1:
            raise UserError(f"num_classes must be positive, not {num_classes}.")
        kept = self if num_classes is None else self.without_head("num_classes asks for a new head")
        source = kept.source
        num_outputs = num_classes or kept.num_outputs
        own_task = source.task if source.description else None

        def make(rngs: nnx.Rngs) -> nnx.Module:
            backbone = kept.backbone.build(rngs=rngs)
            if own_task:
                return own_task.build(class_names=source.class_names or ()).build_model(backbone, rngs)
            if not num_outputs:
                return Features(backbone)
            return Classifier(backbone, num_outputs, pre_logits_width=kept.pre_logits_width, rngs=rngs)

        blueprint = Blueprint(make)
        kept.account_for(blueprint)
        model = blueprint.assemble(blueprint.complete(kept.weights))
        module = model if num_outputs or own_task else model.backbone
        module.class_names = source.class_names
        module.mean = source.mean
        module.std = source.std
        module.stride = source.stride
        module.fps = source.fps
        return module

    def account_for(self, blueprint: Blueprint) -> None:
        """Checks that each weight has a place in the model, and logs the whole account."""
        source = self.source
        try:
            blueprint.check(self.weights, whole=False)
        except UserError as error:
            raise UserError(f"The checkpoint {source.name} does not fit the model: {error}") from error
        loaded = sum(array.size for array in self.weights.values())
        total = sum(shape.size for shape in blueprint.shapes.values())
        lines = [f"Took {loaded:,} of the model's {total:,} weights from {source.name}."]
        lines += [f"resized: {name} from {change}" for name, change in self.resized.items()]
        by_reason = defaultdict(list)
        for name, reason in source.dropped.items():
            by_reason[reason].append(name)
        lines += [f"dropped: {listing(names, 3)} ({reason})" for reason, names in by_reason.items()]
        lines += [f"new: {prefix} ({reason})" for prefix, reason in source.new.items()]
        fresh_parts = {name.partition("/")[0] for name in blueprint.shapes if name not in self.weights}
        lines += [f"new: {part}" for part in sorted(fresh_parts - {"backbone"})]
        logger.info("\n  ".join(lines))
        if source.assumed:
            logger.warning(f"{source.name} does not say everything; assuming {', '.join(source.assumed)}.")
