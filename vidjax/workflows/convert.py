"""A config's starting point, saved as a model without any training."""

import logging

from ml_collections import ConfigDict

from vidjax.checkpoints.saved_model import check_free, is_vidjax_model, save_model
from vidjax.converting.own_models import start_from
from vidjax.data.sources.class_tables import read_class_table
from vidjax.errors import UserError
from vidjax.model.calls import Call
from vidjax.storage import (
    as_path,
)
from vidjax.tasks import Classification
from vidjax.training.experiment import Experiment

logger = logging.getLogger(__name__)


def convert(config: ConfigDict, source: str, output: str, classes_file: str | None = None) -> None:
    experiment, folder = Experiment.from_config(config), as_path(output)
    if experiment.init is None and not is_vidjax_model(as_path(source)):
        raise UserError(
            "This config has no converter (its `init` is None). Use one that starts from a checkpoint."
        )
    check_free(folder)
    pretrained = experiment.convert(
        (experiment.init or Call(start_from)).with_arguments(source=source), for_training=False
    )
    if pretrained.new:
        pretrained = pretrained.without_head(
            "it would read untrained layers, and its answers would mean nothing"
        )
    wanted = pretrained.task or experiment.task
    if not pretrained.has_head_for(wanted):
        # The config's task would feed the head other features than it was trained on.
        wanted = Call(Classification)
    task, class_names = None, pretrained.class_names or ()
    if classes_file:
        class_names = tuple(read_class_table(as_path(classes_file)).values())
    if pretrained.task and not pretrained.num_outputs and not classes_file:
        task = pretrained.task
    elif class_names or pretrained.num_outputs:
        task = wanted
        class_names = class_names or task.factory.numbered_classes(pretrained.num_outputs)  # type: ignore[attr-defined]
        if (count := len(task.build(class_names=class_names).output_names)) != pretrained.num_outputs:
            raise UserError(
                f"{classes_file or source} names {count} outputs, but the converted model has "
                f"{pretrained.num_outputs}."
            )
    description = pretrained.describe(experiment.inputs, task, class_names)
    save_model(folder, description, description.blueprint.complete(pretrained.weights, experiment.seed))
    head = (
        f"{pretrained.num_outputs} outputs" if pretrained.num_outputs else "its head" if task else "no head"
    )
    logger.info(f"Saved {folder}, with {head}.")
