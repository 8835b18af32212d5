import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vidjax.hardware import cuda_capability
from vidjax.layers import attention, plain_attention
from vidjax.layers.kernels import attention as kernels
from vidjax.layers.kernels.blockwise_attention import blockwise


def arrays(num_queries, num_keys, dtype=jnp.float32, head_size=16):
    rng = np.random.default_rng(0)
    return [
        jnp.asarray(rng.normal(size=(2, length, 3, head_size)), dtype)
        for length in (num_queries, num_keys, num_keys)
    ]


def with_gradients(implementation, inputs):
    def run(*inputs):
        outputs, backward = jax.vjp(implementation, *inputs)
        return outputs, backward(jnp.cos(inputs[0]))

    return jax.tree.map(lambda array: array.astype(jnp.float32), jax.jit(run)(*inputs))


@pytest.mark.parametrize(
    ("implementation", "num_queries", "num_keys"),
    [
        (plain_attention, 5, 9),
        (functools.partial(kernels.head_by_head, plain=plain_attention), 5, 9),
        (functools.partial(blockwise, max_scores=10**6), 13, 7),
        (functools.partial(blockwise, max_scores=400), 13, 7),
        (functools.partial(blockwise, max_scores=100), 37, 7),
        (functools.partial(kernels.splash, interpret=True), 197, 130),
        (attention, 197, 130),
        (attention, 130, 260),
    ],
    ids=[
        "plain",
        "head by head",
        "all heads",
        "groups of heads",
        "blocks of rows",
        "splash",
        "short",
        "long",
    ],
)
def test_each_implementation_matches_the_stock_call(implementation, num_queries, num_keys):
    inputs = arrays(num_queries, num_keys)
    chex.assert_trees_all_close(
        with_gradients(implementation, inputs),
        with_gradients(jax.nn.dot_product_attention, inputs),
        rtol=0,
        atol=1e-5,
    )


@pytest.mark.parametrize(("num_queries", "num_keys"), [(5, 5), (5, 8), (8, 5), (8, 8), (1, 1)])
def test_padding_for_cudnn_changes_no_value_and_no_gradient(num_queries, num_keys):
    inputs = arrays(num_queries, num_keys)
    padded = functools.partial(kernels.cudnn, implementation="xla")
    chex.assert_trees_all_close(
        with_gradients(padded, inputs), with_gradients(plain_attention, inputs), rtol=0, atol=1e-5
    )


@pytest.mark.parametrize("max_scores", [10**6, 40], ids=["all heads", "blocks of rows"])
@pytest.mark.parametrize(
    "transform",
    [
        lambda loss: jax.jacfwd(loss, argnums=(0, 1, 2)),
        lambda loss: jax.hessian(loss, argnums=1),
        lambda loss: jax.jacrev(jax.jacrev(loss)),
        lambda loss: jax.jacrev(jax.jacfwd(loss, argnums=2)),
        lambda loss: jax.grad(lambda query, *rest: jax.vmap(lambda q: loss(q, *rest))(query[None]).sum()),
    ],
    ids=["forward", "hessian", "reverse twice", "reverse over forward", "gradient of vmap"],
)
def test_the_hand_written_gradient_composes_with_every_transform(transform, max_scores):
    def derivative(implementation):
        return jax.jit(transform(lambda *inputs: jnp.sin(implementation(*inputs)).sum()))

    inputs = arrays(13, 7, head_size=2)
    ours = derivative(functools.partial(blockwise, max_scores=max_scores))(*inputs)
    chex.assert_trees_all_close(ours, derivative(plain_attention)(*inputs), rtol=0, atol=1e-5)


@pytest.mark.parametrize("offset", [-2000, -100, -55, 50, 85, 2000])
def test_scores_of_any_size_neither_overflow_nor_vanish(offset):
    query, key, value = arrays(260, 260)
    # Whole numbers, so that both get the same scores. The first channel adds `offset` to each.
    query, key = query.round().at[..., 0].set(4 * offset), key.round().at[..., 0].set(1)
    chex.assert_trees_all_close(attention(query, key, value), plain_attention(query, key, value), atol=1e-5)


@pytest.mark.parametrize("length", [100, 130, 260])
def test_bfloat16_stays_near_float32(length):
    inputs = arrays(length, length, jnp.bfloat16, head_size=64)
    exact = with_gradients(plain_attention, [array.astype(jnp.float32) for array in inputs])
    chex.assert_trees_all_close(with_gradients(attention, inputs), exact, rtol=0, atol=3e-2)


@pytest.mark.parametrize(
    ("platform", "dtype", "has_kernel"),
    [
        ("tpu", "bfloat16", True),
        ("tpu", "float32", False),
        ("cuda", "bfloat16", False),
        ("cpu", "bfloat16", False),
    ],
)
def test_the_implementation_follows_the_platform_compiled_for(platform, dtype, has_kernel):
    gradient = jax.jit(jax.grad(lambda *inputs: attention(*inputs).sum()))
    with jax.default_matmul_precision("default"):
        exported = jax.export.export(gradient, platforms=[platform])(*arrays(197, 197, dtype, head_size=64))
    assert ("tpu_custom_call" in exported.mlir_module()) == has_kernel


@pytest.mark.gpu
@pytest.mark.skipif(cuda_capability() < 8, reason="needs an NVIDIA GPU from Ampere on")
@pytest.mark.parametrize(
    ("num_queries", "num_keys", "head_size"),
    [(196, 196, 64), (197, 197, 64), (3137, 3137, 64), (129, 256, 80), (256, 129, 128)],
)
def test_cudnn_matches_the_plain_implementation(num_queries, num_keys, head_size):
    inputs = arrays(num_queries, num_keys, jnp.bfloat16, head_size)
    exact = with_gradients(plain_attention, [array.astype(jnp.float32) for array in inputs])
    with jax.default_matmul_precision("default"):
        assert "cudnn" in jax.jit(attention).lower(*inputs).as_text()
        chex.assert_trees_all_close(with_gradients(attention, inputs), exact, rtol=0, atol=3e-2)
