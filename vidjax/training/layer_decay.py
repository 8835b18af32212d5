"""Layer-wise learning-rate decay, as in BEiT and MAE: each layer's rate is a fraction of the next one's.

A layer is a block of a `BlockStack`, or an item of a list. Their order is the one in which the inputs reach
them, which is read from a trace of the forward pass. So a backbone need not declare it.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, Var, jaxprs_in_params

from vidjax.errors import UserError
from vidjax.layers import portable
from vidjax.layers.stack import is_stacked
from vidjax.model.blueprint import Weights

_STACK = re.compile(r"backbone/(.*?/)??stacked/")
_LIST_ITEM = re.compile(r"backbone/.*?/(\d+/)+")
# Stands for the model's inputs, among the names of the weights that a value was computed from.
_INPUTS = "<inputs>"


def order_of_use(forward: Callable[[Weights, Any], Any], shapes: Weights, inputs: Any) -> list[str]:
    """The weights' names, in the order in which they first meet the inputs. Unused ones are left out."""
    with portable():
        jaxpr = jax.make_jaxpr(forward)(shapes, inputs).jaxpr
    origins = [{name} for name in sorted(shapes)]  # JAX flattens a dictionary in the order of its keys.
    origins += [{_INPUTS} for _ in jax.tree.leaves(inputs)]
    return list(dict.fromkeys(_uses(jaxpr, origins)))


def rate_scales(shapes: Weights, order: Sequence[str], decay: float) -> Weights:
    """The factor on each weight's learning rate. A stack's has an entry for each block, and broadcasts.

    With L layers, layer i (from 1) gets decay ** (L + 1 - i). What comes before the first, such as the
    embeddings, is layer 0. What lies between two goes with the later one, and the rest has the full rate.
    """
    order = [name for name in order if name.startswith("backbone/")]
    last_weight_of = {group: name for name in order if (group := _group(name))}
    if not last_weight_of:
        raise UserError(
            "layer_decay cannot take effect: the backbone has no blocks to give a rate each. Keep them in "
            "a vidjax.layers.BlockStack or an nnx.List, or set layer_decay=None."
        )

    layer_of: dict[str, Any] = {}  # By group, or by name for a weight that is in none.
    num_layers = 0
    for name in order:
        group = _group(name)
        if group is None:
            layer_of[name] = num_layers + 1 if num_layers else 0
        elif name == last_weight_of[group] and is_stacked(name):
            depth = shapes[name].shape[0]
            layer_of[group] = num_layers + 1 + np.arange(depth)
            num_layers += depth
        elif name == last_weight_of[group]:
            num_layers += 1
            layer_of[group] = num_layers

    scales = {}
    for name, array in shapes.items():
        layer = layer_of.get(_group(name) or name, num_layers + 1)
        if np.ndim(layer):
            layer = np.expand_dims(layer, tuple(range(1, array.ndim)))  # [depth, 1, ...]
        scales[name] = np.asarray(decay ** (num_layers + 1 - layer), array.dtype)
    return scales


def _group(name: str) -> str | None:
    """The backbone's stack or list item that holds a weight."""
    match = _STACK.match(name) or _LIST_ITEM.match(name)
    return match[0] if match else None


def _uses(jaxpr: Jaxpr, argument_origins: Sequence[set[str]]) -> Iterator[str]:
    """Yields a weight's name whenever an operation joins it, or something made of it, with the inputs.

    Casting or slicing a weight is not a use, since a model may do that long before it needs the weight.
    """
    # A loop or a branch has further operands in front of those that it passes on.
    origins = dict(zip(reversed(jaxpr.invars), reversed(argument_origins), strict=False))
    for equation in jaxpr.eqns:
        operands = [origins.get(item, set()) if isinstance(item, Var) else set() for item in equation.invars]
        joined: set[str] = set().union(*operands)
        if _INPUTS in joined:
            for inner in jaxprs_in_params(equation.params):
                yield from _uses(inner, operands)
            yield from sorted(joined - {_INPUTS})
            joined = {_INPUTS}
        origins.update(dict.fromkeys(equation.outvars, joined))
