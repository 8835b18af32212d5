"""Separates an NNX model into its structure and a flat dictionary of named arrays."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.errors import UserError, listing
from vidjax.layers import BlockStack, StochasticModule
from vidjax.model.backbone import HasComputeDtype, SupportsRemat

# Keyed by attribute path, such as "backbone/embedding/kernel". Values are arrays, or their shapes.
type Weights = dict[str, Any]

_NOT_RANDOM_STATE = nnx.Not(nnx.RngState)
# Initialisation runs once. For fewer weights than this, optimising it takes a CPU longer than it saves.
_MANY_WEIGHTS = 100_000_000
_QUICK_COMPILATION = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}


def weights_of(model: nnx.Module, kind: nnx.filterlib.Filter = _NOT_RANDOM_STATE) -> Weights:
    """A model's parameters and other state, such as batch-norm statistics."""
    return {_name(path): variable.get_value() for path, variable in nnx.to_flat_state(nnx.state(model, kind))}


def _name(path: tuple[Any, ...]) -> str:
    return "/".join(map(str, path))


class Blueprint:
    """A model without its weights. Making one checks the arguments but allocates and compiles nothing."""

    def __init__(self, make: Callable[[nnx.Rngs], nnx.Module]):
        self._make = make
        model = nnx.eval_shape(lambda: make(nnx.Rngs(0)))
        self._graph, self._state = nnx.split(model)
        self.shapes = {
            name: jax.ShapeDtypeStruct(value.shape, value.dtype) for name, value in weights_of(model).items()
        }
        self.parameter_names = tuple(weights_of(model, nnx.Param))
        self.supports_remat = any(isinstance(layer, SupportsRemat) for _, layer in nnx.iter_modules(model))

    @property
    def num_parameters(self) -> int:
        return sum(self.shapes[name].size for name in self.parameter_names)

    def complete(
        self, weights: Mapping[str, Any], seed: int = 0, shardings: Weights | None = None
    ) -> Weights:
        """Puts `weights` on the devices, and initialises there whatever they leave out."""
        self.check(weights, whole=False)
        missing = [name for name in self.shapes if name not in weights]

        def initialise() -> Weights:
            fresh = weights_of(self._make(nnx.Rngs(seed)))
            return {name: fresh[name] for name in missing}

        def place(name: str) -> jax.Array:
            if shardings is None:
                return jnp.asarray(weights[name], self.shapes[name].dtype)
            array = weights[name].astype(self.shapes[name].dtype, copy=False)
            return jax.make_array_from_callback(array.shape, shardings[name], array.__getitem__)

        placed = {name: place(name) for name in weights}
        if missing:
            placement = {name: shardings[name] for name in missing} if shardings else None
            is_small = sum(self.shapes[name].size for name in missing) < _MANY_WEIGHTS
            options = _QUICK_COMPILATION if is_small and jax.default_backend() == "cpu" else None
            placed |= jax.jit(initialise, out_shardings=placement, compiler_options=options)()
        return placed

    def check(self, weights: Mapping[str, Any], *, whole: bool) -> None:
        """Refuses weights that the model has no place for or, if `whole`, that leave a place empty."""
        if extra := [name for name in weights if name not in self.shapes]:
            raise UserError(f"the model has no place for the weights {listing(extra)}.")
        if whole and (missing := [name for name in self.shapes if name not in weights]):
            raise UserError(f"the weights {listing(missing)} are missing.")
        for name, array in weights.items():
            if array.shape != self.shapes[name].shape:
                raise UserError(
                    f"{name} has shape {array.shape}, but the model needs {self.shapes[name].shape}."
                )

    def check_remat(self) -> None:
        """Refuses `remat=True` where it would do nothing."""
        if not self.supports_remat:
            raise UserError(
                "remat=True cannot take effect: no layer of this model recomputes its activations. Build the "
                "backbone from a vidjax.layers.BlockStack, give it a `remat` attribute that it obeys, or set "
                "remat=False."
            )

    def assemble(
        self,
        weights: Mapping[str, Any],
        training_key: jax.Array | None = None,
        fixed: Collection[str] = (),
        *,
        remat: bool | None = None,
        scan_layers: bool | None = None,
        compute_dtype: jax.typing.DTypeLike | None = None,
    ) -> Any:
        """The model around `weights`: in evaluation mode, or in training mode if given a key.

        The layers that own the `fixed` statistics stay in evaluation mode.
        `remat`, `scan_layers` and `compute_dtype`, if given, are set on every layer that takes them.
        """
        if remat:
            self.check_remat()
        model = nnx.merge(self._graph, self._filled_state(weights, training_key), copy=True)
        for _, layer in nnx.iter_modules(model):
            if remat is not None and isinstance(layer, SupportsRemat):
                layer.remat = remat
            if scan_layers is not None and isinstance(layer, BlockStack):
                layer.scan_layers = scan_layers
            if compute_dtype is not None and isinstance(layer, HasComputeDtype):
                layer.compute_dtype = compute_dtype
        if training_key is None:
            model.eval()
        else:
            _start_training(model, fixed)
        return model

    def _filled_state(self, weights: Mapping[str, Any], training_key: jax.Array | None) -> nnx.State:
        filled = []
        for index, (path, variable) in enumerate(nnx.to_flat_state(self._state)):
            # Layers that keep their own random streams, such as `nnx.Dropout`, are seeded afresh each step.
            if isinstance(variable, nnx.RngKey):
                key = jax.random.key(0) if training_key is None else training_key
                value = jax.random.split(jax.random.fold_in(key, index), variable.shape)
            elif isinstance(variable, nnx.RngCount):
                value = jnp.zeros(variable.shape, variable.dtype)
            else:
                value = weights[_name(path)]
            filled.append((path, variable.replace(value)))
        return nnx.from_flat_state(filled)


def _start_training(model: nnx.Module, fixed_statistics: Collection[str]) -> None:
    model.train()
    fixed_layers = {name.rpartition("/")[0] for name in fixed_statistics}
    for path, layer in nnx.iter_modules(model):
        if _name(path) in fixed_layers:
            layer.eval()
        if isinstance(layer, StochasticModule):
            # A task is handed the key, and may leave it out on purpose, as for a teacher's pass.
            layer.deterministic = None
