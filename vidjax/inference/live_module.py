"""Keeps a loaded model in step with its NNX module, which the user may change."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from vidjax.errors import UserError
from vidjax.model.blueprint import Blueprint, Weights, weights_of
from vidjax.model.description import Description
from vidjax.parallel import sharding


@dataclasses.dataclass(frozen=True)
class _Restructured(Description):
    """A description whose layers are those of a changed module, and not what its calls would build."""

    structure: Any = None

    @functools.cached_property
    def blueprint(self) -> Blueprint:
        return self.structure


class LiveModule:
    """`description` and `weights` are those of `module` as it was at the last `refresh`."""

    def __init__(self, description: Description, weights: Weights, mesh: jax.sharding.Mesh):
        self._stored = description
        self._mesh = mesh
        self.description = description
        self.weights = self._on_devices(weights)
        self._module: Any = None
        self._graph: Any = None
        self._arrays: Weights = {}

    @property
    def module(self) -> Any:
        if self._module is None:
            self._module = self.description.blueprint.assemble(self.weights)
            self._graph = nnx.graphdef(self._module)
            self._arrays = weights_of(self._module)
        return self._module

    @module.setter
    def module(self, module: Any) -> None:
        self._module = module

    def refresh(self) -> None:
        if self._module is None:
            return
        graph, state = nnx.split(self._module)
        arrays = weights_of(self._module)
        if graph != self._graph or _shapes(arrays) != _shapes(self.weights):
            structure = Blueprint(lambda rngs: nnx.merge(graph, state, copy=True))
            fields = {
                field.name: getattr(self._stored, field.name) for field in dataclasses.fields(Description)
            }
            self.description = _Restructured(**fields, structure=structure)
            self._graph = graph
            self._arrays = {}
        # A JAX array cannot change in place, so it is enough to see that it is the same one.
        is_unchanged = (
            isinstance(array, jax.Array) and array is self._arrays.get(name) for name, array in arrays.items()
        )
        if not all(is_unchanged):
            self.weights = self._on_devices(arrays)
            self._arrays = arrays

    def check_outputs(self) -> None:
        """Refuses a module whose outputs no longer stand for the model's classes."""
        if self.description is not self._stored:
            before, now = (_trace(each).out_avals[0].shape[1:] for each in (self._stored, self.description))
            if before != now:
                raise UserError(
                    f"The changed module gives outputs of shape {now}, but its task needs {before}."
                )

    def describable(self) -> Description:
        """The stored description, if building it would give a module that computes what this one does."""
        is_alike = self.description is self._stored or (
            _shapes(self.weights) == _shapes(self._stored.blueprint.shapes)
            and _are_equal(_trace(self._stored), _trace(self.description))
        )
        if not is_alike:
            raise UserError(
                "The module's layers or settings were changed, and not only its weights, so it could not be "
                "built again from its description. Make that change in a class and bind it in the config "
                "(docs/changing-a-model.md), or export it as StableHLO. Nothing was written."
            )
        return self._stored

    def _on_devices(self, weights: Weights) -> Weights:
        blueprint = self.description.blueprint
        return blueprint.complete(weights, shardings=sharding.state_shardings(blueprint.shapes, self._mesh))


def _shapes(weights: Weights) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in weights.items()}


def _trace(description: Description) -> Any:
    inputs = description.inputs

    def forward(weights: Weights, views: jax.Array) -> jax.Array:
        model = description.blueprint.assemble(weights)
        batch = inputs.normalise(inputs.to_float(views), jnp.float32)
        return (model if description.task else model.backbone)(batch)

    views = jax.ShapeDtypeStruct((1, *inputs.host_shape), inputs.host_dtype)
    return jax.make_jaxpr(forward)(description.blueprint.shapes, views)


def _are_equal(first: Any, second: Any) -> bool:
    if first.pretty_print() != second.pretty_print():
        return False
    return all(map(np.array_equal, first.consts, second.consts))
