"""Everything that can be checked or derived before a run compiles or writes anything."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import jax

from vidjax.blueprint import Weights
from vidjax.checkpoints.description import Description
from vidjax.checkpoints.run import Run
from vidjax.config import CONFIG_MODULE
from vidjax.data.examples import Example, signatures
from vidjax.data.location import DataLike
from vidjax.data.sources import open_dataset
from vidjax.errors import UserError
from vidjax.training import hosts, launchers, resuming, sharding
from vidjax.training.evaluation import check_labels
from vidjax.training.experiment import Experiment
from vidjax.training.step import Learner

logger = logging.getLogger(__name__)


@dataclasses.dataclass
class Job:
    """`record` is the content of run.json. `pretrained` is on the host, and empty when resuming."""

    experiment: Experiment
    run: Run
    record: dict[str, Any]
    description: Description
    learner: Learner
    mesh: jax.sharding.Mesh
    train: Sequence[Example]
    validation: Sequence[Example]
    num_steps: int
    pretrained: Weights


def prepare(experiment: Experiment, data: DataLike, run: Run) -> Job:
    hosts.check_joined()
    if jax.default_backend() != "cpu":
        launchers.warn_if_few_cores(jax.local_device_count())
    experiment.check_batch(jax.device_count())
    factories = {field: str(name) for field, name in experiment.fields().items() if field.endswith("factory")}
    for field, name in factories.items():
        if name.startswith(CONFIG_MODULE) and field.startswith(("inputs.", "backbone.", "task.")):
            raise UserError(
                f"{name.rpartition('.')[2]} is defined in the config file, so the trained model could not be "
                "loaded again. Move it to a module beside the config, and import it."
            )
    dataset = open_dataset(data, experiment.inputs.build().kind)
    train, validation = experiment.split(dataset)
    num_steps = experiment.total_steps(len(train))
    record: dict[str, Any] = {
        "config": experiment.fields(),
        "data": resuming.describe_data(dataset, train),
        "num_steps": num_steps,
    }
    if run.exists():
        resuming.check_same_experiment(run, experiment, record["data"], num_steps)

    pretrained: Weights = {}
    if run.steps():
        # The run describes its own model, so the checkpoint that it started from is not needed again.
        description = Description.from_json(run.read()["model"], experiment.modules())
    else:
        description, pretrained = experiment.starting_point(dataset.class_names)
        trained_on = () if dataset.has_validation else tuple(signatures(train))
        description = dataclasses.replace(description, trained_on=trained_on)
    learner = experiment.learner(description, len(train))
    check_labels(learner.task, [*train, *validation])
    mesh = sharding.make_mesh(experiment.fsdp, learner.state_bytes)
    if learner.task.needs_whole_batch and len(train) == 1:
        raise UserError(
            f"{dataset.location} has one training example, and so no negatives to contrast it with."
        )
    if learner.task.needs_whole_batch and len(train) < experiment.batch_size:
        logger.warning(
            f"There are {len(train)} examples for batches of {experiment.batch_size}, so a batch holds some "
            "twice, and those count as each other's negatives. Lower batch_size."
        )
    record |= {"model": description.to_json(), **resuming.describe_software()}
    return Job(experiment, run, record, description, learner, mesh, train, validation, num_steps, pretrained)
