"""Everything that can be checked or derived before a run compiles or writes anything."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from vidjax.augment import Augment
from vidjax.checkpoints.run import Run, built_fields
from vidjax.config import CONFIG_MODULE
from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example
from vidjax.data.inputs.copies import with_copies
from vidjax.data.loading.stream import TrainingStream
from vidjax.data.recordings import without_sound
from vidjax.data.sources import open_dataset
from vidjax.data.sources.location import Data, DataLike
from vidjax.data.splits.history import NO_HISTORY, History
from vidjax.errors import UserError, listing
from vidjax.evaluation.results import check_labels
from vidjax.model.blueprint import Weights
from vidjax.model.description import Description
from vidjax.parallel import hosts, launchers, sharding
from vidjax.training import resuming
from vidjax.training.class_balance import with_class_weights
from vidjax.training.experiment import Experiment
from vidjax.training.roster import Roster
from vidjax.training.step import Learner

logger = logging.getLogger(__name__)

_MAX_LISTED = 20


@dataclasses.dataclass
class Job:
    """`record` is the content of run.json. `pretrained` is on the host, and empty when resuming."""

    experiment: Experiment
    run: Run
    record: dict[str, Any]
    description: Description
    learner: Learner
    mesh: jax.sharding.Mesh
    dataset: Dataset
    train: Sequence[Example]
    validation: Sequence[Example]
    stream: TrainingStream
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
    dataset = open_training_data(experiment, data)
    earlier = run.read() if run.exists() else None
    # A run that began under format version 1 goes on as it was, with the list as a warning.
    predates_check = earlier is not None and (
        earlier["version"] == 1 or earlier["model"]["allows_duplicates"]
    )
    num_duplicates = _check_duplicates(dataset, is_allowed=experiment.allow_duplicates or predates_check)
    roster = resuming.resume_roster(run, earlier, experiment, dataset) if earlier else None

    pretrained: Weights = {}
    has_checkpoint = earlier is not None and bool(run.steps())
    if earlier and has_checkpoint:
        # The run describes its own model, so the checkpoint that it started from is not needed again.
        description = Description.from_json(earlier["model"], experiment.modules())
        if earlier["version"] == 1:
            description = dataclasses.replace(description, history=NO_HISTORY)  # The roster says it better.
    else:
        description, pretrained = experiment.starting_point(dataset.class_names)
    roster = roster or experiment.roster(dataset, description.history)
    allows_duplicates = experiment.allow_duplicates or num_duplicates > 0
    description = _with_history(description, dataset, roster, allows_duplicates=allows_duplicates)
    train = roster.train
    validation = _validation_examples(experiment, dataset, roster, description.history)
    num_steps = experiment.total_steps(len(train))
    learner = experiment.learner(description, len(train))
    check_labels(learner.task, [*train, *validation])
    learner.inputs.check_examples([*train, *validation])
    if not has_checkpoint:
        pretrained = pretrained | learner.task.weights_from_data(train)
    learner = dataclasses.replace(
        learner, task=with_class_weights(learner.task, experiment.class_weights, train)
    )
    mesh = sharding.make_mesh(experiment.fsdp, learner.state_bytes)
    recordings = _recording_numbers(dataset, train, learner) if learner.task.needs_whole_batch else None
    num_steps_left = num_steps - max(run.steps()) if has_checkpoint else num_steps
    interval = experiment.evaluation_interval(num_steps)
    # Each host loads its own part of every batch, and may have a disk of its own.
    reads_a_step = experiment.batch_size / experiment.repeats / jax.process_count()
    train, validation = with_copies(
        dataset,
        learner.inputs,
        train,
        validation,
        num_epochs=num_steps_left * reads_a_step / len(train),
        num_validations=math.ceil(num_steps_left / interval) if interval else 0,
    )
    stream = TrainingStream(
        train,
        learner.inputs,
        learner.task.target,
        experiment.seed,
        experiment.broken_file_budget(len(train)),
        experiment.repeats,
        # Format version 1 had only one order, and did not record it.
        order=earlier.get("order", "shuffled") if earlier else experiment.stream_order(learner.task, train),
        recordings=recordings,
    )
    if stream.recordings is not None and (count := stream.recordings.max() + 1) < experiment.batch_size:
        logger.warning(
            f"There are {count} recordings for batches of {experiment.batch_size}, so a batch holds some "
            "twice. Those are not each other's negatives, and a smaller batch_size would do as well."
        )
    record = {
        "config": built_fields(experiment.fields(), description.to_json()),
        "requested_config": experiment.fields(),
        # Older runs ignored some backbone flags when they started from a run, and resume with those flags.
        "obeys_config": earlier.get("obeys_config", False) if earlier else True,
        "data": {
            **resuming.describe_data(dataset, roster),
            "num_duplicates": num_duplicates,
            "validation_split": dataset.validation_split or "val",
            "options": _data_options(data),
        },
        "num_steps": num_steps,
        "order": stream.order,
        **resuming.describe_software(),
        "model": description.to_json(),
        "roster": roster.to_json(dataset),
    }
    return Job(
        experiment,
        run,
        record,
        description,
        learner,
        mesh,
        dataset,
        train,
        validation,
        stream,
        num_steps,
        pretrained,
    )


def open_training_data(experiment: Experiment, data: DataLike) -> Dataset:
    """The data, with its labels read as the experiment's task takes them: as classes or as numbers."""
    task_class: Any = experiment.task.factory
    dataset = open_dataset(data, experiment.inputs.build().kind, task_class.numeric_columns)
    if not dataset.has_values:
        return dataset
    if task_class.numeric_columns is None:
        raise UserError(
            f"The labels of {dataset.location} are numbers ({listing(dataset.class_names)}), which "
            f"{task_class.__name__} does not take. Use the task Regression, as in "
            "`vivit/finetune:regression`."
        )
    augment = experiment.augment.build(class_names=dataset.class_names) if experiment.augment else None
    if isinstance(augment, Augment):
        augment.check_numeric_targets()
    return dataset


def _recording_numbers(dataset: Dataset, examples: Sequence[Example], learner: Learner) -> np.ndarray:
    """[N]: the same number for all the copies and segments of one recording."""
    identities = dataset.identities(examples)
    if not learner.inputs.uses_sound:
        identities = [without_sound(identity) for identity in identities]
    distinct, numbers = np.unique(identities, return_inverse=True)
    if len(distinct) == 1:
        raise UserError(
            f"{dataset.location} has one recording to train on, and so no negatives to contrast it with. "
            "Copies and segments of a recording count as one."
        )
    return numbers


def _data_options(data: DataLike) -> dict[str, Any]:
    """The `--data-...` options that are not at their defaults."""
    if not isinstance(data, Data):
        return {}
    defaults = vars(Data(data.location))
    return {name: value for name, value in vars(data).items() if value != defaults[name]}


def _check_duplicates(dataset: Dataset, *, is_allowed: bool) -> int:
    duplicates = dataset.duplicates_across_splits()
    if not duplicates:
        return 0
    lines = "".join(f"\n  {line}" for line in duplicates[:_MAX_LISTED])
    if len(duplicates) > _MAX_LISTED:
        lines += "\n  ... (`vidjax check` lists them all)"
    problem = f"{len(duplicates)} recording(s) of {dataset.location} are in more than one split:{lines}\n"
    if not is_allowed:
        raise UserError(
            f"{problem}A score on them would be too high. Remove them from all splits but one, or add "
            "--config.allow_duplicates=True to keep them and have them counted."
        )
    logger.warning(f"{problem}They stay, and scores count them as num_trained_on.")
    return len(duplicates)


def _with_history(
    description: Description, dataset: Dataset, roster: Roster, *, allows_duplicates: bool
) -> Description:
    """Unused examples count too, so that `label_fraction` does not change what is scored."""
    assert description.task is not None
    history = dataclasses.replace(description.history, allows_duplicates=allows_duplicates)
    history = history.after_training_on(
        dataset.identities([*roster.train, *roster.unused]),
        uses_labels=description.task.uses_labels and roster.train[0].is_labelled,
        uses_sound=description.inputs.uses_sound,
    )
    return dataclasses.replace(description, history=history)


def _validation_examples(
    experiment: Experiment, dataset: Dataset, roster: Roster, history: History
) -> Sequence[Example]:
    if not experiment.is_scored_on(dataset):
        return ()
    examples = dataset.train_and_validation(history)[1] if dataset.has_validation else roster.held_out
    if not examples:
        logger.warning(f"{dataset.location} has no example that can be held out, so nothing is validated.")
    elif count := dataset.count_seen(examples, history).get("num_pretrained_on"):
        logger.warning(f"{count} of the {len(examples)} validation examples were in the model's pretraining.")
    return examples
