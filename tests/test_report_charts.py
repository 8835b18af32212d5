import numpy as np
import pytest

from vidjax.report.charts import Axis
from vidjax.report.curves import charts
from vidjax.report.summary import RunSummary


def summary(log, task="vidjax.tasks.Classification"):
    return RunSummary("run", "blue", {"task.factory": task}, log, 100, 100, None)


def classifier_log(accuracies, every=10):
    log = []
    for number, accuracy in enumerate(accuracies, 1):
        validation = {"val_score": accuracy, "val_top1": accuracy, "val_loss": 2.0, "val_num_examples": 10}
        log.append({"step": every * number, "loss": 1.0, "accuracy": 0.5})
        log.append({"step": every * number, **validation})
    return log


def kinds_of_line(run):
    return {chart.metric: [line.is_validation for line in chart.lines] for chart in charts([[run]])}


def test_training_and_validation_share_a_chart():
    assert kinds_of_line(summary(classifier_log([0.5]))) == {"top1": [False, True], "loss": [False, True]}
    log = [{"step": 1, "accuracy": 0.5, "val_score": 0.1, "val_miou": 0.1, "val_pixel_accuracy": 0.4}]
    assert kinds_of_line(summary(log, "Segmentation")) == {"miou": [True], "pixel_accuracy": [False, True]}


def test_a_contrastive_loss_is_kept_apart_from_that_of_the_neighbours():
    assert kinds_of_line(summary(classifier_log([0.5]), "cvrl_jax.Contrastive")) == {
        "neighbour_top1": [True],
        "loss": [False],
        "contrastive_accuracy": [False],
        "neighbour_loss": [True],
    }


def test_the_best_step_is_the_later_of_equals_as_with_checkpoints():
    validation = charts([[summary(classifier_log([0.2, 0.8, 0.8, 0.5]))]])[0].lines[1]
    assert validation.best == (30, 0.8)
    assert validation.band[validation.band[:, 0] == 40, 1] == pytest.approx([0.2366, 0.7634], abs=1e-4)


def test_the_best_error_is_the_lowest():
    log = [{"step": step, "val_score": -mae, "val_mae": mae} for step, mae in ((1, 5.0), (2, 3.0), (3, 4.0))]
    assert charts([[summary(log, "Regression")]])[0].lines[0].best == (2, 3.0)


def test_folds_that_log_at_other_steps_get_a_mean_and_a_standard_deviation():
    folds = [summary(classifier_log([0.2, 0.6], every=10)), summary(classifier_log([0.4, 0.8], every=8))]
    (mean,) = (line for line in charts([folds])[0].lines if line.is_validation and line.is_mean)
    values = np.array([[0.2, 0.44], [0.5, 0.8]])  # Of each fold, at the steps 10 and 16.
    np.testing.assert_allclose(mean.points, np.stack([[10, 16], values.mean(0)], 1))
    np.testing.assert_allclose(mean.band[:2, 1], values.mean(0) - values.std(0, ddof=1))


def test_a_long_log_is_thinned_and_what_is_not_finite_is_left_out():
    log = [{"step": step, "loss": 1 / step, "mine": float("nan")} for step in range(1, 5001)]
    (chart,) = charts([[summary(log)]])
    assert len(chart.lines[0].points) == 250


def test_axes_hold_their_values_under_distinct_and_true_labels():
    rng = np.random.default_rng(0)
    for _ in range(500):
        centre = rng.choice([-1, 0, 1]) * 10 ** rng.uniform(-12, 12)
        spread = rng.choice([0, 1, 1, 1]) * 10 ** rng.uniform(-12, 12)
        values = centre + spread * rng.normal(size=3)
        axis = Axis.of_values(values)
        assert all(0 <= axis.percent(value) <= 100 for value in values)
        assert 2 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 7
        assert all(axis.percent(float(label)) == axis.percent(value) for value, label in axis.ticks.items())


@pytest.mark.parametrize(
    ("last_step", "labels"),
    [(0, "0 1"), (3, "0 1 2 3"), (2400, "0 500 1k 1.5k 2k"), (1_200_000, "0 500k 1M")],
)
def test_steps_have_short_labels(last_step, labels):
    assert " ".join(Axis.of_steps(last_step).ticks.values()) == labels
