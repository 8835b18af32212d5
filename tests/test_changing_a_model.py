"""The manual's new attention, from a small ViT to a prediction, with its values checked."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import vidjax
import vivit_jax
from tests.support import REFERENCE, assert_close, final_weights, losses
from vidjax.checkpoints.run import Run
from vidjax.model.blueprint import weights_of

PAGE = Path(__file__).parents[1] / "docs" / "changing-a-model.md"
VIT = REFERENCE / "torch_vits" / "timm"
CLIP_SHAPE = (4, 16, 16, 3)
ATTENTION = "backbone/encoder/blocks/stacked/attention"
TEMPERATURE = f"{ATTENTION}/log_temperature"
FIELDS = {
    "init.source": VIT,
    "inputs.num_frames": CLIP_SHAPE[0],
    "inputs.crop_size": CLIP_SHAPE[1],
    "inputs.num_clips": 1,
    "inputs.num_crops": 1,
    "backbone.attention.temperature": 4.0,
    "backbone.dropout": 0.1,
    "learning_rate": 1e-3,
    "num_steps": 4,
    "checkpoint_every": 2,
    "log_every": 1,
}


@pytest.fixture
def train(tmp_path, videos, command, monkeypatch):
    """Trains the page's config, in a folder that holds the page's files."""
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        (tmp_path / name).write_text(code)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(workdir, fields=None, *flags):
        overrides = [f"--config.{name}={value}" for name, value in (FIELDS | (fields or {})).items()]
        command(
            "train", "--config", "tempered.py", *overrides, *flags, "--data", videos, "--workdir", workdir
        )
        return final_weights(tmp_path / workdir)

    return run


@pytest.mark.slow
def test_the_vits_weights_arrive_and_the_new_attention_acts(train):
    # Only the head trains, so the backbone stays as it started.
    weights = train("probe", {"frozen": "backbone"})
    stock = vivit_jax.from_pretrained(VIT, input_shape=CLIP_SHAPE)
    for name, array in weights_of(stock).items():
        if name.startswith("backbone/"):
            np.testing.assert_array_equal(weights[name], array, name)
    assert_close(weights[TEMPERATURE], np.log(4.0), 1e-6)

    clips = np.random.default_rng(0).normal(size=(2, *CLIP_SHAPE)).astype(np.float32)
    tempered = vidjax.load("probe", trusted_modules=["my_attention"]).module.backbone
    assert np.abs(tempered(clips) - stock.backbone(clips)).max() > 1e-2
    tempered.encoder.blocks.stacked.attention.log_temperature[...] *= 0
    assert_close(tempered(clips), stock.backbone(clips), 1e-5)


@pytest.mark.slow
def test_it_resumes_exactly_and_is_fine_tuned_from_its_own_run(train, tmp_path, videos, command):
    unbroken = train("run")
    unbroken_losses = losses("run")
    assert np.abs(unbroken[TEMPERATURE] - np.log(4.0)).min() > 1e-5

    shutil.rmtree(tmp_path / "run" / "checkpoints" / "4")
    assert Run("run").steps() == [2]
    np.testing.assert_equal(train("run"), unbroken)
    assert losses("run") == unbroken_losses

    tuned = train("tuned", {"init.source": "run", "frozen": "backbone"}, "--trust", "my_attention")
    for name in (TEMPERATURE, f"{ATTENTION}/qkv/kernel"):
        np.testing.assert_array_equal(tuned[name], unbroken[name])

    clip = next((videos / "test").rglob("*.mp4"))
    (expected,) = vidjax.load("tuned", trusted_modules=["my_attention"]).predict(clip)
    assert expected.prediction in command("predict", "tuned", clip, "--trust", "my_attention").out
