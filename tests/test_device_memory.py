"""Running out of memory for real: a backbone asks XLA for more than any machine can address."""

import re

import jax
import jax.numpy as jnp
import pytest

import vidjax
from tests.support import train
from vidjax import UserError
from vidjax.parallel.out_of_memory import explaining_exhaustion
from vivit_jax import ViViT


def make_greedy(monkeypatch, *, in_training):
    """ViViT then holds a petabyte, in its train step or else in its evaluation pass."""
    usual = ViViT.__call__

    def greedy(self, clips, *, key=None):
        features = usual(self, clips, key=key)
        if (key is not None) != in_training:
            return features
        seed = jax.lax.stop_gradient(features[0, 0]).astype(jnp.float32)
        huge = jnp.full((2**24, 2**24), seed)
        huge = jax.lax.fori_loop(0, seed.astype(int), lambda row, huge: huge.at[row, row].add(1), huge)
        return features + huge[seed.astype(int), 0].astype(features.dtype)

    monkeypatch.setattr(ViViT, "__call__", greedy)


@pytest.mark.slow
def test_training_names_flags_that_the_run_then_takes(videos, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"ran out of memory. Add") as caught:
        make_greedy(patch, in_training=True)
        train(videos, tmp_path)
    after, before = map(float, re.search(r"estimated (\S+) GB .* of (\S+)\.$", str(caught.value)).groups())
    assert after < before
    fields = dict(re.findall(r"--config\.(\w+)=(\w+)", str(caught.value)))
    assert "accumulation_steps" in fields
    train(videos, tmp_path, **fields)
    assert vidjax.load(tmp_path).class_names


@pytest.mark.slow
def test_validation_names_a_flag_with_which_the_run_finishes(videos, tmp_path, monkeypatch, caplog):
    make_greedy(monkeypatch, in_training=False)
    with pytest.raises(UserError, match=r"ran out of memory. That was in validation.*--config.eval_every=0"):
        train(videos, tmp_path)
    train(videos, tmp_path, eval_every=0)
    assert "Resuming from step 6" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(("batch_size", "advice"), [(4, "--batch-size 1 "), (1, "--precision bfloat16")])
def test_predicting_gets_one_line(trained, videos, command, monkeypatch, batch_size, advice):
    make_greedy(monkeypatch, in_training=False)
    options = ("--batch-size", batch_size, "--precision", "float32")
    error = command("predict", trained, videos / "test", *options, status=1).err
    assert re.fullmatch(f"vidjax: The device ran out of memory. .*{advice}.*\n", error)


def test_a_full_disk_is_not_taken_for_a_full_device():
    with pytest.raises(ValueError, match=r"^RESOURCE_EXHAUSTED"), explaining_exhaustion(lambda: "advice"):
        raise ValueError("RESOURCE_EXHAUSTED: Error writing local file: No space left on device")
