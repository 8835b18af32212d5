"""The jitted forward pass of evaluation and prediction."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from vidjax.hardware import matmul_precision
from vidjax.model.blueprint import Weights
from vidjax.model.description import Description
from vidjax.parallel import sharding

# Maps a model and a normalised batch to something other than the model's outputs.
type Features = Callable[[Any, Any], jax.Array]


def jit_forward(
    description: Description,
    mesh: jax.sharding.Mesh,
    dtype: jax.typing.DTypeLike,
    features: Features | None = None,
) -> jax.stages.Wrapped:
    """Maps weights and a batch, as the host loads it, to the task's outputs or to its `features`."""

    def forward(weights: Weights, batch: jax.Array) -> jax.Array:
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh), matmul_precision(dtype):
            model = description.blueprint.assemble(weights, compute_dtype=dtype)
            inputs = description.inputs
            batch = inputs.normalise(inputs.to_float(batch), dtype)
            outputs = features(model, batch) if features else model(batch)
            return outputs.astype(jnp.float32)

    return jax.jit(forward, out_shardings=sharding.batch_sharding(mesh))
