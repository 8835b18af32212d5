"""A loaded model follows its module, and takes arrays as they are meant."""

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import vidjax
from tests.support import assert_close, save_random_model
from vidjax import UserError
from vidjax.data import read_video


@pytest.fixture
def clip(videos):
    return videos / "test/up/000.mp4"


def test_new_weights_reach_predict_save_and_export(trained, clip, tmp_path):
    model = vidjax.load(trained)
    before = model.predict(clip)[0]
    model.module.head.kernel[...] = jnp.zeros_like(model.module.head.kernel[...])
    model.module.head.bias[...] = jnp.log(jnp.array([1.0, 2.0, 3.0, 4.0]))
    expected = {"up": 0.4, "right": 0.3, "left": 0.2, "down": 0.1}
    assert before.scores != pytest.approx(expected)
    assert model.predict(clip)[0].scores == pytest.approx(expected)
    model.module.eval()
    model.save(tmp_path / "saved")
    assert vidjax.load(tmp_path / "saved").predict(clip)[0].scores == pytest.approx(expected)


class Doubled(nnx.Module):
    def __init__(self, layer):
        self.layer = layer

    def __call__(self, features):
        return 2 * self.layer(features)


def test_a_new_layer_reaches_predict_and_is_refused_by_save(trained, videos, tmp_path):
    model = vidjax.load(trained)
    logits = model.evaluate(videos).outputs
    model.module.head = Doubled(model.module.head)
    assert_close(model.evaluate(videos).outputs, 2 * logits, 1e-6)
    with pytest.raises(UserError, match="layers or settings were changed"):
        model.save(tmp_path / "saved")
    assert not (tmp_path / "saved").exists()


def test_a_changed_setting_is_refused_by_save(trained, clip, tmp_path):
    model = vidjax.load(trained)
    features = model.embed(clip)
    model.module.backbone.encoder.norm.epsilon = 10.0
    assert np.abs(model.embed(clip) - features).max() > 0.1
    with pytest.raises(UserError, match="layers or settings were changed"):
        model.save(tmp_path / "saved")


def test_a_head_of_another_width_cannot_name_classes(trained, clip):
    model = vidjax.load(trained)
    model.module.head = nnx.Linear(16, 7, rngs=nnx.Rngs(0))
    with pytest.raises(UserError, match=r"outputs of shape \(7,\), but its task needs \(4,\)"):
        model.predict(clip)


def test_one_array_is_one_clip_and_a_stack_is_several(trained, clip):
    model, frames = vidjax.load(trained), read_video(clip)
    (expected,) = model.predict([frames])
    assert model.predict(frames) == model.predict(jnp.asarray(frames)) == [expected]
    assert [result.score for result in model.predict(np.stack([frames] * 2))] == [expected.score] * 2
    assert model.embed(frames).shape == (1, 16)
    assert model.predict(np.array([str(clip)])) == model.predict(clip)


def test_segmentation_takes_an_array_as_it_takes_its_file(tmp_path):
    from PIL import Image

    model = save_random_model("morphmlp/segmentation_small", tmp_path / "model", {"inputs.crop_size": 32})
    image = np.random.default_rng(0).integers(256, size=(40, 56, 3), dtype=np.uint8)
    Image.fromarray(image).save(tmp_path / "image.png")
    (from_array,), (from_file,) = model.predict(image), model.predict(tmp_path / "image.png")
    assert from_array.mask.shape == (40, 56)
    np.testing.assert_array_equal(from_array.mask, from_file.mask)
