"""`vidjax prepare --config` keeps what one config reads, and says so to any that reads more."""

import dataclasses
import json

import numpy as np
import pytest

import vidjax
from tests.media.cards import draw, encode, read_cards
from tests.support import flags, save_random_model
from vidjax.data import Example, VideoClips
from vidjax.data.sources import open_dataset, packed
from vidjax.data.workers import Workers
from vidjax.errors import MediaError, UserError
from vidjax.storage import as_path
from vidjax.workflows.prepare import Settings, prepare

CLIPS = VideoClips(num_frames=8, stride=3, fps=12.5, crop_size=96, resize_ratio=1.0, scale_jitter=(1.0, 1.25))


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    """Two classes of one video each: 100 frames at 256x192 and 25 a second."""
    folder = tmp_path_factory.mktemp("raw")
    for number, label in enumerate("ab"):
        cards = [draw(index + number, 192, 256) for index in range(100)]
        (folder / label).mkdir()
        (folder / label / "0.mp4").write_bytes(encode("mp4", "libx264", cards))
    return folder


def prepared(source, folder, **settings):
    prepare(open_dataset(source, "video"), as_path(folder), Settings(**settings), Workers(1))
    return open_dataset(folder, "video").splits["all"][0]


@pytest.mark.parametrize("read_bytes", [2**27, 2**20])
def test_clips_show_the_same_frames_and_decode_few_others(raw, tmp_path, monkeypatch, read_bytes):
    monkeypatch.setattr(packed, "_READ_BYTES", read_bytes)
    example = prepared(raw, tmp_path / "out", clips=CLIPS)
    video = example.storage.footage(example.path, 25)
    assert video.size == (120, 160)
    assert len(video.timestamps) == 50
    assert video.num_decoded(np.arange(1, 25, 3)) < 8 + 2 * 7
    original = Example(example.path)
    assert read_cards(video.read(np.arange(50), size=(96, 128))) == list(range(0, 100, 2))
    for inputs in (CLIPS, dataclasses.replace(CLIPS, fps=6.25, stride=1, frame_sampling="span")):
        assert np.array_equal(inputs.frame_times(example), inputs.frame_times(original))
        actual, expected = (inputs.sample(each, np.random.default_rng(0)) for each in (example, original))
        assert np.abs(np.float32(actual) - expected).mean() < 5


@pytest.mark.parametrize(("quality", "codec"), [(1, "h264"), (13, "h264"), (14, "mpeg4"), (51, "mpeg4")])
def test_any_frame_decodes_alone_as_it_does_in_turn(tmp_path, quality, codec):
    """Cuts must not move a keyframe, and a still picture must not cost a packet its frame."""
    rng = np.random.default_rng(0)
    scenes = [rng.integers(256, size=(50, 70, 3), dtype=np.uint8) // divisor for divisor in (1, 255, 2, 9)]
    (tmp_path / "raw/a").mkdir(parents=True)
    pictures = [scenes[index // 5 % 4] for index in range(43)]
    (tmp_path / "raw/a/cuts.mp4").write_bytes(encode("mp4", "libx264", pictures))
    example = prepared(tmp_path / "raw", tmp_path / "out", clips=VideoClips(stride=1), quality=quality)
    assert example.storage.codec == codec
    video = example.storage.footage(example.path, 25)
    in_turn = video.read(np.arange(43))
    for index in range(43):
        assert np.array_equal(video.read([index])[0], in_turn[index])
    expected = vidjax.data.read_video(tmp_path / "raw/a/cuts.mp4").mean(axis=(1, 2, 3))
    np.testing.assert_allclose(in_turn.mean(axis=(1, 2, 3)), expected, atol=5)


def test_a_better_quality_is_closer_to_the_original(raw, tmp_path):
    errors = []
    for quality in (8, 14, 20, 32):
        example = prepared(raw, tmp_path / str(quality), clips=CLIPS, quality=quality)
        errors.append(np.mean((np.float32(CLIPS.views(example)) - CLIPS.views(Example(example.path))) ** 2))
    assert errors == sorted(set(errors))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"crop_size": 112}, "is 160x120, and these inputs read it at 188x140"),
        ({"crop_area": (0.1, 1.0)}, "read it at 256x192"),
        ({"fps": 25.0}, "has 12.5 frames a second, and these inputs read 25"),
        ({"frame_sampling": "segments"}, "read all of them"),
    ],
)
def test_inputs_that_read_more_are_refused(raw, tmp_path, fields, message):
    example = prepared(raw, tmp_path / "out", clips=CLIPS)
    prepared_again = prepared(tmp_path / "out", tmp_path / "again")
    for each in (example, prepared_again):
        with pytest.raises(UserError, match=message) as refusal:
            dataclasses.replace(CLIPS, **fields).views(each)
        assert not isinstance(refusal.value, MediaError)


def test_data_that_was_prepared_smaller_than_the_views_is_pointed_out(raw, tmp_path, caplog):
    example = prepared(raw, tmp_path / "out", short_side=96)
    assert json.loads((tmp_path / "out" / "prepared.json").read_text())["version"] == 2
    CLIPS.check_examples([example])
    assert not caplog.text
    dataclasses.replace(CLIPS, crop_size=128).check_examples([example])
    assert "prepared at a short side of 96" in caplog.text


def test_the_commands(command, raw, tmp_path):
    out = tmp_path / "out"
    assert "leave out --short-side" in command("prepare", raw, out, *flags(), "--short-side", 9, status=1).err
    assert "needs a --config" in command("prepare", raw, out, "--config.seed=1", status=1).err
    assert (
        "takes Waveforms" in command("prepare", raw, out, "--config", "perceiver/audio_small", status=1).err
    )
    command("prepare", raw, out, *flags())
    command("prepare", raw, out, *flags(seed=1))
    larger = flags(inputs__crop_size=128)
    assert "other settings" in command("prepare", raw, out, *larger, status=1).err
    refusal = command("train", *larger, "--data", out, "--workdir", tmp_path / "run", status=1).err
    assert "prepared for another config" in refusal
    assert not (tmp_path / "run").exists()
    save_random_model("vivit/demo", tmp_path / "model", {"inputs.crop_size": 128, "backbone.depth": 1})
    with pytest.raises(UserError, match="prepared for another config"):
        vidjax.load(tmp_path / "model").evaluate(out, "all")
