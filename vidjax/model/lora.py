"""Low-rank adapters: Hu et al., "LoRA: Low-Rank Adaptation of Large Language Models", ICLR 2022.

A kernel W is used as W + A B, with the scale and the initialisers of Flax's `nnx.LoRA`. The sum is taken
on the weights and not inside the layers, so any layer that has a `kernel` can be adapted unchanged.
"""

import math
from collections.abc import Collection

import jax
import jax.numpy as jnp

from vidjax.layers.stack import is_stacked
from vidjax.model.blueprint import Blueprint, Weights

# "mlp/out/kernel" has the adapters "mlp/out/lora-a/kernel" and "mlp/out/lora-b/kernel". So weight decay
# takes them for kernels, and the hyphen keeps them apart from the attributes of any model.
_KERNEL = "/kernel"
_A = "/lora-a/kernel"
_B = "/lora-b/kernel"


def adapter_names(kernel_name: str) -> tuple[str, str]:
    layer = kernel_name.removesuffix(_KERNEL)
    return layer + _A, layer + _B


def adapted_kernels(names: Collection[str]) -> list[str]:
    """The names of the kernels whose adapters are among `names`."""
    return [name.removesuffix(_A) + _KERNEL for name in names if name.endswith(_A)]


def adapter_shapes(blueprint: Blueprint, names: Collection[str], rank: int) -> Weights:
    """A [in, rank] and B [rank, out] for each kernel among `names`. A stack has a pair for each block."""
    shapes = {}
    for name in blueprint.parameter_names:
        kernel = blueprint.shapes[name]
        num_stack_axes = int(is_stacked(name))
        if name not in names or not name.endswith(_KERNEL) or kernel.ndim - num_stack_axes < 2:
            continue
        blocks = kernel.shape[:num_stack_axes]
        num_inputs = math.prod(kernel.shape[num_stack_axes:-1])  # A convolution's window counts as input.
        a_name, b_name = adapter_names(name)
        shapes[a_name] = jax.ShapeDtypeStruct((*blocks, num_inputs, rank), kernel.dtype)
        shapes[b_name] = jax.ShapeDtypeStruct((*blocks, rank, kernel.shape[-1]), kernel.dtype)
    return shapes


def initial_adapters(shapes: Weights, key: jax.Array) -> Weights:
    """B is zero, so the adapted model starts as the pretrained one."""
    adapters = {}
    for index, (name, array) in enumerate(shapes.items()):
        if name.endswith(_A):
            initialise = jax.nn.initializers.he_uniform(batch_axis=tuple(range(array.ndim - 2)))
            adapters[name] = initialise(jax.random.fold_in(key, index), array.shape, array.dtype)
        else:
            adapters[name] = jnp.zeros(array.shape, array.dtype)
    return adapters


def merge_adapters(weights: Weights) -> Weights:
    """The weights of the plain model. NumPy arrays stay on the host."""
    merged = dict(weights)
    for name in adapted_kernels(weights):
        a_name, b_name = adapter_names(name)
        with jax.default_matmul_precision("highest"):
            change = merged.pop(a_name) @ merged.pop(b_name)
        merged[name] = weights[name] + change.reshape(weights[name].shape)
    return merged
