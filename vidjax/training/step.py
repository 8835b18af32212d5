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
from vidjax.errors import UserError
from vidjax.hardware import matmul_precision
from vidjax.layers import constrain_batch
from vidjax.model.blueprint import Blueprint, Weights, weights_of
from vidjax.model.lora import adapted_kernels, initial_adapters, merge_adapters
from vidjax.parallel import sharding
from vidjax.tasks import Task
from vidjax.training.averaging import update_average
from vidjax.training.freezing import Freezing
from vidjax.training.layer_decay import order_of_use, rate_scales

type Batch = dict[str, Any]
type Metrics = dict[str, Any]  # Scalar arrays.
type Augmentation = Callable[[jax.Array, jax.Array, jax.Array], tuple[jax.Array, jax.Array]]

# The uses of a step's random key.
_AUGMENTATION = 0
_MODEL = 1
_ADAPTERS = 2


class TrainState(NamedTuple):
    step: jax.Array  # Steps taken.
    weights: Weights  # With LoRA, the adapters too.
    optimiser: optax.OptState
    average: Weights | None = None  # The moving average of the weights that change.

    def to_items(self) -> dict[str, Weights]:
        """Flat dictionaries, so that a checkpoint does not depend on Optax's classes."""
        leaves = jax.tree.leaves_with_path(self.optimiser)
        named = {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}
        items = {"weights": self.weights, "optimiser": {**named, "step": self.step}}
        if self.average is not None:
            items["average"] = self.average
        return items

    def with_items(self, items: dict[str, Weights]) -> "TrainState":
        *leaves, step = (items["optimiser"][name] for name in self.to_items()["optimiser"])
        optimiser = jax.tree.unflatten(jax.tree.structure(self.optimiser), leaves)
        return TrainState(step, items["weights"], optimiser, items.get("average"))

    def adapted_kernels(self) -> Weights:
        """The kernels that LoRA adapts. Merging makes a copy of each."""
        return {name: self.weights[name] for name in adapted_kernels(self.weights)}

    def evaluation_weights(self) -> Weights:
        """The plain model that the state stands for: the average if there is one, with adapters merged."""
        return merge_adapters(self.weights | (self.average or {}))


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
    layer_decay: float | None = None
    ema_decay: float | None = None
    lora_rank: int | None = None
    new_weights: Sequence[str] = ()  # Those of the backbone that train in full under LoRA.
    accumulation_steps: int = 1
    dtype: jax.typing.DTypeLike = jnp.float32
    remat: bool = False
    scan_layers: bool | None = None  # None leaves it to each `BlockStack`.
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

    def loss_arguments(self, batch_size: int) -> tuple[Weights, Weights, Any, Any, Any]:
        """The shapes that `loss` takes, for tracing it."""

        def prepare(batch: Batch) -> tuple[Any, jax.Array]:
            values, targets = self.inputs.unpack(batch["inputs"], batch["targets"])
            return self.inputs.normalise(values, self.dtype), targets

        trainable, others = self.freezing.split(self.shapes.weights)
        inputs, targets = jax.eval_shape(prepare, self.batch_shapes(batch_size))
        return trainable, others, inputs, targets, jax.eval_shape(jax.random.key, 0)

    @functools.cached_property
    def freezing(self) -> Freezing:
        return Freezing(self.blueprint, self.frozen, self.lora_rank, self.new_weights)

    @functools.cached_property
    def rate_scales(self) -> Weights | None:
        """The factor that `layer_decay` puts on each trainable weight's learning rate."""
        if self.layer_decay is None:
            return None
        if not any(name.startswith("backbone/") for name in self.freezing.trainable):
            raise UserError("layer_decay cannot take effect: the whole backbone is frozen.")

        def forward(weights: Weights, batch: tuple[Any, jax.Array]) -> jax.Array:
            return self.loss(weights, {}, *batch, jax.random.key(0))[0]

        _, _, inputs, targets, _ = self.loss_arguments(batch_size=2)
        order = order_of_use(forward, self.shapes.weights, (inputs, targets))
        scales = rate_scales(self.shapes.weights, order, self.layer_decay)
        return self.freezing.split(scales)[0]

    @functools.cached_property
    def shapes(self) -> TrainState:
        weights = self.blueprint.shapes | self.freezing.adapters
        step, optimiser, average = jax.eval_shape(self._start, weights)
        return TrainState(step, weights, optimiser, average)

    @property
    def state_bytes(self) -> int:
        """What FSDP can split: the state, the gradients, and LoRA's merged kernels with their gradients."""
        gradients, _ = self.freezing.split(self.shapes.weights)
        merged_bytes = sharding.num_bytes(self.shapes.adapted_kernels())
        return sharding.num_bytes((self.shapes, gradients)) + 2 * merged_bytes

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
        if adapters := self.freezing.adapters:
            initialise = jax.jit(
                lambda: initial_adapters(adapters, _step_key(self.seed, 0, _ADAPTERS)),
                out_shardings={name: placement.weights[name] for name in adapters},
            )
            weights |= initialise()
        start = jax.jit(self._start, out_shardings=(placement.step, placement.optimiser, placement.average))
        step, optimiser, average = start(weights)
        return TrainState(step, weights, optimiser, average)

    def jit_evaluation_weights(self, mesh: sharding.AnyMesh) -> Callable[[TrainState], Weights]:
        """`TrainState.evaluation_weights`, sharded as the plain model's weights are."""
        if self.lora_rank is None:
            return TrainState.evaluation_weights  # It computes nothing, and a jit would copy every array.
        placement = sharding.state_shardings(self.blueprint.shapes, mesh)
        return jax.jit(TrainState.evaluation_weights, out_shardings=placement)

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
            merge_adapters(trainable | others),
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
        # The model holds the adapted kernels merged, and the state must keep them as they were.
        adapted = set(adapted_kernels(trainable))
        updated = weights_of(model)
        others = {name: array if name in adapted else updated[name] for name, array in others.items()}
        return loss, (others, {"loss": loss, **metrics})

    def _start(self, weights: Weights) -> tuple[jax.Array, optax.OptState, Weights | None]:
        """The step, the optimiser's state and the average of a new run."""
        trainable, _ = self.freezing.split(weights)
        average = None
        if self.ema_decay is not None:
            average = jax.tree.map(jnp.copy, self.freezing.changing(weights))
        return jnp.zeros((), jnp.int32), self.optimiser.init(trainable), average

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
        directions = self.freezing.zero_frozen_blocks(directions)
        if self.rate_scales is not None:
            directions = optax.tree.mul(directions, self.rate_scales)
        weights = optax.tree.add_scale(trainable, -rate, directions) | others

        step = state.step + 1
        average = state.average
        if average is not None and self.ema_decay is not None:
            average = update_average(average, weights, self.ema_decay, step)
        return TrainState(step, weights, optimiser, average), metrics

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
