"""What every family of models promises: the backbone's types, and JAX's and Flax's own tools."""

import functools
import inspect
import operator

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from cvrl_jax import R3D
from morphmlp_jax import MorphMLP
from perceiver_jax import Patches, Perceiver
from vidjax import UserError
from vidjax.layers import BatchNorm, BlockStack, Dense, Noise, attention, portable
from vidjax.model import backbone as contracts
from vidjax.model.blueprint import Blueprint
from vidjax.tasks import Classifier
from vivit_jax import ViViT

CLIP_SHAPE = (4, 24, 24, 3)
FAMILIES = ["vivit", "perceiver", "morphmlp", "r3d"]
WITH_STACKS = ["vivit", "perceiver", "morphmlp"]
RNG = np.random.default_rng(0)
CLIPS = jnp.asarray(RNG.normal(size=(2, *CLIP_SHAPE)), jnp.float32)


def make_backbone(family, rngs):
    """Narrow, but with over 256 tokens, so that attention takes the implementation of real models."""
    common = {"input_shape": CLIP_SHAPE, "rngs": rngs}
    if family == "vivit":
        sizes = {"width": 8, "depth": 2, "num_heads": 2, "mlp_width": 8}
        return ViViT(**sizes, tubelet_size=(2, 2, 2), dropout=0.3, **common)
    if family == "perceiver":
        modality = functools.partial(Patches, patch_size=(2, 4, 4))
        sizes = {"num_latents": 260, "width": 8, "num_heads": 2, "tower_depth": 2}
        return Perceiver(modality=modality, **sizes, num_cross_attends=2, num_towers=2, dropout=0.3, **common)
    if family == "morphmlp":
        sizes = {"depths": (2, 1, 1, 1), "widths": (8, 8, 8, 8), "chunk_lengths": (2, 2, 2, 2)}
        return MorphMLP(**sizes, stochastic_depth=0.5, **common)
    return R3D(depth=14, stem_width=2, **common)


@functools.cache
def blueprint_and_weights(family):
    blueprint = Blueprint(functools.partial(make_backbone, family))
    weights = {
        name: jnp.asarray(
            RNG.uniform(0.5, 1, array.shape) if "variance" in name else RNG.normal(0, 0.4, array.shape)
        )
        for name, array in blueprint.shapes.items()
    }
    return blueprint, weights


def build(family, **settings):
    blueprint, weights = blueprint_and_weights(family)
    return blueprint.assemble(weights, **settings)


def first_stack(model):
    return next((path, layer) for path, layer in nnx.iter_modules(model) if isinstance(layer, BlockStack))


@pytest.mark.parametrize(
    ("family", "abilities"),
    [
        ("vivit", {"HasUnpooledFeatures", "HasAttentionMap", "ExportsToTransformers"}),
        ("perceiver", {"HasUnpooledFeatures", "HasAttentionMap", "HasComputeDtype"}),
        ("morphmlp", {"HasUnpooledFeatures", "HasFeatureMaps", "HasHeadInit"}),
        ("r3d", {"HasUnpooledFeatures", "HasFeatureMaps", "HasHeadInit"}),
    ],
)
def test_each_family_has_its_abilities(family, abilities):
    model = build(family, remat=True)
    assert isinstance(model, contracts.Backbone)
    assert all(isinstance(model, vars(contracts)[name]) for name in abilities)
    assert isinstance(model, contracts.HasFeatureMaps) == ("HasFeatureMaps" in abilities)
    assert jax.eval_shape(lambda: build(family)(CLIPS)).shape == (2, model.width)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_forward_mode_hessians_and_vmap(family):
    blueprint, weights = blueprint_and_weights(family)

    def loss(scales, clip):
        """Along two directions, so that the Hessian is small: all the weights, and the input."""
        scaled = {name: array * scales[0] for name, array in weights.items()}
        return jnp.sin(blueprint.assemble(scaled)(clip[None] * scales[1])).sum()

    ones = jnp.ones(2)
    gradients = jax.jit(jax.vmap(jax.grad(loss), (None, 0)))(ones, CLIPS)
    forward_mode = jax.jit(jax.jacfwd(loss))
    for clip, gradient in zip(CLIPS, gradients, strict=True):
        np.testing.assert_allclose(forward_mode(ones, clip), gradient, atol=1e-4 * abs(gradient).max())
    hessian = jax.jit(jax.hessian(loss))(ones, CLIPS[0])
    assert hessian[0, 1] != 0
    np.testing.assert_allclose(hessian, hessian.T, atol=1e-4 * abs(hessian).max())


@pytest.mark.slow
def test_forward_mode_through_long_attention_in_bfloat16():
    tokens = jnp.asarray(RNG.normal(size=(1, 260, 1, 8)), jnp.float32)

    def derivative(dtype):
        def loss(scale):
            scaled = (scale * tokens).astype(dtype)
            with portable():
                attended = attention(scaled, scaled, scaled)
            return jnp.square(attended.astype(jnp.float32)).mean()

        return float(jax.jit(jax.hessian(loss))(1.0))

    assert derivative(jnp.bfloat16) == pytest.approx(derivative(jnp.float32), rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_tabulate(family, monkeypatch):
    blueprint, _ = blueprint_and_weights(family)
    # If it fails, Flax leaves these methods wrapped, which would break every later test.
    for kind in {type(layer) for _, layer in nnx.iter_modules(build(family))}:
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            if name == "__call__" or not name.startswith("_"):
                monkeypatch.setattr(kind, name, method)
    call = Dense.__call__
    tables = []
    # It runs every layer, which under `eval_shape` compiles nothing.
    for key in (None, jax.random.key(0)):
        jax.eval_shape(
            lambda key: tables.append(
                nnx.tabulate(build(family), CLIPS, key=key, console_kwargs={"width": 300})
            ),
            key,
        )
    assert all(f"{blueprint.num_parameters:,}" in table for table in tables)
    assert Dense.__call__ is call


@pytest.mark.parametrize("family", WITH_STACKS)
def test_after_train_a_missing_key_is_an_error(family):
    def run(key):
        model = build(family)
        model.train()
        return model(CLIPS, key=key)

    with pytest.raises(UserError, match="need a random key"):
        jax.eval_shape(run, None)
    assert "random_bits" in str(jax.make_jaxpr(run)(jax.random.key(0)))


@pytest.mark.slow
def test_after_train_batch_norm_updates_its_statistics():
    model = build("r3d")
    before = model.stem.norm.mean[...]
    model.train()
    nnx.jit(lambda model: model(CLIPS))(model)
    assert np.all(model.stem.norm.mean[...] != before)


@pytest.mark.slow
@pytest.mark.parametrize("scan_layers", [True, False])
@pytest.mark.parametrize("family", WITH_STACKS)
def test_the_output_of_each_block_is_captured(family, scan_layers):
    @jax.jit
    def run(clips):
        model = build(family, scan_layers=scan_layers, remat=True)
        capture = nnx.capture(model, nnx.Intermediate, method_outputs=nnx.Intermediate)
        return model(clips), *capture(clips)

    expected, outputs, captured = run(CLIPS)
    chex.assert_trees_all_close(outputs, expected, atol=1e-5)
    path, stack = first_stack(build(family))
    per_block = functools.reduce(operator.getitem, path, captured)["stacked"]["__call__"].get_value()
    num_passes = 2 if family == "perceiver" else 1
    assert len(per_block) == num_passes * len(stack)


class SowingBlock(nnx.Module):
    def __init__(self, *, rngs):
        self.layers = nnx.List([Dense(3, 3, rngs=rngs)])

    def __call__(self, tokens, noise):
        tokens = self.layers[0](tokens)
        self.sow(nnx.Intermediate, "tokens", tokens)
        return tokens


def test_indexed_blocks_compute_what_the_stack_captures():
    stack = BlockStack(SowingBlock, 3, stochastic_depth=0.0, rngs=nnx.Rngs(0))
    tokens = jnp.ones((1, 3))
    _, captured = nnx.capture(stack, nnx.Intermediate)(tokens, Noise())
    for block, sown in zip(stack, captured["stacked"]["tokens"].get_value(), strict=True):
        tokens = block.layers[0](tokens)
        chex.assert_trees_all_close(sown, tokens)


@pytest.mark.parametrize("family", WITH_STACKS)
def test_a_block_can_be_read_and_written_back(family):
    _, stack = first_stack(build(family))
    first = nnx.state(stack[0])
    stack[-1] = stack[0]
    chex.assert_trees_all_equal(nnx.state(stack[1]), first)
    with pytest.raises(IndexError):
        stack[2]
    with pytest.raises(UserError, match="only in their weights"):
        stack[0] = SowingBlock(rngs=nnx.Rngs(0))


def test_a_stack_refuses_statistics_that_it_would_never_update():
    with pytest.raises(UserError, match="batch statistics"):
        BlockStack(lambda rngs: BatchNorm(3), 2, stochastic_depth=0.0, rngs=nnx.Rngs(0))


class MeanColour(nnx.Module):
    width = 3

    def __call__(self, clips, *, key=None):
        return clips.mean(axis=(1, 2, 3))


def test_a_backbone_inherits_nothing_and_cannot_ignore_remat():
    blueprint = Blueprint(lambda rngs: Classifier(MeanColour(), 2, dropout=0.5, rngs=rngs))
    with pytest.raises(UserError, match="remat=True cannot take effect"):
        blueprint.assemble(blueprint.shapes, remat=True)
    model = blueprint.assemble(blueprint.complete({}))
    assert model(CLIPS).shape == (2, 2)
    model.train()
    with pytest.raises(UserError, match="need a random key"):
        model(CLIPS)


def test_a_module_without_a_width_is_refused():
    with pytest.raises(UserError, match="Linear is not a backbone"):
        Classifier(nnx.Linear(3, 3, rngs=nnx.Rngs(0)), 2, rngs=nnx.Rngs(0))
