"""ViViT's replaceable parts. The classes here are written as a user would write them."""

import einops
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from tests.support import assert_close
from vidjax import UserError
from vidjax.config import bind, to_call
from vidjax.layers import MlpBranch
from vidjax.model.blueprint import Blueprint
from vidjax.model.calls import Call
from vivit_jax import Attention, BeforeBlocks, Block, MeanPool, Mlp, Pool, Positions, ViViT

VARIANTS = ["spatio_temporal", "factorised_encoder", "factorised_self_attention", "factorised_dot_product"]
SMALL = {"tubelet_size": (2, 4, 4), "width": 8, "depth": 2, "num_heads": 2, "mlp_width": 8}
CLIPS = np.random.default_rng(0).normal(size=(2, 4, 8, 12, 3)).astype(np.float32)


class TextbookAttention(Attention):
    def attend(self, query, key, value, noise):
        scores = jnp.einsum("...qhd,...khd->...hqk", query, key) / query.shape[-1] ** 0.5
        return jnp.einsum("...hqk,...khd->...qhd", jax.nn.softmax(scores), value)


class TimedAttention(Attention):
    """Like rotary positions, it changes each patch's query by its place in the grid."""

    def __init__(self, *, strength: float = 0.0, **given):
        super().__init__(**given)
        self.strength = strength

    def heads(self, tokens):
        query, key, value = super().heads(tokens)
        factor = 1 + self.strength * self.grid.coordinates().sum(-1)
        return [query.at[..., self.grid.num_prefix :, :, :].multiply(factor[..., None, None]), key, value]


class ScaledBlock(Block):
    def __init__(self, *, shape, **given):
        super().__init__(shape=shape, **given)
        self.scales = nnx.Dict({name: nnx.Param(jnp.ones(shape.width)) for name in self.branch_names})

    def update(self, name, tokens, noise):
        return self.scales[name][...] * super().update(name, tokens, noise)


class ReluMlp(Mlp):
    def activate(self, hidden):
        return jax.nn.relu(hidden)


class SinePositions(Positions):
    def __call__(self, patches, table):
        return patches + jnp.sin(self.grid.coordinates().sum(-1, keepdims=True))


class Registers(BeforeBlocks):
    def __init__(self, *, shape, **given):
        super().__init__(shape=shape, **given)
        self.num_added_tokens = 2
        self.registers = nnx.Param(jnp.zeros((2, shape.width)))

    def __call__(self, tokens, noise):
        prefix, patches = jnp.split(tokens, [self.grid.num_prefix], axis=-2)
        registers = jnp.broadcast_to(self.registers[...], (*tokens.shape[:-2], *self.registers.shape))
        return jnp.concatenate([prefix, registers, patches], axis=-2)


class DropHalf(BeforeBlocks):
    def __call__(self, tokens, noise):
        return tokens if noise.key is None else tokens[..., ::2, :]


class WeightedPool(Pool):
    uses_final_norm = False

    def __init__(self, *, shape, rngs):
        self.probe = nnx.Param(jnp.zeros(shape.width))

    def __call__(self, tokens):
        return einops.einsum(jax.nn.softmax(tokens @ self.probe[...]), tokens, "... n, ... n d -> ... d")


def blueprint_of(**arguments):
    """Through a config and its stored form, as a run would build it."""
    if arguments.get("variant") == "factorised_encoder":
        arguments["temporal_depth"] = 1
    stored = to_call(bind(ViViT, **SMALL, **arguments)).to_json()
    call = Call.from_json(stored, nnx.Module, [__name__])
    return Blueprint(lambda rngs: call.build(input_shape=CLIPS.shape[1:], rngs=rngs))


def model_of(**arguments):
    """A weight's random value depends only on its name. A block's scales are 1."""
    blueprint = blueprint_of(**arguments)
    weights = {}
    for name, shape in blueprint.shapes.items():
        values = np.random.default_rng(list(name.encode())).normal(0, 0.5, shape.shape)
        weights[name] = jnp.asarray(np.ones(shape.shape) if "/scales/" in name else values, jnp.float32)
    return blueprint.assemble(weights)


def run(model, method="__call__"):
    graph, state = nnx.split(model)
    quickly = {"xla_backend_optimization_level": 0}
    return jax.jit(lambda state: getattr(nnx.merge(graph, state), method)(CLIPS), compiler_options=quickly)(
        state
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_parts_that_compute_the_same_give_the_stock_output(variant):
    changed = model_of(variant=variant, attention=TextbookAttention, block=ScaledBlock)
    assert_close(run(changed), run(model_of(variant=variant)), 1e-5)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.slow
def test_every_weight_of_every_part_gets_a_gradient(variant):
    model = model_of(
        variant=variant,
        attention=bind(TimedAttention, strength=0.5),
        block=ScaledBlock,
        positions=SinePositions,
        before_blocks=Registers,
        pooling=WeightedPool,
    )
    gradients = nnx.jit(nnx.grad(lambda model: model(CLIPS, key=jax.random.key(0)).sum()))(model)
    magnitudes = {path: np.abs(value[...]).max() for path, value in nnx.to_flat_state(gradients)}
    assert ("encoder", "before_blocks", "registers") in magnitudes
    assert not {("encoder", "positions"), ("encoder", "norm", "scale")} & magnitudes.keys()
    assert min(magnitudes.values()) > 0
    assert jax.eval_shape(model.unpooled, CLIPS).shape == (2, 2, 2, 3, 8)
    assert jax.eval_shape(model.attention_map, CLIPS).shape == (2, 2, 2, 3)


@pytest.mark.parametrize(
    "part",
    [
        {"attention": bind(TimedAttention, strength=0.5)},
        {"block": bind(Block, mlp=ReluMlp)},
        {"positions": SinePositions},
        {"before_blocks": Registers},
        {"pooling": WeightedPool},
    ],
    ids=lambda part: next(iter(part)),
)
def test_each_part_changes_the_output(part):
    assert np.abs(run(model_of(**part)) - run(model_of())).max() > 1e-3


def test_a_named_pooling_is_its_part():
    assert_close(
        run(model_of(pooling=MeanPool)), run(model_of(pooling="mean"), "unpooled").mean((1, 2, 3)), 1e-6
    )


def test_a_part_may_drop_tokens_in_training():
    model = model_of(before_blocks=DropHalf)
    assert_close(model(CLIPS), run(model_of()), 1e-5)
    assert np.abs(model(CLIPS, key=jax.random.key(0)) - model(CLIPS)).max() > 1e-3


def test_the_grid_gives_each_patch_its_place():
    joint = model_of().encoder.blocks.stacked.attention.grid
    assert joint.num_prefix == 1
    assert joint.coordinates().tolist() == [list(place) for place in np.ndindex(2, 2, 3)]
    split = model_of(variant="factorised_self_attention").encoder.blocks.stacked.temporal_attention.grid
    assert split.num_prefix == 0
    assert split.coordinates()[1, 5].tolist() == [1, 1, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"attention": nnx.Linear}, "attention must be a subclass of vivit_jax.Attention.* the class Linear"),
        ({"block": Attention}, "block must be a subclass of vivit_jax.Block"),
        ({"positions": "sine"}, "positions must be a subclass of vivit_jax.Positions.* not 'sine'"),
        ({"pooling": "average"}, "pooling"),
        ({"block": Call(Block, {"mlp": MlpBranch})}, "its own residual"),
    ],
)
def test_a_part_of_the_wrong_kind_is_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        Blueprint(lambda rngs: ViViT(**SMALL, **arguments, rngs=rngs))
