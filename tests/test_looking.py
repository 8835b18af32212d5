"""Where a model looked, and labelling by windows."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import vidjax
from tests.support import assert_close, save_random_model
from vidjax.data import read_video, sampling
from vidjax.data.synthetic import write_video
from vidjax.inference.focus import _focus
from vidjax.layers import Noise
from vivit_jax import ViViT

CLIPS = np.random.default_rng(0).normal(size=(2, 4, 8, 12, 3)).astype("f")
TINY = {
    "input_shape": CLIPS.shape[1:],
    "width": 8,
    "depth": 2,
    "num_heads": 2,
    "mlp_width": 8,
    "tubelet_size": (2, 4, 4),
}


def test_rollout_is_the_product_of_the_attention_matrices():
    model = ViViT(**TINY, rngs=nnx.Rngs(0))
    tokens, product = model.encoder.with_positions(model._embed(CLIPS)), jnp.eye(13)
    for block in model.encoder.blocks.unstacked():
        query, key, _ = block.attention.heads(tokens)
        attention = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", query, key) / 2).mean(1)
        tokens, product = block(tokens, Noise()), (attention + jnp.eye(13)) / 2 @ product
    assert_close(model.attention_map(CLIPS), product[:, 0, 1:].reshape(2, 2, 2, 3), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "variant", ["factorised_encoder", "factorised_self_attention", "factorised_dot_product"]
)
def test_each_variants_shares_add_up(variant):
    shares = nnx.jit(ViViT.attention_map)(
        ViViT(**TINY, variant=variant, pooling="mean", rngs=nnx.Rngs(0)), CLIPS
    )
    assert shares.shape == (2, 2, 2, 3)
    assert 0 < shares.min() < 0.9 * shares.max()
    assert_close(shares.sum((1, 2, 3)), 1, 1e-5)


@pytest.mark.slow
def test_an_activation_map_adds_up_to_the_classs_lead(tmp_path):
    model = save_random_model("morphmlp/small", tmp_path)
    views = np.random.default_rng(0).integers(256, size=(1, 8, 64, 64, 3), dtype=np.uint8)
    _, grid = jax.jit(lambda: _focus(model.description, model._live.weights, views, 1))()
    logits = nnx.jit(lambda module: module(np.float32(views / 127.5 - 1))[0] - module.head.bias[...])(
        model.module
    )
    assert_close(grid.sum(), logits[1] - logits.mean(), 1e-4)


@pytest.mark.parametrize(
    "config",
    [
        "vivit/demo",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("perceiver/video_small", "morphmlp/small", "cvrl/probe_small:untrained")
        ),
    ],
)
def test_predict_draws_the_frames_above_the_heat(config, videos, tmp_path, command):
    save_random_model(config, tmp_path / "model")
    result = json.loads(
        command(
            "predict",
            tmp_path / "model",
            videos / "test/up/000.mp4",
            "--draw",
            "--json",
            "--output",
            tmp_path,
        ).out
    )
    frames, heat = np.split(np.float32(Image.open(result["focus"])), 2)
    assert np.ptp(frames[30:-10], axis=-1).mean() > 5
    assert (heat[..., 0] - heat[..., 2]).max() > 100


def test_each_window_is_scored_as_that_part_alone(trained, videos, tmp_path, command):
    write_video(
        tmp_path / "long.mp4",
        np.concatenate([read_video(videos / f"test/{name}/000.mp4") for name in ("up", "left")]),
    )
    rows = [
        json.loads(line)
        for line in command(
            "predict", trained, tmp_path / "long.mp4", "--window", 1.2, "--json"
        ).out.splitlines()
    ]
    assert [(row["start"], row["end"]) for row in rows] == [(0, 1.2), (1.2, 2.4), (2, 3.2)]
    frames = read_video(tmp_path / "long.mp4")
    alone = vidjax.load(trained).predict([frames[:30], frames[30:60], frames[50:]])
    assert_close(
        [list(row["top"].values()) for row in rows], [list(result.scores.values()) for result in alone], 2e-3
    )
    assert (
        "must each last at least"
        in command("predict", trained, tmp_path / "long.mp4", "--window", 0, status=1).err
    )


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.floats(0.04, 100), st.floats(0.04, 20), st.floats(0.1, 1))
def test_windows_cover_the_video_once_in_order(duration, length, overlap):
    starts, ends = np.transpose(sampling.windows(duration, length, length * overlap))
    assert (starts[0], ends[-1]) == pytest.approx((0, duration), abs=3e-3)
    assert np.all(np.diff(starts) > 0)
    assert np.all(starts[1:] <= ends[:-1] + 1e-5)
    assert_close(ends - starts, min(length, duration), 1e-5)
