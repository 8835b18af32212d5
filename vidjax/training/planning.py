"""Whether a config fits on some hardware, and what to change if it does not."""

import dataclasses
import functools
import math
import re
from typing import Any, NamedTuple

import jax.numpy as jnp

from vidjax.hardware import Accelerator
from vidjax.layers.stack import is_stacked
from vidjax.model.description import Description
from vidjax.parallel import sharding
from vidjax.training import costs
from vidjax.training.experiment import Experiment

# JAX claims three quarters of a GPU by default. On any device, the compiler needs room beyond the estimate.
USABLE_FRACTION = 0.75


class Layout(NamedTuple):
    fsdp: int
    accumulation_steps: int
    remat: bool


def describe_without_data(experiment: Experiment, num_classes: int | None = None) -> Description:
    """The model that a config would train, with numbers for its class names."""
    task: Any = experiment.task.factory
    class_names = task.numbered_classes(num_classes or task.usual_num_outputs)
    if experiment.needs_checkpoint_for_size:
        return experiment.starting_point(class_names)[0]
    return Description(experiment.inputs, experiment.backbone, experiment.task, class_names)


class Planner:
    def __init__(
        self, experiment: Experiment, description: Description, accelerator: Accelerator, num_devices: int
    ):
        experiment.check_batch(num_devices)
        self.experiment = experiment
        self.accelerator = accelerator
        self.num_devices = num_devices
        self.description = description
        automatic = "bfloat16" if accelerator.bfloat16_flops else "float32"
        dtype = jnp.dtype(automatic if experiment.precision == "auto" else experiment.precision)
        learner = dataclasses.replace(experiment, augment=None).learner(description, experiment.batch_size)
        self.learner = dataclasses.replace(learner, dtype=dtype)
        self.budget = USABLE_FRACTION * accelerator.memory
        fsdp = experiment.fsdp or sharding.least_fsdp(num_devices, self.learner.state_bytes, int(self.budget))
        self.layout = Layout(fsdp, experiment.accumulation_steps, experiment.remat)
        # Frozen layers keep nothing for the backward pass, but need room while they run.
        self._passing_activations = costs.largest_operation_bytes(self.learner) if experiment.frozen else 0
        self._activations = functools.cache(
            lambda remat: costs.activation_bytes(dataclasses.replace(self.learner, remat=remat))
        )

    def memory(self, layout: Layout) -> dict[str, float]:
        """Bytes on each device, by use."""
        state = self.learner.sharded_shapes(sharding.abstract_mesh(self.num_devices, layout.fsdp))
        held = sharding.bytes_on_each_device
        on_device = self.experiment.batch_size // self.num_devices
        activations: float = self._activations(layout.remat)
        if layout.remat:  # The backward pass holds one block's at a time, with their gradients.
            activations += 2 * self._activations(False) / self._num_blocks()
        activations = max(activations, self._passing_activations)
        trainable, _ = self.learner.freezing.split(state.weights)
        gradient_copies = 2 if layout.accumulation_steps > 1 else 1  # One micro-batch's, and their sum.
        bytes_per_input_value = 1 + 4  # As loaded, and as floats.
        memory: dict[str, float] = {
            "weights": held(state.weights),
            "optimiser": held(state.optimiser),
            "gradients": held(trainable) * gradient_copies,
            "activations": activations * on_device / layout.accumulation_steps,
            "batch": on_device * math.prod(self.learner.inputs.sample_shape) * bytes_per_input_value,
        }
        if state.average is not None:
            memory["average"] = held(state.average)
        if kernels := state.adapted_kernels():
            memory["LoRA merging"] = 2 * held(kernels)  # The merged kernels, and their gradients.
        return memory

    def total(self, layout: Layout) -> float:
        return sum(self.memory(layout).values())

    def fits(self, layout: Layout) -> bool:
        return self.total(layout) <= self.budget

    def remedy(self, budget: float) -> Layout | None:
        """Of the layouts whose estimate is within `budget`, the one that changes least and costs least."""
        return next((layout for layout in self.alternatives() if self.total(layout) <= budget), None)

    def alternatives(self) -> list[Layout]:
        """Layouts for the same batch, from the present one to the most frugal."""
        on_device = self.experiment.batch_size // self.num_devices
        remat_choices = [self.layout.remat]
        if not self.layout.remat and self.learner.blueprint.supports_remat:
            remat_choices.append(True)
        return [
            Layout(fsdp, steps, remat)
            for remat in remat_choices
            for steps in sharding.divisors(on_device)
            for fsdp in sharding.divisors(self.num_devices)
            if steps >= self.layout.accumulation_steps and fsdp >= self.layout.fsdp
            if steps == 1 or not self.learner.task.needs_whole_batch
        ]

    def flags(self, remedy: Layout) -> str:
        """What to add to the command to get that layout."""
        return " ".join(
            f"--config.{name}={value}"
            for name, value in remedy._asdict().items()
            if value != getattr(self.layout, name)
        )

    def last_resort(self) -> str:
        """The advice when there is no remedy."""
        if self.learner.task.needs_whole_batch:
            return (
                "This task cannot accumulate, and remat is not enough: use more devices or a smaller batch."
            )
        return "Even one example at a time is too much: use more devices, a smaller clip or a smaller model."

    def _num_blocks(self) -> int:
        """In the deepest stack, or else in all the backbone's lists."""
        shapes = self.learner.blueprint.shapes
        depths = [array.shape[0] for name, array in shapes.items() if is_stacked(name)]
        listed = {match[0] for name in shapes if (match := re.match(r"backbone/.*/\d+/", name))}
        return max(depths, default=max(len(listed), 2))
