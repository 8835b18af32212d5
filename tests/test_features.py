"""Features by window, level and layer."""

import tracemalloc

import chex
import jax
import numpy as np
import pytest

import vidjax
from tests.support import assert_close, save_random_model
from vidjax import UserError
from vidjax.data import Example, VideoClips
from vidjax.inference.feature_files import write_embeddings
from vidjax.inference.features import Embedding
from vidjax.layers import Noise


@pytest.fixture(scope="module")
def model(trained):
    return vidjax.load(trained)


@pytest.fixture(scope="module")
def clip(videos):
    return videos / "test/up/000.mp4"


def centre_view(model, path):
    inputs = VideoClips(**{**model.description.inputs_call.arguments, "num_clips": 1, "num_crops": 1})
    return inputs.normalise(inputs.to_float(inputs.views(Example(str(path)))), np.float32)


def test_windows_are_written_with_their_times(model, trained, clip, command, tmp_path):
    command("embed", trained, clip, "--window", 0.8, "--window-step", 0.6, "--output", tmp_path / "a.npz")
    written = np.load(tmp_path / "a.npz")
    assert written["paths"].tolist() == [str(clip)] * 3
    assert (written["start"].tolist(), written["end"].tolist()) == ([0, 0.6, 0.8], [0.8, 1.4, 1.6])
    frames = vidjax.data.read_video(clip)
    assert_close(written["features"], model.embed([frames[:20], frames[15:35], frames[20:]]), 0.05)
    assert np.abs(written["features"][0] - written["features"][2]).max() > 0.05


def test_tokens_and_frames_are_those_of_the_centre_view(model, clip):
    expected = jax.jit(lambda view: model.module.backbone.unpooled(view))(centre_view(model, clip))
    (result,) = model.embed_each(clip, level="tokens")
    chex.assert_shape(result.features, (2, 2, 2, 16))
    assert_close(result.features, expected[0], 1e-5)
    assert_close(result.frame_times, np.arange(12, 28, 2) / 25, 1e-6)
    assert_close(model.embed(clip, level="frames"), expected.mean(axis=(2, 3)), 1e-5)


def test_a_layer_is_the_output_of_that_many_blocks(model, clip):
    backbone = model.module.backbone

    @jax.jit
    def after_one_block(view):
        tokens = backbone.encoder.block_inputs(backbone._embed(view), Noise())
        return backbone.encoder.norm(backbone.encoder.blocks[0](tokens, Noise()))[:, 1:]

    first = model.embed(clip, level="tokens", layer=1)
    assert_close(first.reshape(1, 8, 16), after_one_block(centre_view(model, clip)), 1e-5)
    assert np.abs(model.embed(clip, level="tokens") - first).max() > 0.01
    assert backbone.encoder.blocks.depth == 2
    with pytest.raises(UserError, match="from 1 to 2, the blocks of this ViViT, not 3"):
        model.embed(clip, layer=3)


def test_a_layer_of_a_backbone_with_stages_is_a_stage(clip, tmp_path):
    model = save_random_model(
        "cvrl/probe_small", tmp_path / "model", {"init": None, "backbone.blocks": (1, 1, 1, 1)}
    )
    expected = jax.jit(lambda view: model.module.backbone.feature_maps(view)[0])(centre_view(model, clip))
    assert_close(model.embed(clip, level="tokens", layer=1), expected, 1e-4)


def test_audio_goes_by_windows(tmp_path):
    model = save_random_model("perceiver/audio_small", tmp_path / "model")
    rate = model.description.inputs.sample_rate
    audio = np.random.default_rng(0).uniform(-0.5, 0.5, 5 * rate // 2).astype(np.float32)
    windows = model.predict(audio, window=1)
    assert [(window.start, window.end) for window in windows] == [(0, 1), (1, 2), (1.5, 2.5)]
    assert windows[1].scores == pytest.approx(model.predict(audio[rate : 2 * rate])[0].scores)
    with pytest.raises(UserError, match="no time axis"):
        model.embed(audio, level="frames")


def test_writing_holds_one_row_at_a_time(tmp_path):
    rows = (Embedding(f"{number}.mp4", np.full((64, 1024), number, np.float32)) for number in range(100))
    tracemalloc.start()
    write_embeddings(tmp_path / "a.npz", rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    features = np.load(tmp_path / "a.npz")["features"]
    assert peak < features.nbytes / 10
    np.testing.assert_array_equal(features[:, 5, 7], np.arange(100))
