"""What a train step costs, found by tracing it: nothing is compiled, and no device is needed."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params

from vidjax.layers.kernels.platforms import portable
from vidjax.model.blueprint import Weights
from vidjax.parallel.sharding import num_bytes
from vidjax.training.step import Batch, Learner


def forward_flops(learner: Learner) -> float:
    """For one example: two for each multiply-add in a matrix product or convolution."""
    return _flops_of_one(lambda *arguments: learner.loss(*arguments)[0], learner)


def training_flops(learner: Learner) -> float:
    """For one example: three forward passes, or less when parts are frozen. Recomputation does not count."""
    forward = forward_flops(learner)
    if not learner.frozen:
        return 3 * forward
    return min(3 * forward, _flops_of_one(jax.grad(learner.loss, has_aux=True), learner))


def activation_bytes(learner: Learner) -> int:
    """What the forward pass of one more example keeps for the backward pass."""

    def kept(batch_size: int) -> int:
        def backward(trainable: Weights, *rest: Any) -> Any:
            return jax.vjp(lambda trainable: learner.loss(trainable, *rest), trainable, has_aux=True)[1]

        with portable():  # Or each platform's form would count.
            return num_bytes(jax.eval_shape(backward, *_arguments(learner, batch_size)))

    return kept(3) - kept(2)


def largest_operation_bytes(learner: Learner) -> int:
    """What one more example adds to the operands and results of the forward pass's largest operation."""

    def largest(batch_size: int) -> int:
        with portable():
            return _largest_operation(jax.make_jaxpr(learner.loss)(*_arguments(learner, batch_size)).jaxpr)

    return largest(3) - largest(2)


def _largest_operation(jaxpr: Jaxpr) -> int:
    sizes = [0]
    for equation in jaxpr.eqns:
        if inner := list(jaxprs_in_params(equation.params)):
            sizes += map(_largest_operation, inner)
        else:
            sizes.append(num_bytes([variable.aval for variable in (*equation.invars, *equation.outvars)]))
    return max(sizes)


def _flops_of_one(function: Callable[..., Any], learner: Learner) -> float:
    count = 1 + learner.task.needs_whole_batch
    return count_flops(function, *_arguments(learner, count)) / count


def count_flops(function: Callable[..., Any], *arguments: Any) -> float:
    """In the plain form of each layer."""
    with portable():
        return _flops(jax.make_jaxpr(function)(*arguments).jaxpr)


def _arguments(learner: Learner, batch_size: int) -> tuple[Any, ...]:
    def prepare(batch: Batch) -> tuple[Any, jax.Array]:
        values, targets = learner.inputs.unpack(batch["inputs"], batch["targets"])
        return learner.inputs.normalise(values, learner.dtype), targets

    inputs, targets = jax.eval_shape(prepare, learner.batch_shapes(batch_size))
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
        elif name == "cond":
            total += max(_flops(branch.jaxpr) for branch in parameters["branches"])
        else:
            total += (parameters["length"] if name == "scan" else 1) * sum(
                map(_flops, jaxprs_in_params(parameters))
            )
    return total
