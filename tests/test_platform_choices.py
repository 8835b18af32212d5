"""What the layers choose by platform. Each choice is traced for its platform, and then run on the CPU."""

import contextlib
import functools

import chex
import jax
import numpy as np
import pytest
from flax import nnx
from jax.sharding import AbstractDevice, AbstractMesh

from vidjax.layers import BlockStack, Noise, TransformerBlock, TransformerShape, gelu, portable
from vidjax.layers.batch_axis import MESH_AXES

TOKENS = np.random.default_rng(0).standard_normal((2, 5, 8), "f")


def tracing_for(platform):
    device = AbstractDevice(device_kind=platform, num_cores=None, platform=platform)
    axis_types = (jax.sharding.AxisType.Auto,) * 2
    return jax.sharding.use_abstract_mesh(AbstractMesh((1, 1), MESH_AXES, axis_types, abstract_device=device))


def traced_for(platform, function):
    """Only the inside of a program may be traced for another device, as in the train step."""

    def inside(*arguments):
        with tracing_for(platform):
            return function(*arguments)

    return jax.jit(inside)


@pytest.fixture(scope="module")
def stack():
    make_block = functools.partial(TransformerBlock, TransformerShape(8, 3, 2, 16))
    return nnx.jit(lambda: BlockStack(make_block, 3, stochastic_depth=0.5, rngs=nnx.Rngs(0)))()


@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize(
    ("platform", "scan_layers", "is_portable", "has_loop"),
    [
        ("cpu", None, False, True),
        ("tpu", None, False, True),
        ("gpu", None, False, False),
        ("gpu", None, True, True),
        ("gpu", True, False, True),
        ("cpu", False, False, False),
    ],
)
def test_blocks_are_unrolled_on_gpus_unless_told(
    stack, platform, scan_layers, is_portable, has_loop, is_training
):
    stack = nnx.clone(stack)
    stack.scan_layers = scan_layers
    noise = Noise(jax.random.key(0) if is_training else None)
    with portable() if is_portable else contextlib.nullcontext():
        program = traced_for(platform, lambda tokens: stack(tokens, noise)).trace(TOKENS).jaxpr
    assert ("scan[" in str(program)) == has_loop


def test_a_gpu_gets_the_same_outputs_and_gradients(stack):
    def loss(stack, tokens):
        return jax.numpy.sin(stack(tokens, Noise(jax.random.key(1)))).mean()

    results = [
        traced_for(platform, jax.value_and_grad(loss, argnums=(0, 1)))(stack, TOKENS)
        for platform in ("gpu", "cpu")
    ]
    chex.assert_trees_all_close(*results, rtol=0, atol=1e-6)


def test_the_gelu_of_a_gpu_composes_with_every_transform():
    def second_derivatives(function):
        return jax.vmap(jax.hessian(lambda row: function(row).sum()))

    ours = traced_for("gpu", second_derivatives(functools.partial(gelu, approximation="tanh")))
    chex.assert_trees_all_close(ours(TOKENS), jax.jit(second_derivatives(jax.nn.gelu))(TOKENS), atol=1e-6)
