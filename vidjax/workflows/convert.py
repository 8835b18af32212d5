"""A config's starting point, saved as a model without any training."""

import dataclasses
import logging
from typing import Any

from ml_collections import ConfigDict

from vidjax.checkpoints.saved_model import check_free, read_description, save_model
from vidjax.converting.pipeline import start_from
from vidjax.converting.pretrained import Pretrained
from vidjax.converting.reading import is_own_model
from vidjax.data.sources.class_tables import read_class_table
from vidjax.errors import UserError
from vidjax.model.calls import Call, parameters
from vidjax.storage import as_path
from vidjax.tasks import Classification
from vidjax.training.experiment import Experiment

logger = logging.getLogger(__name__)


def convert(config: ConfigDict, source: str, output: str, classes_file: str | None = None) -> None:
    experiment = Experiment.from_config(config)
    folder = as_path(output)
    check_free(folder)
    if is_own_model(source):
        stored = read_description(as_path(source), experiment.modules())
        experiment = dataclasses.replace(
            experiment, inputs=_inputs(source, stored.inputs_call, experiment.inputs)
        )
    elif "shrink" in parameters(experiment.inputs.factory) and not experiment.inputs.is_chosen("shrink"):
        # Another project's model was trained on frames that were resized once, and so gets those.
        experiment = dataclasses.replace(experiment, inputs=experiment.inputs.with_arguments(shrink=False))
    init = (experiment.init or Call(start_from)).with_arguments(source=source)
    pretrained = experiment.convert(init, for_training=False)
    if pretrained.source.new:
        reason = "it would read untrained layers, and its answers would mean nothing"
        pretrained = pretrained.without_head(reason)

    task = None
    class_names = pretrained.source.class_names or ()
    if classes_file:
        class_names = tuple(read_class_table(as_path(classes_file)).values())
    if pretrained.source.task and not pretrained.num_outputs and not classes_file:
        task = pretrained.source.task
    elif class_names or pretrained.num_outputs:
        task = _task(pretrained, experiment.task)
        task_class: Any = task.factory
        class_names = class_names or task_class.numbered_classes(pretrained.num_outputs)
        count = len(task.build(class_names=class_names).output_names)
        if count != pretrained.num_outputs:
            raise UserError(
                f"{classes_file or source} names {count} outputs, but the converted model has "
                f"{pretrained.num_outputs}."
            )
    description = pretrained.describe(experiment.inputs, task, class_names)
    save_model(folder, description, description.blueprint.complete(pretrained.weights, experiment.seed))
    if pretrained.num_outputs:
        head = f"{pretrained.num_outputs} outputs"
    else:
        head = "its head" if task else "no head"
    logger.info(f"Saved {folder}, with {head}.")


def _inputs(source: str, stored: Call, wanted: Call) -> Call:
    """One of our models keeps the inputs that it was trained on, apart from what the user set."""
    if stored.factory is not wanted.factory:
        is_other_kind = stored.build().kind != wanted.build().kind
        # From images to video is a conversion that only the config can describe.
        if wanted.is_chosen("factory") or (is_other_kind and stored.build().kind == "image"):
            return wanted
    return _with_choices(source, stored, wanted, "inputs")


def _task(pretrained: Pretrained, wanted: Call) -> Call:
    """The task that reads the head as it was trained."""
    source = pretrained.source
    if source.task and wanted.is_chosen("factory") and wanted.factory is not source.task.factory:
        raise UserError(
            f"The head of {source.name} was trained for {source.task.factory.__name__}, but the config's "
            f"task is {wanted.factory.__name__}. Leave the task unset, or fine-tune."
        )
    if source.task:
        wanted = _with_choices(source.name, source.task, wanted, "task")
    if task := pretrained.task_for_head(wanted):
        return task
    logger.warning(
        f"The config's task would misread the head of {source.name}, which is kept as it was trained."
    )
    return source.task or Call(Classification)


def _with_choices(source: str, stored: Call, wanted: Call, path: str) -> Call:
    chosen = wanted.chosen_arguments()
    for name in chosen:
        if name not in parameters(stored.factory):
            raise UserError(
                f"{path}.{name} is set, but {source} has {stored.factory.__name__}, which has no such "
                "setting."
            )
    return stored.with_arguments(**chosen)
