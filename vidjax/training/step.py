"""The training state and the jitted step. Neither needs TensorFlow, PyAV or a config."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import einops
import jax
import jax.numpy as jnp
import optax

from vidjax.data.inputs.base import Inputs
from vidjax.hardware import matmul_precision
from vidjax.layers import constrain_batch
from vidjax.model.blueprint import Blueprint, Weights, weights_of
from vidjax.parallel import sharding
from vidjax.tasks import Task
from vidjax.training.freezing import Freezing

Batch = dict[str, Any]
Metrics = dict[str, Any]  # Scalar arrays.
Augmentation = Callable[[jax.Array, jax.Array, jax.Array], tuple[jax.Array, jax.Array]]

# The uses of a step's random key.
_AUGMENTATION = 0
_MODEL = 1


class TrainState(NamedTuple):
    step: jax.Array  # Steps taken.
    weights: Weights
    optimiser: optax.OptState

    def to_items(self) -> dict[str, Weights]:
        """Flat dictionaries, so that a checkpoint does not depend on Optax's classes."""
        leaves = jax.tree.leaves_with_path(self.optimiser)
        named = {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}
        return {"weights": self.weights, "optimiser": {**named, "step": self.step}}

    def with_items(self, items: dict[str, Weights]) -> "TrainState":
        *leaves, step = (items["optimiser"][name] for name in self.to_items()["optimiser"])
        optimiser = jax.tree.unflatten(jax.tree.structure(self.optimiser), leaves)
        return TrainState(step, items["weights"], optimiser)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Learner:
    """A model, a task and an optimiser. `optimiser` gives a direction, which `schedule` scales."""

    blueprint: Blueprint
    task: Task
    inputs: Inputs
    optimiser: optax.GradientTransformation
    schedule: optax.Schedule
    augment: Augmentation | None = None
    clip_norm: float | None = None
    frozen: Sequence[str] = ()
    accumulation_steps: int = 1
    dtype: jax.typing.DTypeLike = jnp.float32
    remat: bool = False
    scan_layers: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        if self.remat:
            self.blueprint.check_remat()

    def batch_shapes(self, batch_size: int) -> Batch:
        """Of a training batch, as the pipeline gives it."""
        shapes = {
            "inputs": jax.ShapeDtypeStruct((batch_size, *self.inputs.sample_shape), self.inputs.host_dtype),
            "targets": jax.ShapeDtypeStruct((batch_size, len(self.task.output_names)), jnp.float32),
        }
        if self.task.needs_whole_batch:
            shapes["recordings"] = jax.ShapeDtypeStruct((batch_size,), jnp.int32)
        return shapes

    @functools.cached_property
    def freezing(self) -> Freezing:
        return Freezing(self.blueprint, self.frozen)

    @functools.cached_property
    def shapes(self) -> TrainState:
        trainable, _ = self.freezing.split(self.blueprint.shapes)
        step, optimiser = jax.eval_shape(self._start, trainable)
        return TrainState(step, self.blueprint.shapes, optimiser)

    @property
    def state_bytes(self) -> int:
        """What FSDP can split: the weights, the optimiser's state and the gradients."""
        gradients, _ = self.freezing.split(self.shapes.weights)
        return sharding.num_bytes((self.shapes, gradients))

    def sharded_shapes(self, mesh: sharding.AnyMesh) -> TrainState:
        return jax.tree.map(
            lambda array, placement: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=placement),
            self.shapes,
            sharding.state_shardings(self.shapes, mesh),
        )

    def initial_state(self, mesh: jax.sharding.Mesh, pretrained: Weights | None = None) -> TrainState:
        """Every array is born sharded: no device ever holds the whole state."""
        placement = sharding.state_shardings(self.shapes, mesh)
        weights = self.blueprint.complete(pretrained or {}, self.seed, placement.weights)
        start = jax.jit(self._start, out_shardings=(placement.step, placement.optimiser))
        trainable, _ = self.freezing.split(weights)
        step, optimiser = start(trainable)
        return TrainState(step, weights, optimiser)

    def jit_step(self, mesh: sharding.AnyMesh) -> Any:
        """(state, batch) to (state, metrics). The old state is donated, and cannot be used again."""

        def train_step(state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
            with jax.sharding.use_abstract_mesh(mesh.abstract_mesh), matmul_precision(self.dtype):
                return self._step(state, batch)

        placement = sharding.state_shardings(self.shapes, mesh)
        return jax.jit(
            train_step,
            in_shardings=(placement, sharding.batch_sharding(mesh)),
            out_shardings=(placement, sharding.replicated(mesh)),
            donate_argnums=0,
        )

    def loss(
        self,
        trainable: Weights,
        others: Weights,
        inputs: jax.Array,
        targets: jax.Array,
        key: jax.Array,
        recordings: jax.Array | None = None,
    ) -> tuple[jax.Array, tuple[Weights, Metrics]]:
        """The loss, with `others` as the forward pass leaves them and the metrics."""
        streams_key, loss_key = jax.random.split(key)
        model = self.blueprint.assemble(
            trainable | others,
            streams_key,
            self.freezing.statistics,
            remat=self.remat,
            scan_layers=self.scan_layers,
            compute_dtype=self.dtype,
        )
        if recordings is None:
            loss, metrics = self.task.loss(model, inputs, targets, loss_key)
        else:
            loss, metrics = self.task.whole_batch_loss(model, inputs, targets, loss_key, recordings)
        updated = weights_of(model)
        return loss, ({name: updated[name] for name in others}, {"loss": loss, **metrics})

    def _start(self, trainable: Weights) -> tuple[jax.Array, optax.OptState]:
        return jnp.zeros((), jnp.int32), self.optimiser.init(trainable)

    def _step(self, state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
        inputs, targets = augmented(batch, self.inputs, self.augment, self.seed, state.step)
        inputs = jax.tree.map(constrain_batch, self.inputs.normalise(inputs, self.dtype))
        trainable, others = self.freezing.split(state.weights)
        model_key = _step_key(self.seed, state.step, _MODEL)
        if self.accumulation_steps == 1:
            gradients, others, metrics = self._gradients(
                trainable, others, inputs, targets, model_key, batch.get("recordings")
            )
        else:
            gradients, others, metrics = self._accumulate(trainable, others, inputs, targets, model_key)

        gradients = self.freezing.zero_frozen_blocks(gradients)
        rate = jnp.asarray(self.schedule(state.step))
        metrics |= {"gradient_norm": optax.tree.norm(gradients), "learning_rate": rate}
        if self.clip_norm is not None:
            gradients, _ = optax.clip_by_global_norm(self.clip_norm).update(gradients, optax.EmptyState())
        directions, optimiser = self.optimiser.update(gradients, state.optimiser, trainable)
        trainable = optax.tree.add_scale(trainable, -rate, self.freezing.zero_frozen_blocks(directions))
        return TrainState(state.step + 1, trainable | others, optimiser), metrics

    def _accumulate(
        self, trainable: Weights, others: Weights, inputs: jax.Array, targets: jax.Array, key: jax.Array
    ) -> tuple[Weights, Weights, Metrics]:
        """The mean gradient and metrics over the micro-batches, and `others` with its statistics updated."""
        count = self.accumulation_steps

        def add(
            carry: tuple[Weights, Weights], part: tuple[jax.Array, ...]
        ) -> tuple[tuple[Weights, Weights], Metrics]:
            total, others = carry
            part_inputs, part_targets, part_key = part
            part_inputs = jax.tree.map(constrain_batch, part_inputs)
            gradients, others, metrics = self._gradients(
                trainable, others, part_inputs, part_targets, part_key
            )
            return (optax.tree.add_scale(total, 1 / count, gradients), others), metrics

        # Taking every `count`-th row leaves each example on the device that holds it.
        parts = jax.tree.map(
            lambda array: einops.rearrange(array, "(b parts) ... -> parts b ...", parts=count),
            (inputs, targets),
        )
        start = (optax.tree.zeros_like(trainable), others)
        (gradients, others), metrics = jax.lax.scan(add, start, (*parts, jax.random.split(key, count)))
        return gradients, others, jax.tree.map(jnp.mean, metrics)

    def _gradients(
        self,
        trainable: Weights,
        others: Weights,
        inputs: jax.Array,
        targets: jax.Array,
        key: jax.Array,
        recordings: jax.Array | None = None,
    ) -> tuple[Weights, Weights, Metrics]:
        gradients, (others, metrics) = jax.grad(self.loss, has_aux=True)(
            trainable, others, inputs, targets, key, recordings
        )
        return gradients, others, metrics


def augmented(
    batch: Batch, inputs: Inputs, augment: Augmentation | None, seed: int, step: int | jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The inputs, not yet normalised, and the targets that a step counted from 0 trains on."""
    values, targets = inputs.unpack(batch["inputs"], batch["targets"])
    if augment is None:
        return values, targets
    # Colours and pixel coordinates are float32 in every precision.
    with matmul_precision(jnp.float32):
        return augment(_step_key(seed, step, _AUGMENTATION), values, targets)


def _step_key(seed: int, step: int | jax.Array, use: int) -> jax.Array:
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), step), use)
