"""What a released version wrote must open in every later one. Never regenerate these files; add to them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import vidjax
from tests.support import assert_close, losses
from vidjax.data import VideoClips
from vidjax.data.sources import open_dataset

STORED = Path(__file__).parent / "stored" / "version_1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("name", ["run", "model"])
def test_a_model_gives_the_scores_that_it_gave(name):
    model = vidjax.load(STORED / name)
    assert model.class_names == ["down", "left", "right", "up"]
    assert_close(model.evaluate(STORED / "prepared").outputs, EXPECTED["logits"], 2e-3)


def test_a_prepared_dataset_is_whole(command):
    assert "No problems" in command("check", STORED / "prepared").out
    examples = open_dataset(STORED / "prepared", "video").for_evaluation("all")
    assert [list(example.labels) for example in examples] == EXPECTED["labels"]
    assert_close(
        [VideoClips(crop_size=16).views(example).mean() for example in examples], EXPECTED["brightness"], 0.5
    )


def test_a_run_resumes_as_it_would_have_unless_a_newer_field_is_set(tmp_path, command):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    arguments = [
        "train",
        *EXPECTED["flags"],
        "--config.num_steps=6",
        "--data",
        STORED / "prepared",
        "--workdir",
        run,
    ]
    assert (
        "augment.erasing: its default -> 0.5"
        in command(*arguments, "--config.augment.erasing=0.5", status=1).err
    )
    command(*arguments)
    assert_close(losses(run), EXPECTED["losses_when_resumed"], 2e-3)
    command("report", run, "--output", tmp_path / "report.html")
    assert np.isfinite(vidjax.load(run).evaluate(STORED / "prepared").outputs).all()


def test_a_run_that_started_from_a_model_resumes_with_the_flag_that_was_ignored(tmp_path, command):
    """That version built the model's depth of 2, whatever the flag said."""
    run = shutil.copytree(STORED / "run_from_model", tmp_path / "run")
    arguments = ["train", *EXPECTED["flags"], "--config.init.source=model", "--config.backbone.depth=1"]
    arguments += ["--config.num_steps=4", "--data", STORED / "prepared", "--workdir", run]
    refusal = command(*arguments, "--config.backbone.gelu=erf", status=1).err
    assert "backbone.gelu: its default -> 'erf'" in refusal
    command(*arguments)
    assert_close(losses(run), [(1, 1.44849), (2, 1.36439), (3, 1.31972), (4, 1.4405)], 2e-3)
    command(*arguments)  # Its record is now this version's.


def test_version_2_opens_keeps_its_hold_out_and_resumes(tmp_path, command):
    stored = STORED.with_name("version_2")
    expected = json.loads((stored / "expected.json").read_text())
    examples = open_dataset(stored / "prepared", "video").for_evaluation("all")
    assert [list(example.labels) for example in examples] == expected["labels"]
    brightness = [VideoClips(crop_size=16).views(example).mean() for example in examples]
    assert_close(brightness, expected["brightness"], 0.5)
    for name in ("run", "model"):
        result = vidjax.load(stored / name).evaluate(stored / "prepared")
        assert [example.path for example in result.examples] == expected["held_out"]
        assert_close(result.outputs, expected["logits"], 2e-3)
    run = shutil.copytree(stored / "run", tmp_path / "run")
    command(
        "train", *expected["flags"], "--config.num_steps=6", "--data", stored / "prepared", "--workdir", run
    )
    assert_close(losses(run), expected["losses_when_resumed"], 2e-3)


@pytest.mark.parametrize("version", [3, 4])
def test_data_prepared_for_a_config_opens_with_its_frames_in_order(version):
    stored = STORED.with_name(f"version_{version}")
    expected = json.loads((stored / "expected.json").read_text())
    examples = open_dataset(stored / "prepared", "video").for_evaluation("all")
    assert [list(example.labels) for example in examples] == expected["labels"]
    clips = VideoClips(num_frames=4, stride=2, fps=12.5, crop_size=16, num_clips=2, num_crops=1)
    corners = [clips.views(example)[:, :, :8, :8].mean(axis=(2, 3, 4)) for example in examples]
    assert_close(corners, expected["brightness"], 0.5)
