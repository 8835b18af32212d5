"""Each implementation that a platform gets, against the plain one. On a GPU they test the GPU's."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.support import assert_close
from vidjax.layers import BatchNorm, conv3d, max_pool, portable
from vidjax.layers.kernels import convolution

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype("f")


def assert_same_with_gradients(ours, plain, *arrays):
    def everything(function):
        def pulled_back(*arrays):
            outputs, pull = jax.vjp(function, *arrays)
            return outputs, pull(jnp.cos(jnp.arange(outputs.size)).reshape(outputs.shape))

        return jax.jit(pulled_back)(*arrays)

    chex.assert_trees_all_close(everything(ours), everything(plain), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("padding", ["same", "symmetric"])
@pytest.mark.parametrize(
    ("size", "strides"),
    [
        ((5, 7, 7), (2, 2, 2)),
        ((1, 3, 3), (1, 2, 2)),
        ((1, 3, 3), (1, 1, 1)),
        ((3, 1, 1), (1, 1, 1)),
        ((1, 1, 1), (1, 2, 2)),
    ],
)
def test_conv3d(size, strides, padding, monkeypatch):
    monkeypatch.setattr(convolution, "_BLOCK_VALUES", 2000)  # Several groups; the stem's kernel goes by rows.
    margins = "SAME" if padding == "same" else [(side // 2, side // 2) for side in size]
    assert_same_with_gradients(
        lambda clips, kernel: conv3d(clips, kernel, strides, padding),
        lambda clips, kernel: jax.lax.conv_general_dilated(
            clips, kernel, strides, margins, dimension_numbers=("NTHWC", "THWIO", "NTHWC")
        ),
        normal(2, 6, 11, 12, 3),
        normal(*size, 3, 4),
    )


@pytest.mark.parametrize("padding", ["same", "symmetric"])
def test_the_accelerators_strided_pointwise_convolution_keeps_every_other_position(padding):
    def as_on_accelerators(clips, kernel):
        with portable():
            return conv3d(clips, kernel, (1, 2, 2), padding)

    assert_same_with_gradients(
        as_on_accelerators,
        lambda clips, kernel: clips[:, :, ::2, ::2] @ kernel[0, 0, 0],
        normal(2, 3, 11, 12, 3),
        normal(1, 1, 1, 3, 4),
    )


@pytest.mark.parametrize("size", [(3, 1, 1), (1, 3, 3)])
@pytest.mark.parametrize("lengths", [(4, 8, 8), (5, 7, 9), (1, 17, 16), (260, 1, 1)])
def test_winograd_on_even_odd_and_single_lengths(size, lengths):
    clips, kernel = normal(2, *lengths, 64), normal(*size, 64, 72) / 16
    assert convolution.suits_winograd(clips, kernel, (1, 1, 1))
    assert_same_with_gradients(
        conv3d,
        lambda clips, kernel: jax.lax.conv_general_dilated(
            clips, kernel, (1, 1, 1), "SAME", dimension_numbers=("NTHWC", "THWIO", "NTHWC")
        ),
        clips,
        kernel,
    )


def test_winograd_has_forward_mode():
    clips, kernel = normal(1, 4, 8, 8, 64), normal(3, 1, 1, 64, 64) / 16
    outputs, tangent = jax.jit(lambda *arrays: jax.jvp(conv3d, arrays, arrays))(clips, kernel)
    chex.assert_trees_all_close(tangent, 2 * outputs, atol=1e-4)  # It is linear in each argument.


@pytest.mark.parametrize("shape", [(2, 2, 8, 9, 3)])
def test_max_pool_with_ties_and_negative_values(shape):
    assert_same_with_gradients(
        lambda clips: max_pool(clips, (1, 3, 3), (1, 2, 2), "same"),
        lambda clips: jax.lax.reduce_window(
            clips, -jnp.inf, jax.lax.max, (1, 1, 3, 3, 1), (1, 1, 2, 2, 1), "SAME"
        ),
        np.round(normal(*shape)) - 5,
    )


@pytest.mark.parametrize("unbiased", [False, True])
def test_batch_norm_keeps_the_variance_that_was_asked_for(unbiased):
    norm, values = BatchNorm(3, momentum=0.75, unbiased=unbiased), normal(2, 3, 3)
    assert_close(norm(values), (values - values.mean((0, 1))) / np.sqrt(values.var((0, 1)) + 1e-5), 1e-5)
    assert_close(norm.variance[...], 0.75 + 0.25 * values.var((0, 1), ddof=unbiased), 1e-6)


def test_batch_norm_has_the_textbooks_first_and_second_derivatives():
    def ours(values, scale):
        norm = BatchNorm(3)
        norm.scale[...] = scale
        return norm(values)

    def textbook(values, scale):
        return scale * (values - values.mean((0, 1))) / jnp.sqrt(values.var((0, 1)) + 1e-5)

    def gradient_of(function):
        return jax.grad(lambda *arrays: jnp.sin(function(*arrays)).sum())

    arrays = (normal(2, 5, 3) + 2, normal(3))
    assert_same_with_gradients(ours, textbook, *arrays)
    assert_same_with_gradients(gradient_of(ours), gradient_of(textbook), *arrays)
