import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from vidjax import UserError
from vidjax.data import Example
from vidjax.tasks import Classification, MultiLabelClassification, VerbNounClassification


def loss_of(task, probabilities, label):
    targets = task.target(Example("x", (label,)))[None]
    return task.loss(lambda inputs, key: inputs, jnp.log(jnp.array([probabilities])), targets, None)[0]


def test_label_smoothing():
    task = Classification(class_names="ab", label_smoothing=0.2)
    assert loss_of(task, [0.25, 0.75], "b") == pytest.approx(-0.1 * np.log(0.25) - 0.9 * np.log(0.75))


def test_a_tie_is_not_a_hit_for_every_class():
    task = Classification(class_names="abcdefg")
    assert task.metrics(np.zeros((7, 7)), np.eye(7)) == pytest.approx(
        {"top1": 1 / 7, "top5": 5 / 7, "mean_class_accuracy": 1 / 7, "loss": np.log(7)}
    )
    assert task.predict("x", np.zeros(7)).prediction == "a"


def test_views_are_merged_as_logits():
    task = Classification(class_names="ab")
    result = task.predict("x", task.merge_views(np.array([[9.0, 0], [0, 2], [0, 2]])))
    assert (result.prediction, result.score) == ("a", pytest.approx(1 / (1 + np.exp(-5 / 3))))


def test_verbs_and_nouns_have_their_own_softmax():
    task = VerbNounClassification(class_names=["open door", "open filter", "filter tea"], label_smoothing=0.3)
    assert task.output_names == ("noun door", "noun filter", "noun tea", "verb open", "verb filter")
    probabilities = [0.5, 0.3, 0.2, 0.4, 0.6]
    expected = -np.dot([0.8, 0.1, 0.1, 0.15, 0.85], np.log(probabilities)) / 2
    assert loss_of(task, probabilities, "filter door") == pytest.approx(expected)
    result = task.predict("x", np.log(probabilities))
    assert (result.prediction, result.score) == ("filter door", pytest.approx(0.3))
    targets = np.stack(
        [
            task.target(Example("x", (name,)))
            for name in ("filter door", "open door", "filter tea", "open door")
        ]
    )
    assert task.metrics(np.tile(probabilities, (4, 1)), targets) == {
        "top1": 0.25,
        "mean_class_accuracy": 1 / 3,
        "verb_top1": 0.5,
        "noun_top1": 0.75,
    }


def test_the_official_epic_kitchens_head_has_its_nouns_first():
    names = VerbNounClassification(class_names=VerbNounClassification.numbered_classes(397)).output_names
    assert names == (*(f"noun {index}" for index in range(300)), *(f"verb {index}" for index in range(97)))


@pytest.mark.parametrize(
    ("labels", "message"),
    [(("Jump",), "Did you mean 'jump'"), ((), "has none"), (("jump", "run"), "exactly one")],
)
def test_a_label_that_cannot_be_encoded(labels, message):
    with pytest.raises(UserError, match=message):
        Classification(class_names=["jump", "run"]).target(Example("clip.mp4", labels))


def test_multi_label_loss_and_mean_average_precision_with_ties():
    task = MultiLabelClassification(class_names="abc")
    targets = task.target(Example("x", ("a", "c")))[None]
    loss, _ = task.loss(lambda inputs, key: inputs, jnp.log(jnp.array([[3.0, 1.0, 0.25]])), targets, None)
    assert loss == pytest.approx(-np.log(0.75 * 0.5 * 0.2))
    scores = np.array([[0.9, 0.5, 0], [0.8, 0.5, 0], [0.8, 0.5, 0], [0.1, 0.5, 0]])
    positives = np.array([[1, 0, 0], [0, 1, 0], [1, 0, 0], [1, 0, 0]])
    assert task.metrics(scores, positives) == {"map": pytest.approx(((1 + 2 / 3 + 3 / 4) / 3 + 1 / 4) / 2)}


def test_map_equals_scikit_learns_ties_included():
    rng = np.random.default_rng(0)
    scores, targets = rng.integers(6, size=(200, 7)).astype("f"), np.float32(rng.random((200, 7)) < 0.2)
    ours = MultiLabelClassification(class_names="abcdefg").metrics(scores, targets)["map"]
    theirs = average_precision_score(np.float64(targets), np.float64(scores))  # Or it works in float32.
    assert ours == pytest.approx(theirs, abs=1e-12)


def test_the_hinge_loss_is_each_class_against_the_rest():
    task = Classification(class_names="abc", objective="hinge")
    assert loss_of(task, np.exp([-3, 0.25, 0.5]), "b") == pytest.approx(0 + 0.75 + 1.5)


def test_views_can_average_their_probabilities():
    task = Classification(class_names="ab", view_mean="probabilities")
    merged = task.merge_views(np.log([[0.999, 0.001], [0.2, 0.8], [0.2, 0.8]]) + 5)
    assert task.predict("", merged).scores == pytest.approx({"b": 1.601 / 3, "a": 1.399 / 3})
