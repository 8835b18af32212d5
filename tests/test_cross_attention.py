"""The Perceiver's cross-attention: the textbook's, the fast one, and a user's."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.flatten_util import ravel_pytree

from perceiver_jax import (
    CrossAttention,
    FastCrossAttention,
    Patches,
    Perceiver,
    Tokens,
    fast_cross_attention,
)
from perceiver_jax.fourier import on_grid
from perceiver_jax.tiles import largest_tile
from tests.gpu_choices import choosing_for_gpus
from tests.perceiver_models import SMALL, normal, with_random_weights
from tests.support import assert_close
from vidjax.config import load_config
from vidjax.layers import Noise, TransformerShape
from vidjax.layers.kernels import grouping
from vidjax.layers.kernels.grouping import ChunkPlan
from vidjax.model.blueprint import Blueprint
from vidjax.model.calls import Call
from vidjax.training.experiment import Experiment


def test_the_textbook_cross_attention_is_jaxs_attention():
    layer = cross_attention_layer(CrossAttention)
    latents, tokens = normal(2, 3, 8), normal(2, 7, 19)
    normed = layer.token_norm(tokens)
    heads = (
        array.reshape(*array.shape[:2], layer.num_heads, -1)
        for array in (layer.query(layer.query_norm(latents)), layer.key(normed), layer.value(normed))
    )
    attended = jax.nn.dot_product_attention(*heads).reshape(2, 3, -1)
    expected = layer.mlp(latents + layer.out(attended), Noise())
    assert_close(layer(latents, [Tokens.unstructured(tokens)], Noise()), expected, 1e-5)


def cross_attention_layer(layer_class):
    shape = TransformerShape(8, 1, 1, 8)
    return with_random_weights(
        lambda rngs: layer_class(shape, 19, width=6, num_heads=2, residual=True, rngs=rngs)
    )


@pytest.mark.parametrize("whole_tokens", [False, True])
@pytest.mark.parametrize("layout", ["grid", "unstructured", "two groups"])
def test_fast_cross_attention_equals_the_textbook_in_value_and_gradient(monkeypatch, layout, whole_tokens):
    # Several chunks, the last of them padded.
    monkeypatch.setattr(fast_cross_attention, "chunk_plan", lambda dtype: ChunkPlan(200, jnp.float32))
    if whole_tokens:  # What GPUs run in bfloat16, but unrounded.
        monkeypatch.setattr(
            fast_cross_attention, "_attend_by_axis", fast_cross_attention._attend_to_whole_tokens
        )

    def loss(layer, latents, data, suffix):
        groups = [on_grid(data, 2, "linear").with_suffix(suffix)]
        if layout == "two groups":
            groups.append(on_grid(3 * data.reshape(2, 15, 14), 2, "linear"))
        if layout == "unstructured":
            groups = [Tokens.unstructured(groups[0].dense())]
        return jnp.sin(layer(latents, groups, Noise())).sum()

    value_and_grad = nnx.jit(nnx.value_and_grad(loss, argnums=(0, 1, 2, 3)))
    inputs = (normal(2, 3, 8), 2 + normal(2, 7, 3, 5, 2), normal(2))
    fast = value_and_grad(cross_attention_layer(FastCrossAttention), *inputs)
    textbook = value_and_grad(cross_attention_layer(CrossAttention), *inputs)
    chex.assert_trees_all_close(fast, textbook, rtol=0, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("grid", "tile"), [((8, 64), (8, 32)), ((16, 8, 12), (16, 8, 12)), ((32, 32, 2), (16, 16, 2))]
)
def test_tiles_equal_the_textbook_in_value_and_gradient(monkeypatch, grid, tile):
    """What GPUs run in bfloat16, but unrounded. The tokens' gradient is for learned positions."""
    monkeypatch.setattr(
        fast_cross_attention, "chunk_plan", lambda dtype: ChunkPlan(2**25, jnp.float32, 2 + sum(tile))
    )
    monkeypatch.setattr(fast_cross_attention, "_attend_by_axis", None)
    assert largest_tile(grid, sum(tile)) == tile

    def loss(layer, latents, data, suffix):
        tokens = on_grid(data, 2, "linear").with_suffix(suffix)
        return jnp.sin(layer(latents, [tokens], Noise())).mean(axis=1).sum()

    value_and_grad = nnx.jit(nnx.value_and_grad(loss, argnums=(0, 1, 2, 3)))
    inputs = (normal(2, 64, 8), 2 + normal(2, *grid, 2), normal(17 - 5 * len(grid)))
    tiled = value_and_grad(cross_attention_layer(FastCrossAttention), *inputs)
    textbook = value_and_grad(cross_attention_layer(CrossAttention), *inputs)
    chex.assert_trees_all_close(tiled, textbook, rtol=0, atol=1e-5)
    for gradient, expected in zip(tiled[1], textbook[1], strict=True):
        assert relative_error(gradient, expected) < 1e-4


@pytest.mark.parametrize(
    ("grid", "num_channels", "tile"),
    [((224, 224), 61, (28, 32)), ((223, 223), 61, None), ((50_176,), 61, None), ((16, 28, 28), -320, None)],
)
def test_the_largest_tile(grid, num_channels, tile):
    assert largest_tile(grid, num_channels) == tile


def relative_error(actual, expected):
    actual, expected = (ravel_pytree(tree)[0].astype(jnp.float32) for tree in (actual, expected))
    return float(jnp.linalg.norm(actual - expected) / jnp.linalg.norm(expected))


@pytest.mark.slow
@pytest.mark.parametrize("in_tiles", [False, True])
@pytest.mark.parametrize(("sharpness", "offset"), [(0.05, 0), (1, 30)])
def test_a_gpus_bfloat16_matmuls_are_about_as_accurate_as_float32_ones(
    monkeypatch, sharpness, offset, in_tiles
):
    """Both start from bfloat16 latents. Attention is almost even, or sharp over tokens with a mean."""
    layer = with_random_weights(
        lambda rngs: FastCrossAttention(
            TransformerShape(32, 1, 1, 32), 37, width=32, num_heads=1, residual=False, rngs=rngs
        )
    )
    if in_tiles:  # The plain kernel then runs, and rounds where cuDNN's does.
        monkeypatch.setattr(grouping, "cudnn_takes", lambda head_size: True)
        monkeypatch.setattr(fast_cross_attention, "MIN_FUSED_LENGTH", 16)
        monkeypatch.setattr(fast_cross_attention, "_attend_to_whole_tokens", None)
    layer.token_norm.scale[...] += 1
    layer.query.kernel[...] *= sharpness
    latents = normal(2, 16, 32).astype(jnp.bfloat16)
    tokens = on_grid(normal(2, 48, 48, 3), 8, "linear")
    tokens = Tokens(tokens.data + offset, [features + offset for features in tokens.axes], tokens.order)

    def outputs_and_gradients(latents):
        def loss(layer):
            outputs = layer(latents, [tokens], Noise())
            return (outputs * normal(2, 16, 32, seed=1)).sum(), outputs

        gradients, outputs = nnx.jit(nnx.grad(loss, has_aux=True))(layer)
        return outputs, gradients["query"], gradients["key"], gradients["value"]

    exact = outputs_and_gradients(latents.astype(jnp.float32))
    in_float32 = outputs_and_gradients(latents)
    with choosing_for_gpus():
        in_bfloat16 = outputs_and_gradients(latents)
    for rounded, unrounded, expected in zip(in_bfloat16, in_float32, exact, strict=True):
        assert relative_error(rounded, unrounded) > 0
        assert relative_error(rounded, expected) < 1.5 * relative_error(unrounded, expected)


def test_a_gpus_bfloat16_cross_attention_has_second_derivatives_under_vmap(monkeypatch):
    monkeypatch.setattr(fast_cross_attention, "chunk_plan", lambda dtype: ChunkPlan(100, dtype))
    layer = cross_attention_layer(FastCrossAttention)
    tokens = [Tokens.unstructured(normal(1, 9, 19))]

    def curvature(latents):
        gradient = jax.grad(lambda latents: jnp.square(layer.attend(latents, tokens)).sum())
        return jax.jvp(gradient, (latents,), (jnp.cos(latents),))

    latents = normal(2, 1, 3, 8).astype(jnp.bfloat16)
    curvatures = jax.jit(jax.vmap(curvature))
    assert relative_error(curvatures(latents), curvatures(latents.astype(jnp.float32))) < 0.05


@pytest.mark.slow
def test_a_seed_gives_both_cross_attentions_the_same_weights_and_features():
    arguments = {"input_shape": (4, 6, 3), "modality": Call(Patches, {"num_bands": 2}), "decoder": "query"}
    fast = Perceiver(**arguments, **SMALL, rngs=nnx.Rngs(0))
    textbook = Perceiver(**arguments, **SMALL, cross_attention=CrossAttention, rngs=nnx.Rngs(0))
    assert (type(fast.decoder), type(textbook.decoder)) == (FastCrossAttention, CrossAttention)
    chex.assert_trees_all_equal(nnx.state(fast), nnx.state(textbook))
    images = normal(2, 4, 6, 3)
    assert_close(fast(images), textbook(images), 1e-5)


class FirstTokens(CrossAttention):
    """A user's own cross-attention, which attends equally to the first `count` tokens."""

    def __init__(self, *args, count: int = 1, **kwargs):
        super().__init__(*args, **kwargs)
        self.count = count

    def attention_weights(self, latents, tokens):
        weights = (jnp.arange(tokens.shape[1]) < self.count) / self.count
        return jnp.broadcast_to(weights, (len(tokens), self.num_heads, latents.shape[1], len(weights)))


def test_a_config_binds_a_users_cross_attention():
    fields = {"backbone.cross_attention": FirstTokens, "backbone.cross_attention.count": "2"}
    backbone = Experiment.from_config(load_config("perceiver/points_small", fields)).backbone
    model = with_random_weights(lambda rngs: backbone.build(input_shape=(4, 3), rngs=rngs))
    points = normal(1, 4, 3)
    features = jax.jit(lambda points: model(points))
    assert np.array_equal(features(points), features(points.at[:, 2:].set(0)))
    assert not np.allclose(features(points), features(points.at[:, 1].set(0)))
    assert_close(jax.jit(model.attention_map)(points), [[0.5, 0.5, 0, 0]], 1e-6)


def test_two_million_inputs_go_forward_and_backward_in_little_memory():
    blueprint = Blueprint(
        lambda rngs: Perceiver(input_shape=(32, 256, 256, 3), modality=Call(Patches), rngs=rngs)
    )
    gradient = jax.jit(
        jax.grad(lambda weights, clip: blueprint.assemble(weights)(clip, key=jax.random.key(0)).sum())
    )
    memory = (
        gradient.lower(blueprint.shapes, jax.ShapeDtypeStruct((1, 32, 256, 256, 3), jnp.float32))
        .compile()
        .memory_analysis()
    )
    assert memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes < 8e9
