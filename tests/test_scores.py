"""A score says what it is: its checkpoint, split, views and uncertainty, and what it left out."""

import csv
import json
import logging
import shutil
import tracemalloc

import chex
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score, top_k_accuracy_score

import vidjax
from tests.support import TINY, assert_close, final_weights, flags, losses, train
from vidjax import UserError
from vidjax.checkpoints.run import Run
from vidjax.config import load_config
from vidjax.data import Data, Example, MediaError
from vidjax.evaluation.intervals import wilson_interval
from vidjax.evaluation.results import Evaluation, evaluate
from vidjax.report.spread import spreads
from vidjax.tasks import Classification, MultiLabelClassification, Segmentation
from vidjax.training.class_balance import with_class_weights
from vidjax.training.experiment import Experiment
from vidjax.workflows.sweeps import sweep_runs


def set_scores(run, scores):
    rows = [
        row | dict.fromkeys(("val_score", "val_top1"), scores[row["step"]]) if "val_score" in row else row
        for row in Run(run).metrics()
    ]
    Run(run).metrics_file.write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_the_line_and_the_file_say_what_was_scored(command, trained, videos, tmp_path):
    printed = json.loads(command("evaluate", trained, "--data", videos, "--output", tmp_path).out)
    assert json.loads((tmp_path / "metrics.json").read_text()) == printed | {"skipped": []}
    expected = {
        "split": "val",
        "step": 12,
        "num_steps": 12,
        "finished": True,
        "checkpoint_picked_on": None,
        "num_views": 3,
        "views": {"num_clips": 3, "num_crops": 1},
        "top1_interval": wilson_interval(printed["top1"], 8),
        "mean_class_accuracy": printed["top1"],  # The classes are of equal size.
    }
    assert {name: printed[name] for name in expected} == expected


@pytest.mark.parametrize(("hits", "count"), [(0, 1), (2, 2), (13, 30), (15_000, 20_000)])
def test_the_interval_is_wilsons(hits, count):
    assert_close(
        wilson_interval(hits / count, count), binomtest(hits, count).proportion_ci(method="wilson"), 1e-9
    )


def test_metrics_agree_with_scikit_learn_on_unequal_classes():
    rng = np.random.default_rng(0)
    labels = np.concatenate([np.arange(40), rng.integers(3, size=2000)])
    targets = np.eye(40, dtype=np.float32)[labels]
    outputs = rng.normal(size=targets.shape) + targets * (1 + 2 * (labels[:, None] < 3))
    metrics = Classification(class_names=Classification.numbered_classes(40)).metrics(outputs, targets)
    assert metrics["mean_class_accuracy"] == pytest.approx(
        balanced_accuracy_score(labels, outputs.argmax(-1))
    )
    assert metrics["top5"] == pytest.approx(top_k_accuracy_score(labels, outputs, k=5))


def test_scoring_holds_little_more_than_its_logits_and_targets():
    task = Classification(class_names=Classification.numbered_classes(1000))
    examples = [Example(f"{index}.mp4", (str(index % 1000),)) for index in range(3000)]

    def scorer(weights, examples, each_batch):
        for index, example in enumerate(examples):
            yield index, task.target(example)[None] if index % 100 else MediaError(example.path)

    tracemalloc.start()
    result = evaluate(scorer, {}, task, examples)
    result.class_scores()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.metrics["top1"], result.metrics["num_skipped"]) == (1, 30)
    assert peak < 2.2 * result.outputs.nbytes


def test_the_views_can_be_changed(command, trained, videos):
    model = vidjax.load(trained)
    result = model.evaluate(videos, num_clips=1)
    inputs = model.description.inputs_call.build(num_clips=1)
    views = np.concatenate([inputs.views(example) for example in result.examples])
    assert_close(result.outputs, model.module(np.float32(views) / 127.5 - 1), 1e-5)
    assert json.loads(command("evaluate", trained, "--data", videos, "--num-clips=1").out) == result.metrics
    assert (result.metrics["num_views"], model.evaluate(videos).metrics["num_views"]) == (1, 3)
    assert "must be positive" in command("evaluate", trained, "--data", videos, "--num-crops=0", status=1).err


def test_an_unfinished_run_is_named_through_saving_and_converting(command, run_copy, videos, tmp_path):
    shutil.rmtree(run_copy / "checkpoints" / "12")
    vidjax.load(run_copy).save(tmp_path / "saved")
    command("convert", *flags(), "--source", tmp_path / "saved", "--output", tmp_path / "converted")
    for model in (run_copy, tmp_path / "saved", tmp_path / "converted"):
        output = command("evaluate", model, "--data", videos)
        assert [json.loads(output.out)[name] for name in ("step", "num_steps", "finished")] == [8, 12, False]
        assert "unfinished run: these are the weights of step 8 of 12" in output.err
    assert "step 8 of 12" in command("predict", run_copy, videos / "test" / "up").err
    assert (
        "step 8 of 12" in command("export", run_copy, "--format=transformers", "--output", tmp_path / "t").err
    )


def test_a_checkpoint_that_test_picked_is_labelled(command, videos, tmp_path):
    data = shutil.copytree(videos, tmp_path / "data", ignore=shutil.ignore_patterns("val"))
    train(data, tmp_path / "run")
    set_scores(tmp_path / "run", {6: 0.44, 12: 0.04})
    vidjax.load(tmp_path / "run", checkpoint="best").save(tmp_path / "best")
    fields = ("split", "step", "finished", "checkpoint_picked_on", "picked_on_scored_split")
    for arguments, expected in [
        ([tmp_path / "best", "--data", data], ["test", 6, True, "test", True]),
        (
            [tmp_path / "run", "--checkpoint=6", "--data", data, "--split=test"],
            ["test", 6, True, "test", True],
        ),
        ([tmp_path / "best", "--data", videos], ["val", 6, True, "test", False]),
        ([tmp_path / "run", "--data", data], ["test", 12, True, None, False]),
    ]:
        output = command("evaluate", *arguments)
        assert [json.loads(output.out)[name] for name in fields] == expected
        assert ("too high to publish" in output.err) == expected[-1]


@pytest.mark.parametrize(("last", "is_far"), [(0.04, True), (0.42, False)])
def test_training_ends_with_the_last_and_the_best_validation(run_copy, videos, caplog, last, is_far):
    set_scores(run_copy, {6: 0.44, 12: last})
    with caplog.at_level(logging.INFO):
        train(videos, run_copy)
    assert f"last {last:.4f} at step 12, best 0.4400 at step 6" in caplog.text
    assert ("far below the best" in caplog.text) == is_far


def test_missing_files_are_counted_and_fail_a_score_unless_they_are_normal(command, videos, tmp_path):
    data = tmp_path / "kinetics"
    data.mkdir()
    for split in ("train", "val"):
        lines = ["label,youtube_id,time_start,time_end,split"]
        for number, path in enumerate(sorted(videos.glob(f"{split}/*/*.mp4"))):
            name = f"{split}{number}".ljust(11, "x")
            lines.append(f"{path.parent.name},{name},0,10,{split}")
            if number:
                shutil.copy(path, data / f"{name}_000000_000010.mp4")
        (data / f"{split}.csv").write_text("\n".join(lines) + "\n")
    train(data, tmp_path / "run", num_steps=1)
    counts = Run(tmp_path / "run").read()["data"]
    assert [counts[name] for name in ("num_listed", "num_missing", "num_unreadable")] == [24, 1, 0]
    assert json.loads(command("evaluate", tmp_path / "run", "--data", data).out)["num_skipped"] == 1
    for path in sorted(data.glob("val*.mp4"))[1:]:
        path.unlink()
    assert "7 of its 8" in command("evaluate", tmp_path / "run", "--data", data, status=1).err


def test_line_breaks_in_names_stay_inside_their_cells(tmp_path):
    names = ("a\r=2+2", "b\nc")
    examples = [Example(f"{name}/x.mp4", (name,)) for name in names]
    Evaluation(Classification(class_names=names), examples, np.eye(2), [], {}).write(tmp_path)
    with (tmp_path / "predictions.csv").open(newline="") as file:
        assert [row[:3] for row in csv.reader(file)][1:] == [[f"{name}/x.mp4", name, name] for name in names]


def test_neither_result_is_written_if_one_would_replace_a_users_file(command, trained, videos, tmp_path):
    (tmp_path / "metrics.json").write_text("mine")
    assert (
        "metrics.json" in command("evaluate", trained, "--data", videos, "--output", tmp_path, status=1).err
    )
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("metrics.json", "mine")]


@pytest.mark.parametrize("content", ['{"ti', "", "[]", '{"title": "x"}'])
def test_a_damaged_validation_file_is_named(command, run_copy, tmp_path, content):
    Run(run_copy).findings_file.write_text(content)
    assert (
        "validation.json is damaged"
        in command("report", run_copy, "--output", tmp_path / "r.html", status=1).err
    )


def weighted_loss(task, setting, labels, logits, targets):
    task = with_class_weights(task, setting, [Example("x", tuple(label)) for label in labels])
    return task.loss(lambda inputs, key: inputs, jnp.array(logits), jnp.array(targets), None)[0]


def test_class_weights_scale_each_classs_loss():
    task = Classification(class_names="ab")
    logits = np.log([[0.8, 0.2]])
    # Of three and one examples, the balanced weights are 2/3 and 2. A mixup blend keeps both.
    assert weighted_loss(task, "balanced", "aaab", logits, [[0.0, 1]]) == pytest.approx(-2 * np.log(0.2))
    assert weighted_loss(task, "balanced", "aaab", logits, [[0.5, 0.5]]) == pytest.approx(
        -np.log(0.8) / 3 - np.log(0.2)
    )
    assert weighted_loss(task, (("a", 0),), "ab", logits, [[1.0, 0]]) == 0
    multi_label = MultiLabelClassification(class_names="ab")
    assert weighted_loss(multi_label, (("a", 3), ("b", 5)), ["ab"], [[0.0, 0]], [[1.0, 0]]) == pytest.approx(
        4 * np.log(2)
    )
    segmentation = Segmentation(class_names="ab")
    assert weighted_loss(segmentation, (("b", 3),), [], np.zeros((1, 1, 2, 2)), [[[0, 1]]]) == pytest.approx(
        2 * np.log(2)
    )
    with pytest.raises(UserError, match="names 'c', which is not a class"):
        with_class_weights(task, (("c", 2),), [])


@pytest.mark.parametrize("text", ['{"up": 5}', '(("up", 5),)'])
def test_class_weights_are_a_flag(text):
    config = load_config("vivit/finetune", {"class_weights": text})
    assert Experiment.from_config(config).class_weights == (("up", 5),)


def test_balanced_sampling_with_weights_trains_and_resumes_exactly(videos, tmp_path):
    data = shutil.copytree(videos, tmp_path / "data")
    for path in sorted(data.glob("train/up/*"))[1:]:
        path.unlink()
    fields = {"balanced_sampling": True, "class_weights": {"up": 5}, "num_steps": 8, "eval_every": 0}
    train(data, tmp_path / "whole", **fields)
    # The head starts at zero, and a quarter of the batch has the weight 5.
    assert losses(tmp_path / "whole")[0][1] == pytest.approx(2 * np.log(4))
    resumed = shutil.copytree(tmp_path / "whole", tmp_path / "resumed")
    shutil.rmtree(resumed / "checkpoints" / "8")
    train(data, resumed, **fields)
    chex.assert_trees_all_equal(final_weights(resumed), final_weights(tmp_path / "whole"))
    with pytest.raises(UserError, match="Choose one"):
        train(data, tmp_path / "both", balanced_sampling=True, class_weights="balanced")


def test_any_config_sweeps_seeds(videos):
    runs = sweep_runs("vivit/demo", "seeds", TINY | {"seed": 4}, Data(str(videos)))
    assert {name: config.seed for name, (config, _) in runs.items()} == {
        "seed=4": 4,
        "seed=5": 5,
        "seed=6": 6,
    }


def test_only_finished_repeats_of_one_experiment_are_averaged(trained, tmp_path):
    runs = {}
    for name, changes, num_steps, score in [
        ("a", {"seed": 0}, 12, 0.2),
        ("b", {"seed": 1}, 12, 0.4),
        ("c", {"seed": 2}, 12, 0.9),
        ("unfinished", {"seed": 3}, 20, 0.0),
        ("other", {"seed": 4, "learning_rate": 1.0}, 12, 0.0),
    ]:
        run = runs[name] = Run(
            shutil.copytree(trained, tmp_path / name, ignore=shutil.ignore_patterns("check*"))
        )
        run.write(run.read() | {"config": run.read()["config"] | changes, "num_steps": num_steps})
        set_scores(run.path, {6: 1.0, 12: score})
    (spread,) = spreads(runs)
    assert str(spread) == (
        "Validation top1 over 3 seeds: mean 0.5000, standard deviation 0.3606, "
        "from 0.2000 to 0.9000 (a, b, c)."
    )


@pytest.mark.slow
def test_a_sweep_over_folds_ends_with_mean_and_spread(command, videos, tmp_path):
    arguments = [*flags(num_steps=2), "--data", videos, "--data-folds=2", "--workdir", tmp_path / "runs"]
    output = command("train", *arguments, "--sweep=folds")
    scores = [Run(tmp_path / "runs" / f"data.fold={fold}").scores()[2] for fold in (1, 2)]
    mean, deviation = np.mean(scores), np.std(scores, ddof=1)
    assert f"over 2 folds: mean {mean:.4f}, standard deviation {deviation:.4f}" in output.err
    command("report", tmp_path / "runs", "--output", tmp_path / "report.html")
    assert f"{mean:.1%} ± {deviation:.1%}" in (tmp_path / "report.html").read_text()
