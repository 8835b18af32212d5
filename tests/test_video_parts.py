"""The parts of pretrained video transformers, in the rest of the product."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import vivit_jax
from tests.support import assert_close, save_random_model
from tests.video_part_sets import PART_SETS, SMALL
from vidjax import UserError
from vidjax.config import load_config
from vidjax.layers import TransformerShape
from vidjax.training.experiment import Experiment
from vivit_jax import FlatSinePositions, TokenGrid, VideoRotaryAttention
from vivit_jax.factorised import over_sequence

VARIANTS = ["spatio_temporal", "factorised_encoder", "factorised_self_attention", "factorised_dot_product"]
SHAPE = TransformerShape(width=16, depth=1, num_heads=2, mlp_width=16)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("parts", ["attentive", "mean_then_norm"])
def test_the_parts_keep_bfloat16_in_every_variant(parts, variant):
    config = load_config("vivit/demo", SMALL | PART_SETS[parts] | {"backbone.variant": variant})
    blueprint = Experiment.from_config(config).starting_point(("a", "b"))[0].blueprint
    clips = jax.ShapeDtypeStruct((3, 4, 16, 16, 3), jnp.bfloat16)
    features = jax.eval_shape(
        lambda weights, clips: blueprint.assemble(weights).backbone(clips), blueprint.shapes, clips
    )
    assert features.shape == (3, 16)
    assert features.dtype == jnp.bfloat16


def test_sine_positions_are_exact_at_the_end_of_a_long_clip():
    grid = TokenGrid((32, 14, 14), split_by_time=False)
    positions = FlatSinePositions(shape=SHAPE, grid=grid, rngs=nnx.Rngs(0))
    last = positions(jnp.zeros((1, 6272, 16)), None)[0, -1]
    angle = 6271 / 10_000 ** (2 / 16)
    assert_close(last[:4], [np.sin(6271), np.cos(6271), np.sin(angle), np.cos(angle)], 1e-6)


def test_rotary_positions_leave_the_class_token_and_the_first_patch_alone():
    grid = TokenGrid((2, 1, 2), split_by_time=False, num_prefix=1)
    layer = VideoRotaryAttention(shape=SHAPE, grid=grid, factorisation=over_sequence, rngs=nnx.Rngs(0))
    tokens = np.random.default_rng(0).normal(size=(1, 5, 16)).astype(np.float32)
    change = nnx.jit(lambda layer: layer.heads(tokens)[0] - vivit_jax.Attention.heads(layer, tokens)[0])(
        layer
    )
    is_turned = np.abs(np.asarray(change)).max(axis=(0, 2, 3)) > 1e-6
    assert is_turned.tolist() == [False, False, True, True, True]
    with pytest.raises(UserError, match="drops tokens"):
        nnx.eval_shape(lambda layer: layer.heads(tokens[:, :3]), layer)


def test_heads_too_small_for_three_axes_are_refused():
    config = load_config("vivit/demo", SMALL | PART_SETS["attentive"] | {"backbone.num_heads": 4})
    with pytest.raises(UserError, match="at least 6 channels"):
        _ = Experiment.from_config(config).starting_point(("a", "b"))[0].blueprint


@pytest.mark.slow
@pytest.mark.parametrize("parts", PART_SETS)
def test_a_model_is_saved_reloaded_and_exported(parts, tmp_path):
    model = save_random_model("vivit/demo", tmp_path / "model", SMALL | PART_SETS[parts])
    model.export(tmp_path / "program")
    program = jax.export.deserialize(bytearray((tmp_path / "program").read_bytes()))
    inputs = model.description.inputs
    views = np.random.default_rng(0).integers(256, size=(3, *inputs.host_shape), dtype=np.uint8)
    clips = inputs.normalise(inputs.to_float(views), jnp.float32)
    expected = nnx.jit(lambda module: module(clips))(model.module)
    assert np.ptp(expected, axis=0).max() > 1e-3
    assert_close(program.call(views), expected, 1e-5)


@pytest.mark.slow
def test_every_weight_trains_when_sharded_over_eight_devices():
    command = [sys.executable, "-m", "tests.video_part_sets"]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, check=True)
    facts = json.loads(result.stdout.splitlines()[-1])
    assert facts.keys() == PART_SETS.keys()
    for name, fact in facts.items():
        assert fact["finite"], name
        assert fact["unchanged"] == [], name
        assert fact["fraction_on_a_device"] < 0.2, name
