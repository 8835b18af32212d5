import numpy as np
import pytest

import vidjax
from tests.support import TINY, losses
from vidjax import UserError
from vidjax.config import load_config
from vidjax.data import from_arrays
from vidjax.data.sources import open_dataset

LEVELS = np.arange(20) % 2 * 200
CLIPS = [
    np.full((5 + index, 20, 24 + index, 3), level + index, np.uint8) for index, level in enumerate(LEVELS)
]


def test_training_from_python_is_the_commands(trained, videos, tmp_path):
    config = load_config("vivit/demo")
    model = vidjax.train(config, videos, tmp_path, TINY)
    assert losses(tmp_path) == losses(trained)
    assert model.predict(videos / "test") == vidjax.load(trained).predict(videos / "test")
    assert config.num_steps is None


def test_arrays_train_evaluate_and_predict(tmp_path):
    data = from_arrays(CLIPS, np.where(LEVELS, "light", "dark"))
    model = vidjax.train("vivit/demo", data, tmp_path, TINY)
    metrics = model.evaluate(data).metrics
    assert (metrics["top1"], metrics["num_examples"]) == (1, 4)
    assert [result.prediction for result in model.predict([255 - CLIPS[0], CLIPS[0]])] == ["light", "dark"]
    with pytest.raises(UserError, match=r"array 0 is float64 \[5, 20, 24, 3\], but the model takes uint8"):
        model.predict([CLIPS[0] / 255])


def test_a_scratch_config_starts_from_a_run(trained, videos, tmp_path):
    # The config's own width is 64, and gives way to the run's.
    overrides = {name: value for name, value in TINY.items() if not name.startswith("backbone.")}
    overrides |= {"init.source": str(trained), "num_steps": 1, "learning_rate": 1e-9}
    scores = [
        [result.score for result in model.predict(videos / "test")]
        for model in (vidjax.train("vivit/demo", videos, tmp_path, overrides), vidjax.load(trained))
    ]
    assert scores[0] == pytest.approx(scores[1], abs=1e-5)


def test_labels_of_arrays():
    data = open_dataset(from_arrays(CLIPS[:3], [10, 2, 2], validation=(CLIPS[3:4], [2])), "video")
    assert (data.class_names, len(data.train_and_validation()[1])) == (("2", "10"), 1)
    with pytest.raises(UserError, match="3 arrays but 2 labels"):
        from_arrays(CLIPS[:3], "ab")
    with pytest.raises(UserError, match="row of numbers"):
        from_arrays(CLIPS[:2], np.eye(2))
