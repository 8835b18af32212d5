"""The Perceiver's sizes, rounds, tokens and arguments."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from perceiver_jax import (
    AudioAndVideo,
    MelSpectrogram,
    Patches,
    Points,
    RawAudio,
    Shuffled,
)
from tests.gpu_choices import choosing_for_gpus
from tests.perceiver_models import normal, small
from tests.support import assert_close
from vidjax import UserError
from vidjax.config import load_config
from vidjax.model.calls import Call
from vidjax.model.description import Description
from vidjax.training.experiment import Experiment


@pytest.mark.parametrize(
    ("config", "num_classes", "count"),
    [
        ("imagenet", 1000, 44_912_254),
        ("imagenet:unshared", 1000, 326_241_856),
        ("imagenet:cross_attends_1", 1000, 42_135_859),
        ("imagenet:no_towers_4", 1000, 12_654_868),
        ("imagenet:first_version", 1000, 21_838_462),
        ("imagenet:learned_positions", 1000, 41_767_049 + 6_422_528),
        ("imagenet:perceiver_io", 1000, 48_440_627),
        ("modelnet40", 40, 44_772_202),
        (
            "audioset",
            527,
            109_048_537 + 4 + 230,
        ),  # The official count leaves out the two modality embeddings.
    ],
)
def test_parameter_counts_are_the_official_ones(config, num_classes, count):
    experiment = Experiment.from_config(load_config(f"perceiver/{config}"))
    names = tuple(map(str, range(num_classes)))
    assert (
        Description(experiment.inputs, experiment.backbone, experiment.task, names).blueprint.num_parameters
        == count
    )


@pytest.mark.parametrize("each_example", [False, True])
def test_the_output_does_not_depend_on_the_order_of_tokens(each_example):
    images, patches = normal(2, 6, 8, 3), Call(Patches, {"num_bands": 3})
    shuffled = small((6, 8, 3), Call(Shuffled, {"modality": patches, "each_example": each_example}))
    plain = small((6, 8, 3), patches)
    assert not np.allclose(shuffled.modality.dense(images, None), plain.modality.dense(images, None))
    assert_close(shuffled(images), plain(images), 1e-5)


def test_fewer_cross_attends_are_spread_evenly():
    model = small((4, 3), Call(Points), num_towers=4, tower_sharing="after_first")
    assert model.rounds == ((0, 0), (None, 1), (1, 1), (None, 1))


def test_unrolled_rounds_equal_scanned_ones_and_are_a_gpus_default():
    model = small((4, 3), Call(Points, {"num_bands": 1}), num_cross_attends=3, num_towers=3, dropout=0.2)
    points = normal(2, 4, 3)

    def features(points):
        return model(points, key=jax.random.key(0))

    def unrolled_rounds():
        equations = jax.make_jaxpr(lambda points: features(points))(points).eqns
        return [each.params["unroll"] for each in equations if each.primitive.name == "scan"]

    assert unrolled_rounds() == [1, 1]
    scanned = jax.jit(features)(points)
    with choosing_for_gpus():
        assert unrolled_rounds() == [1, 2]
        assert_close(jax.jit(lambda points: features(points))(points), scanned, 1e-5)
        model.set_attributes(scan_layers=True)
        assert unrolled_rounds() == [1, 1]


def test_patches_are_a_reshape_in_time_row_column_and_colour():
    video = normal(1, 4, 4, 6, 3)
    tokens = Patches(input_shape=(4, 4, 6, 3), patch_size=(2, 2, 3), rngs=nnx.Rngs(0))(video, None)[0]
    assert np.array_equal(tokens.data[0, 1, 0, 1], video[0, 2:, :2, 3:].ravel())


def test_video_dropout_zeroes_whole_videos_in_training_only():
    shapes = {"audio": (32, 1), "video": (2, 4, 4, 3)}
    parts = {
        "audio": Call(RawAudio, {"samples_per_token": 8, "num_bands": 1}),
        "video": Call(Patches, {"num_bands": 2}),
    }
    fusion = AudioAndVideo(input_shape=shapes, **parts, rngs=nnx.Rngs(0))
    inputs = {name: jnp.ones((400, *shape)) for name, shape in shapes.items()}
    audio, video = fusion(inputs, jax.random.key(0))
    assert set(np.unique(video.data.mean(axis=(1, 2, 3, 4)))) == {0, 1}
    assert (audio.data.mean(), video.data.mean()) == (1, pytest.approx(0.7, abs=0.06))
    chex.assert_shape(fusion.dense(inputs, None), (400, 4 + 32, 3 + 15 + 4))
    assert fusion(inputs, None)[1].data.min() == 1


def test_a_tone_lands_in_its_mel_bin_at_any_loudness_and_silence_is_finite():
    mel = MelSpectrogram(
        input_shape=(8000, 1), sample_rate=8000, num_frames=20, num_bins=30, rngs=nnx.Rngs(0)
    )
    tone = np.sin(2 * np.pi * 1000 * np.arange(8000) / 8000) * (np.arange(8000) >= 4000)
    loud, quiet, silent = mel.spectrogram(jnp.array([tone, tone / 1000, tone * 0]))
    assert loud[15].argmax() == round(np.log1p(1000 / 700) / np.log1p(4000 / 700) * 31) - 1
    assert_close([loud[:9].max(), loud.max(), silent.min(), silent.max()], [-1, 1, -1, -1], 1e-6)
    assert_close(quiet, loud, 1e-4)


def test_bfloat16_leaves_coordinates_in_float32():
    model, points = small((50, 3), Call(Points)), jnp.tanh(normal(2, 50, 3))
    exact = model(points)
    model.set_attributes(compute_dtype=jnp.bfloat16)
    assert model(points).dtype == jnp.bfloat16
    assert_close(model(points).astype(jnp.float32), exact, 0.05)


@pytest.mark.parametrize(
    ("modality", "arguments", "message"),
    [
        (Call(Patches, {"patch_size": (4, 3)}), {}, "does not divide"),
        (Call(Patches), {"cross_heads": 5}, "Set cross_width"),
        (Call(Patches), {"num_cross_attends": 3}, "at_start"),
        (Call(AudioAndVideo, {"audio": Call(RawAudio), "video": Call(Patches)}), {}, "ClipsWithSound"),
    ],
)
def test_bad_arguments(modality, arguments, message):
    with pytest.raises(UserError, match=message):
        small((8, 8, 3), modality, **arguments)
