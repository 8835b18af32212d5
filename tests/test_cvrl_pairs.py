"""The interval sampler, the crops and the augmentation."""

import dm_pix
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cvrl_jax import ClipPairs, PairAugment, colour
from cvrl_jax.pairs import GAP_DISTRIBUTIONS, pair_starts
from tests.support import assert_close
from vidjax.data import Example, sampling
from vidjax.data.storage import Storage
from vidjax.data.synthetic import write_video

KEY = jax.random.key(0)
FRAME = np.random.default_rng(0).uniform(size=(40, 48, 3)).astype("f")
DENSITIES = {
    "falling_linear": lambda x: 1 - x,
    "falling_root": lambda x: 1 - np.sqrt(x),
    "falling_square": lambda x: 1 - x**2,
    "uniform": np.ones_like,
    "rising_linear": lambda x: x,
    "rising_square": np.square,
}


@pytest.mark.parametrize("interval", DENSITIES)
def test_gaps_fit_their_distribution(interval):
    rng, count = np.random.default_rng(0), 6000
    starts = np.array([pair_starts(250, 16, 2, interval, rng) for _ in range(count)])
    gaps = starts[:, 1] - starts[:, 0]
    density = DENSITIES[interval]((np.arange(220) + 0.5) / 220)
    distance = np.abs(
        np.cumsum(np.bincount(np.abs(gaps), minlength=220) / count - density / density.sum())
    ).max()
    assert distance < 1.63 / np.sqrt(count)  # Kolmogorov-Smirnov, at 1%.
    assert np.mean(gaps[gaps != 0] > 0) == pytest.approx(0.5, abs=0.03)
    assert np.mean((starts.min(1) + 0.5) / (220 - np.abs(gaps))) == pytest.approx(0.5, abs=0.02)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    st.integers(1, 90),
    st.integers(1, 16),
    st.integers(1, 4),
    st.sampled_from(list(GAP_DISTRIBUTIONS)),
    st.integers(0, 99),
)
def test_both_clips_fit_unless_the_video_is_too_short(length, num_frames, stride, interval, seed):
    starts, span = (
        pair_starts(length, num_frames, stride, interval, np.random.default_rng(seed)),
        (num_frames - 1) * stride,
    )
    assert starts.min() >= 0
    assert starts.max() < (length - span if length > span else length)
    assert interval != "none" or starts[0] == starts[1]


def test_crops_are_distributed_as_tensorflows():
    rng = np.random.default_rng(0)
    boxes = np.array(
        [
            sampling.area_box((256, 256), (224, 224), (0.3, 1), (0.5, 2), "tensorflow", rng)
            for _ in range(4000)
        ]
    )
    assert_close(np.quantile(boxes[:, 3] / boxes[:, 2], [0.25, 0.5, 0.75]), [0.90, 1.27, 1.63], 0.05)
    assert_close(np.quantile(boxes[:, 3] * boxes[:, 2] / 256**2, [0.25, 0.5, 0.75]), [0.38, 0.47, 0.58], 0.02)


@pytest.mark.parametrize(
    ("crops", "is_still", "are_alike"),
    [("each_clip", True, False), ("each_frame", False, False), ("centre", True, True)],
)
def test_a_pair_comes_from_one_opening_with_its_own_crops(crops, is_still, are_alike, tmp_path, monkeypatch):
    blocks = np.random.default_rng(0).integers(256, size=(1, 8, 8, 3), dtype=np.uint8)
    write_video(tmp_path / "still.mp4", blocks.repeat(30, 0).repeat(8, 1).repeat(8, 2))
    opened, footage = [], Storage.footage
    monkeypatch.setattr(Storage, "footage", lambda *arguments: opened.append(1) or footage(*arguments))
    inputs = ClipPairs(num_frames=4, crop_size=32, crops=crops)
    pair = inputs.sample(Example(str(tmp_path / "still.mp4")), np.random.default_rng(0)).astype(float)
    assert (pair.shape, len(opened)) == ((2, 4, 32, 32, 3), 1)
    assert (np.abs(pair - pair[:, :1]).mean() < 2) == is_still
    assert (np.abs(pair[0] - pair[1]).mean() < 2) == are_alike


def augmented(count=16, **options):
    pairs = jnp.broadcast_to(FRAME, (count, 2, 3, *FRAME.shape))
    return np.asarray(jax.jit(PairAugment(**options))(KEY, pairs, None)[0])


@pytest.mark.parametrize("consistent", [True, False])
def test_a_still_clip_stays_still_unless_each_frame_draws(consistent):
    clips = augmented(consistent=consistent)
    assert 0 <= clips.min() < clips.max() <= 1
    assert (np.abs(clips - clips[:, :, :1]).max() < 1e-6) == consistent
    assert len(np.unique(clips[:, :, 0].mean((2, 3, 4)))) > 24


@pytest.mark.parametrize(
    ("operation", "probabilities"),
    [
        ("flip", (0.5, 0.5)),
        ("colour_jitter", (0.8, 0.8)),
        ("greyscale", (0.2, 0.2)),
        ("blur", (1, 0.1)),
        ("solarise", (0, 0.2)),
    ],
)
def test_each_operation_has_the_official_probability(operation, probabilities):
    off = {"flip": 0, "colour_jitter": 0, "greyscale": 0, "blur": (0, 0), "solarise": (0, 0)}
    del off[operation]
    assert_close((augmented(300, **off) != FRAME).any((2, 3, 4, 5)).mean(0), probabilities, 0.07)


@pytest.mark.parametrize(
    ("ours", "theirs", "amount"),
    [
        (colour.saturation, dm_pix.adjust_saturation, 0.3),
        (colour.saturation, dm_pix.adjust_saturation, 1.7),
        (colour.hue, dm_pix.adjust_hue, 0.15),
        (colour.hue, dm_pix.adjust_hue, -0.2),
    ],
)
def test_colour_changes_equal_the_trip_through_hsv(ours, theirs, amount):
    frame = jnp.array(FRAME).at[0, :3].set(jnp.array([[0, 0, 0], [1, 1, 1], [0.5, 0.5, 0.2]]))
    assert_close(
        jnp.moveaxis(ours(jnp.moveaxis(frame, -1, 0)[:, None], amount)[:, 0], 0, -1),
        theirs(frame, amount),
        1e-5,
    )


def test_blur_darkens_the_borders_as_the_official_one():
    blurred = colour.blur(jnp.ones((3, 1, 224, 224)), 2.0)[0, 0]
    assert_close([blurred[100, 100], blurred[0, 100], blurred[0, 0]], [1, 0.60, 0.36], 0.005)


def test_contrast_is_about_the_mean_of_the_whole_clip():
    planes = jnp.broadcast_to(jnp.array([0.2, 0.6])[:, None, None], (3, 2, 4, 4))
    assert_close(colour.contrast(planes, 0.5)[0, :, 0, 0], [0.3, 0.5], 1e-6)
