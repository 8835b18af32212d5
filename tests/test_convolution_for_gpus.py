"""The implementations that GPUs get for R3D's layers, run on any platform against the plain ones."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from cvrl_jax.model import Bottleneck
from tests.gpu_choices import choosing_for_gpus
from tests.test_convolution import assert_same_with_gradients, normal
from vidjax.layers import conv3d, max_pool, portable


def on_gpu_and_plain(function):
    return choosing_for_gpus()(function), portable()(function)


@pytest.mark.parametrize("padding", ["same", "symmetric"])
@pytest.mark.parametrize(
    ("size", "strides", "channels", "num_axes"),
    [
        ((5, 7, 7), (2, 2, 2), 3, 2),
        ((3, 3, 3), (2, 2, 2), 3, 2),
        ((1, 4, 2), (1, 3, 4), 1, 2),
        ((1, 3, 3), (1, 2, 2), 8, 2),
        ((1, 1, 1), (1, 2, 2), 8, 2),
        ((3, 1, 1), (2, 1, 1), 8, 2),
        ((3, 3, 3), (1, 1, 1), 8, 3),
    ],
)
def test_conv3d(size, strides, channels, num_axes, padding):
    on_gpu, plain = on_gpu_and_plain(functools.partial(conv3d, strides=strides, padding=padding))
    arrays = (normal(2, 5, 11, 12, channels), normal(*size, channels, 4))
    assert_same_with_gradients(on_gpu, plain, *arrays)
    (convolution,) = [
        equation for equation in jax.make_jaxpr(on_gpu)(*arrays).eqns if "window_strides" in equation.params
    ]
    assert len(convolution.params["window_strides"]) == num_axes


@pytest.mark.parametrize(
    ("size", "strides", "padding"), [((1, 3, 3), (1, 2, 2), "same"), ((2, 3, 2), (2, 1, 3), "symmetric")]
)
def test_max_pool_with_ties_and_negative_values(size, strides, padding):
    pool = functools.partial(max_pool, size=size, strides=strides, padding=padding)
    assert_same_with_gradients(*on_gpu_and_plain(pool), np.round(normal(2, 3, 8, 9, 3)) - 5)


def test_max_pool_keeps_nan():
    clips = jnp.zeros((1, 1, 2, 2, 1)).at[0, 0, 1, 1].set(jnp.nan)
    with choosing_for_gpus():
        assert jnp.isnan(jax.jit(lambda clips: max_pool(clips, (1, 2, 2), (1, 2, 2), "same"))(clips)).all()


def test_a_stem_a_pool_and_a_block_have_second_derivatives_under_vmap():
    block = Bottleneck(8, 2, temporal_kernel=1, stride=1, rngs=nnx.Rngs(0))
    block.eval()
    kernel = normal(3, 3, 3, 3, 8) / 9

    def loss(clips):
        pooled = max_pool(conv3d(clips, kernel, (2, 2, 2)), (1, 2, 2), (1, 2, 2), "same")
        return jnp.sin(block(pooled)).sum()

    def hessian_times_input(clips):
        return jax.vmap(lambda clips: jax.jvp(jax.grad(loss), (clips,), (clips,)))(clips)

    clips = normal(2, 1, 2, 8, 8, 3)
    on_gpu, plain = (jax.jit(function)(clips) for function in on_gpu_and_plain(hessian_times_input))
    chex.assert_trees_all_close(on_gpu, plain, rtol=1e-4, atol=1e-4)
