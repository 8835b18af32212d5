"""Training on a part of the tokens must compute, for those tokens, what the whole model would."""

import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import vidjax
import vivit_jax
from tests.support import assert_close, train
from vidjax import UserError
from vidjax.config import bind, load_config, to_call
from vidjax.layers import Noise
from vidjax.training.costs import training_flops
from vidjax.training.experiment import Experiment
from vivit_jax import ViViT
from vivit_jax.recipe import MODELS
from vivit_jax.tokens import TokenGrid
from vivit_jax.tube_dropping import choose_tokens

VARIANTS = [name for name in MODELS if name != "average_pool"]
CLIPS = np.random.default_rng(0).normal(size=(2, 4, 8, 12, 3)).astype(np.float32)
KEY = jax.random.key(0)
small = functools.partial(
    ViViT, input_shape=CLIPS.shape[1:], tubelet_size=(2, 4, 4), width=24, depth=2, num_heads=2, mlp_width=8
)


@pytest.mark.parametrize("split_by_time", [False, True])
def test_whole_tubes_are_kept_in_order_and_each_equally_often(split_by_time):
    grid = TokenGrid((3, 2, 5), split_by_time, num_prefix=2)
    kept = np.asarray(choose_tokens(KEY, 2000, grid, 0.6))
    num_times = 1 if split_by_time else 3
    chex.assert_shape(kept, (2000, 2 + 4 * num_times))
    assert (kept[:, :2] == [0, 1]).all()
    assert (np.diff(kept) > 0).all()
    times, places = np.divmod(kept[:, 2:].reshape(2000, num_times, 4) - 2, 10)
    assert (times == np.arange(num_times)[:, None]).all()
    assert (places == places[:, :1]).all()
    assert_close(np.bincount(places[:, 0].ravel()) / 2000, 0.4, 0.04)


@pytest.mark.parametrize("variant", VARIANTS)
def test_training_sees_only_the_kept_tubes_and_evaluation_sees_all(variant):
    model = small(variant=variant, tube_dropping=0.5, rngs=nnx.Rngs(0))
    whole = small(variant=variant, rngs=nnx.Rngs(0))
    np.testing.assert_array_equal(model(CLIPS), whole(CLIPS))

    gradient = jax.jit(jax.grad(lambda clips: model(clips, key=KEY)[:, 0].sum()))(CLIPS)
    is_seen = np.asarray(gradient).reshape(2, 4, 2, 4, 3, 4, 3).any(axis=(3, 5, 6))  # [B, T, row, column]
    assert (is_seen == is_seen[:, :1]).all()
    assert is_seen[:, 0].sum(axis=(1, 2)).tolist() == [3, 3]


@pytest.mark.parametrize("variant", ["spatio_temporal", "factorised_encoder"])
@pytest.mark.parametrize("attention", [vivit_jax.SpatialRotaryAttention, vivit_jax.VideoRotaryAttention])
def test_rotary_positions_stay_with_their_tokens(attention, variant):
    registers = to_call(bind(vivit_jax.Registers, count=2))
    model = small(
        variant=variant, attention=attention, before_blocks=registers, tube_dropping=0.5, rngs=nnx.Rngs(0)
    )
    encoder = model.encoder
    tokens = encoder.block_inputs(model._embed(CLIPS), Noise())
    kept = choose_tokens(KEY, 2, encoder.grid, 0.5)

    def of_kept(array, axis):
        return jnp.stack([jnp.take(row, indices, axis) for row, indices in zip(array, kept, strict=True)])

    layer = encoder.blocks[0].attention
    actual = layer.heads_of_kept(of_kept(tokens, -2), kept)
    chex.assert_trees_all_close(actual, [of_kept(part, -3) for part in layer.heads(tokens)], atol=1e-6)
    assert np.isfinite(model(CLIPS, key=KEY)).all()


def test_parts_that_would_be_misled_are_refused():
    class Windowed(vivit_jax.Attention):
        pass

    with pytest.raises(UserError, match=r"Windowed may rely on that.*allows_dropped_tokens"):
        small(attention=Windowed, tube_dropping=0.5, rngs=nnx.Rngs(0))
    with pytest.raises(UserError, match="a sum would grow"):
        small(pooling="sum", tube_dropping=0.5, rngs=nnx.Rngs(0))
    with pytest.raises(UserError, match="tube_dropping"):
        small(tube_dropping=1.0, rngs=nnx.Rngs(0))
    model = small(tube_dropping=0.5, rngs=nnx.Rngs(0))
    model.train()
    with pytest.raises(UserError, match="need a random key"):
        model(CLIPS)


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_fast_variant_halves_the_arithmetic(variant):
    def flops(variants):
        experiment = Experiment.from_config(load_config(f"vivit/kinetics400:{variants}"))
        experiment = dataclasses.replace(experiment, init=None)
        return training_flops(experiment.learner(experiment.starting_point(("a", "b"))[0], 100))

    assert flops(variant) / flops(f"{variant},fast") >= 2


def test_a_run_keeps_its_dropping_to_itself(videos, tmp_path):
    train(videos, tmp_path / "fast", backbone__tube_dropping=0.5, num_steps=2)
    assert vidjax.load(tmp_path / "fast").description.backbone_call.arguments["tube_dropping"] == 0.5
    config = load_config("vivit/demo", {"init.source": str(tmp_path / "fast"), "inputs.crop_size": 16})
    description, _ = Experiment.from_config(config).starting_point(("a", "b"))
    assert description.backbone_call.arguments["tube_dropping"] == 0
