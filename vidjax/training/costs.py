"""What a train step costs, found by tracing it: nothing is compiled, and no device is needed."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, jaxprs_in_params

from vidjax.blueprint import Weights
from vidjax.training.sharding import num_bytes
from vidjax.training.step import Learner


def forward_flops(learner: Learner) -> float:
    """For one example: two for each multiply-add in a matrix product or convolution."""
    return _flops(
        jax.make_jaxpr(lambda *arguments: learner.loss(*arguments)[0])(*_arguments(learner, 1)).jaxpr
    )


def training_flops(learner: Learner) -> float:
    """For one example: three forward passes, or less when parts are frozen. Recomputation does not count."""
    forward = forward_flops(learner)
    if not learner.frozen:
        return 3 * forward
    return min(
        3 * forward,
        _flops(jax.make_jaxpr(jax.grad(learner.loss, has_aux=True))(*_arguments(learner, 1)).jaxpr),
    )


def activation_bytes(learner: Learner) -> int:
    """What the forward pass of one more example keeps for the backward pass."""

    def kept(batch_size: int) -> int:
        def backward(trainable: Weights, *rest: Any) -> Any:
            return jax.vjp(lambda trainable: learner.loss(trainable, *rest), trainable, has_aux=True)[1]

        return num_bytes(jax.eval_shape(backward, *_arguments(learner, batch_size)))

    return kept(2) - kept(1)


def _arguments(learner: Learner, batch_size: int) -> tuple[Any, ...]:
    loaded = jax.ShapeDtypeStruct((batch_size, *learner.inputs.host_shape), learner.inputs.host_dtype)
    inputs = jax.eval_shape(
        lambda batch: learner.inputs.normalise(learner.inputs.to_float(batch), learner.dtype), loaded
    )
    targets = jax.ShapeDtypeStruct((batch_size, len(learner.task.output_names)), jnp.float32)
    return (
        *learner.freezing.split(learner.blueprint.shapes),
        inputs,
        targets,
        jax.eval_shape(jax.random.key, 0),
    )


def _flops(jaxpr: Jaxpr) -> float:
    """XLA's own count takes the body of a loop once, however often it runs."""
    total = 0.0
    for equation in jaxpr.eqns:
        name, parameters = equation.primitive.name, equation.params
        shapes: list[Any] = [
            getattr(variable.aval, "shape", ()) for variable in (*equation.invars[:2], *equation.outvars[:1])
        ]
        if name == "dot_general":
            total += (
                2
                * math.prod(shapes[2])
                * math.prod(shapes[0][axis] for axis in parameters["dimension_numbers"][0][0])
            )
        elif name == "conv_general_dilated":
            total += (
                2
                * math.prod(shapes[2])
                * math.prod(shapes[1])
                / shapes[1][parameters["dimension_numbers"].rhs_spec[0]]
            )
        elif name == "cond":  # Of one branch for each platform, the last is the one in plain operations.
            total += _flops(parameters["branches"][-1].jaxpr)
        else:
            total += (parameters["length"] if name == "scan" else 1) * sum(
                map(_flops, jaxprs_in_params(parameters))
            )
    return total
