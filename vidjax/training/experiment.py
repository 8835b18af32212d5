"""The top-level fields of every config, and what follows from them once the data is known."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from typing import Annotated

from ml_collections import ConfigDict
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from vidjax.config import flatten, to_call
from vidjax.converting.family import family_of
from vidjax.converting.pretrained import Pretrained
from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example
from vidjax.data.loading.stream import Order
from vidjax.data.splits.history import NO_HISTORY, History
from vidjax.errors import UserError
from vidjax.hardware import Precision, compute_dtype
from vidjax.model.blueprint import Weights
from vidjax.model.calls import Call, parameters
from vidjax.model.description import Description
from vidjax.storage import as_path
from vidjax.tasks import Task
from vidjax.training.class_balance import ClassWeights
from vidjax.training.roster import Roster
from vidjax.training.step import Learner


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experiment:
    """A config is `bind(Experiment, ...)`, with a `bind` for each part. See docs/configs.md."""

    inputs: Call
    backbone: Call
    task: Call
    optimiser: Call
    schedule: Call
    augment: Call | None = None
    init: Call | None = None
    trust: tuple[str, ...] = ()

    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    batch_size: PositiveInt = 64
    learning_rate: PositiveFloat = 0.1
    clip_norm: PositiveFloat | None = 1.0
    frozen: tuple[str, ...] = ()
    repeats: PositiveInt = 1
    label_fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    balanced_sampling: bool = False
    class_weights: ClassWeights = None
    allow_duplicates: bool = False

    # See docs/recipes.md.
    layer_decay: Annotated[float, Field(gt=0, le=1)] | None = None
    ema_decay: Annotated[float, Field(gt=0, lt=1)] | None = None
    lora_rank: PositiveInt | None = None
    early_stopping_patience: PositiveInt | None = None

    num_epochs: PositiveFloat = 30.0
    min_steps: PositiveInt = 1
    num_steps: PositiveInt | None = None

    log_every: PositiveInt = 10
    checkpoint_every: PositiveInt = 1000
    eval_every: NonNegativeInt | None = None
    # The name of a project or an experiment to log to. See docs/trackers.md.
    wandb: Annotated[str, Field(min_length=1)] | None = None
    mlflow: Annotated[str, Field(min_length=1)] | None = None

    precision: Precision = "auto"
    fsdp: PositiveInt | None = None
    accumulation_steps: PositiveInt = 1
    remat: bool = False
    scan_layers: bool | None = None  # Unset, blocks are unrolled on GPUs and scanned elsewhere.
    num_workers: PositiveInt | None = None
    max_broken_files: NonNegativeInt | None = None

    @classmethod
    def from_config(cls, config: ConfigDict) -> "Experiment":
        try:
            return to_call(config).build()
        except TypeError as error:
            raise UserError(f"The config is incomplete: {error}.") from error

    def fields(self, *, changed_only: bool = False) -> dict[str, object]:
        return flatten(Call(Experiment, vars(self)), changed_only=changed_only)

    def modules(self) -> list[str]:
        """Those that a stored model may import: `trust`, and the ones that the config has imported itself."""
        factories = [str(name) for field, name in self.fields().items() if field.endswith("factory")]
        return [*self.trust, *(name.rpartition(".")[0] for name in factories)]

    @property
    def needs_checkpoint_for_size(self) -> bool:
        """Whether a plan must open the checkpoint. It downloads none if the config gives a size."""
        source = self.init.arguments.get("source") if self.init else None
        if not source:
            return False
        if self.lora_rank is not None:
            return True  # Only the checkpoint says which parts are new, and so train in full.
        names = family_of(self.backbone.factory).size_arguments
        gives_size = not names or any(self.backbone.is_given(name) for name in names)
        return not gives_size or as_path(source).exists()

    def is_scored_on(self, dataset: Dataset) -> bool:
        is_scored = bool(dataset.class_names)
        with contextlib.suppress(UserError):  # Data can be previewed before there is a task for it.
            is_scored = is_scored and self.task.build(class_names=dataset.class_names).is_scored
        return is_scored

    def roster(self, dataset: Dataset, history: History = NO_HISTORY) -> Roster:
        """For a new run, whose starting model has that `history`."""
        train = dataset.training_examples
        held_out: Sequence[Example] = ()
        if self.is_scored_on(dataset) and not dataset.has_validation:
            train, held_out = dataset.train_and_validation(history)
        if self.label_fraction == 1:
            return Roster(train, (), held_out)
        labelled = dataset.labelled_subset(train, self.label_fraction)
        used = set(labelled)
        return Roster(labelled, [example for example in train if example not in used], held_out)

    def stream_order(self, task: Task | type[Task], examples: Sequence[Example]) -> Order:
        """That of a new run. The task's class will do, where the data has no classes to build it with."""
        if not self.balanced_sampling:
            return "spaced" if task.needs_whole_batch else "shuffled"
        if not (task.uses_labels and all(example.labels for example in examples)):
            raise UserError("balanced_sampling needs a task that trains on a class label for each example.")
        if self.class_weights == "balanced":
            raise UserError(
                "balanced_sampling and class_weights='balanced' each make up for unequal classes, so "
                "together they would favour the rare ones. Choose one."
            )
        return "balanced"

    def total_steps(self, num_examples: int) -> int:
        return self.num_steps or max(
            self.min_steps, math.ceil(self.num_epochs * num_examples * self.repeats / self.batch_size)
        )

    def evaluation_interval(self, num_steps: int) -> int:
        """Unset, five evaluations in a run, or twenty for early stopping to choose among. 0 is never."""
        if self.eval_every is not None:
            return self.eval_every
        if self.early_stopping_patience is not None:
            return max(10, math.ceil(num_steps / 20))
        return max(50, math.ceil(num_steps / 5))

    def broken_file_budget(self, num_examples: int) -> int:
        return max(3, num_examples // 100) if self.max_broken_files is None else self.max_broken_files

    def check_batch(self, num_devices: int) -> None:
        unit = num_devices * self.accumulation_steps
        if self.batch_size % unit:
            raise UserError(
                f"batch_size={self.batch_size} must be a multiple of {unit}: {num_devices} device(s) times "
                f"accumulation_steps={self.accumulation_steps}. Use "
                f"--config.batch_size={unit * math.ceil(self.batch_size / unit)}."
            )

    def convert(self, init: Call, *, for_training: bool) -> Pretrained:
        backbone = self.backbone.with_arguments(input_shape=self.inputs.build().shape)
        if "trusted_modules" in parameters(init.factory):
            init = init.with_arguments(trusted_modules=self.modules())
        return init.build(backbone=backbone, for_training=for_training)

    def starting_point(self, class_names: tuple[str, ...]) -> tuple[Description, Weights]:
        """The model for these classes, and the weights that it takes from `init`."""
        if self.init is None:
            return Description(self.inputs, self.backbone, self.task, class_names), {}
        pretrained = self.convert(self.init, for_training=True)
        task = self.task
        if (pretrained.source.class_names or ()) != class_names:
            pretrained = pretrained.without_head("the data has other classes")
        elif task_for_head := pretrained.task_for_head(self.task):
            task = task_for_head
        else:
            pretrained = pretrained.without_head("it was trained for another task")
        description = pretrained.describe(self.inputs, task, class_names)
        new_weights = _new_weights(description, pretrained) if self.lora_rank is not None else ()
        return dataclasses.replace(description, progress=None, new_weights=new_weights), pretrained.weights

    def learner(self, description: Description, num_examples: int) -> Learner:
        task = description.task
        assert task is not None
        if task.needs_whole_batch and self.accumulation_steps > 1:
            raise UserError(
                f"{type(task).__name__} compares each example with the whole batch, so accumulation_steps="
                f"{self.accumulation_steps} would leave it fewer negatives and train another objective. To "
                "save memory, use --config.remat=True or more devices; or lower batch_size."
            )
        if self.lora_rank is not None and self.init is None:
            raise UserError(
                "lora_rank adapts pretrained weights, but this config trains from scratch. Give "
                "--config.init.source=PATH, or set lora_rank=None."
            )
        make_schedule = self.schedule.build()
        return Learner(
            blueprint=description.blueprint,
            task=task,
            inputs=description.inputs,
            optimiser=self.optimiser.build(),
            schedule=make_schedule(
                self.learning_rate,
                self.total_steps(num_examples),
                num_examples * self.repeats / self.batch_size,
            ),
            augment=self.augment.build(class_names=task.output_names) if self.augment else None,
            clip_norm=self.clip_norm,
            frozen=self.frozen,
            layer_decay=self.layer_decay,
            ema_decay=self.ema_decay,
            lora_rank=self.lora_rank,
            new_weights=description.new_weights,
            accumulation_steps=self.accumulation_steps,
            dtype=compute_dtype(self.precision),
            remat=self.remat,
            scan_layers=self.scan_layers,
            seed=self.seed,
        )


def _new_weights(description: Description, pretrained: Pretrained) -> tuple[str, ...]:
    """The backbone's weights that the checkpoint lacks, whether or not its converter made up values."""
    new_parts = tuple(f"{part.rstrip('/')}/" for part in pretrained.source.new)
    return tuple(
        name
        for name in description.blueprint.shapes
        if name.startswith("backbone/")
        if name not in pretrained.weights or f"{name}/".startswith(new_parts)
    )
