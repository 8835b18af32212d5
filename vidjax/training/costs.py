"""What a train step costs, found by tracing it: nothing is compiled, and no device is needed."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from vidjax.layers import portable
from vidjax.model.blueprint import Weights
from vidjax.parallel.sharding import num_bytes
from vidjax.training.step import Learner


def forward_flops(learner: Learner) -> float:
    """For one example: two for each multiply-add in a matmul or convolution."""
    learner = _without_lora(learner)
    return _flops_of_one(lambda *arguments: learner.loss(*arguments)[0], learner)


def training_flops(learner: Learner) -> float:
    """For one example: three forward passes, or less when parts are frozen. Recomputation does not count."""
    learner = _without_lora(learner)
    forward = forward_flops(learner)
    if not learner.frozen:
        return 3 * forward
    return min(3 * forward, _flops_of_one(jax.grad(learner.loss, has_aux=True), learner))


def activation_bytes(learner: Learner) -> int:
    """What the forward pass of one more example keeps for the backward pass."""

    def kept(batch_size: int) -> int:
        def backward(trainable: Weights, *rest: Any) -> Any:
            return jax.vjp(lambda trainable: learner.loss(trainable, *rest), trainable, has_aux=True)[1]

        with portable():  # Or each platform's implementation would count.
            return num_bytes(jax.eval_shape(backward, *learner.loss_arguments(batch_size)))

    return kept(3) - kept(2)


def largest_operation_bytes(learner: Learner) -> int:
    """What one more example adds to the operands and results of the forward pass's largest operation."""

    def largest(batch_size: int) -> int:
        with portable():
            traced = jax.make_jaxpr(learner.loss)(*learner.loss_arguments(batch_size))
        return _largest_operation(traced.jaxpr)

    return largest(3) - largest(2)


def _without_lora(learner: Learner) -> Learner:
    """Adapters are merged once for a whole batch. An example costs the same with them and without."""
    return dataclasses.replace(learner, lora_rank=None)


def _largest_operation(jaxpr: Jaxpr) -> int:
    sizes = [0]
    for equation in jaxpr.eqns:
        if inner := list(jaxprs_in_params(equation.params)):
            sizes += map(_largest_operation, inner)
        else:
            sizes.append(num_bytes([variable.aval for variable in (*equation.invars, *equation.outvars)]))
    return max(sizes)


def _flops_of_one(function: Callable[..., Any], learner: Learner) -> float:
    count = 2 if learner.task.needs_whole_batch else 1
    return count_flops(function, *learner.loss_arguments(count)) / count


def count_flops(function: Callable[..., Any], *arguments: Any) -> float:
    """In the plain implementation of each layer."""
    with portable():
        return _flops(jax.make_jaxpr(function)(*arguments).jaxpr)


def _flops(jaxpr: Jaxpr) -> float:
    """XLA's own count takes the body of a loop once, however often it runs."""
    return float(sum(map(_equation_flops, jaxpr.eqns)))


def _equation_flops(equation: JaxprEqn) -> float:
    name = equation.primitive.name
    parameters = equation.params
    operands: list[Any] = [variable.aval for variable in equation.invars]
    results: list[Any] = [variable.aval for variable in equation.outvars]
    if name == "dot_general":
        (contracted_axes, _), _ = parameters["dimension_numbers"]
        terms_per_result = math.prod(operands[0].shape[axis] for axis in contracted_axes)
        return 2 * results[0].size * terms_per_result
    if name == "conv_general_dilated":
        kernel = operands[1]
        out_channels = kernel.shape[parameters["dimension_numbers"].rhs_spec[0]]
        return 2 * results[0].size * kernel.size / out_channels
    if name == "cond":
        return max(_flops(branch.jaxpr) for branch in parameters["branches"])
    repeats = parameters["length"] if name == "scan" else 1
    return repeats * sum(map(_flops, jaxprs_in_params(parameters)))
