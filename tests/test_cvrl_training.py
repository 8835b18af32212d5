"""Pretrain, probe and fine-tune, as a user would."""

import json
import shutil

import chex
import numpy as np
import pytest

import vidjax
from cvrl_jax import info_nce
from cvrl_jax.loss import contrast_metrics
from cvrl_jax.task import NearestNeighbours
from tests import jobs
from tests.support import assert_close, final_weights, losses
from vidjax import UserError
from vidjax.checkpoints.run import Run
from vidjax.config import load_config
from vidjax.data import from_arrays
from vidjax.training.experiment import Experiment
from vidjax.training.job import prepare
from vidjax.training.loop import train

QUICK = {
    "inputs.num_frames": 4,
    "inputs.num_clips": 1,
    "inputs.num_crops": 1,
    "batch_size": 8,
    "num_steps": 3,
    "log_every": 1,
}
SMALL = QUICK | {"backbone.stem_width": 2}


@pytest.fixture(scope="module")
def pretrained(videos, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("cvrl") / "run"
    train(load_config("cvrl/pretrain_small", SMALL), videos, workdir)
    return workdir


def test_the_monitor_equals_evaluate_and_there_is_no_classifier(pretrained, videos, command):
    assert (
        json.loads(command("evaluate", pretrained, "--data", videos).out)["top1"]
        == Run(pretrained).scores()[3]
    )
    assert (
        "its own nearest neighbour"
        in command("evaluate", pretrained, "--data", videos, "--split=all", status=1).err
    )
    clip = videos / "test" / "up" / "000.mp4"
    assert "cvrl/probe_small" in command("predict", pretrained, clip, status=1).err
    chex.assert_shape(vidjax.load(pretrained).embed(clip), (1, 64))


def test_a_probe_moves_neither_the_backbones_weights_nor_its_statistics(pretrained, videos, tmp_path):
    train(load_config("cvrl/probe_small", QUICK | {"init.source": str(pretrained)}), videos, tmp_path)
    before, after = final_weights(pretrained), final_weights(tmp_path)
    backbone = {name: array for name, array in after.items() if name.startswith("backbone/")}
    assert set(after) - set(backbone) == {"head/kernel", "head/bias"}
    assert before["backbone/stem/norm/mean"].any()
    assert after["head/bias"].any()
    chex.assert_trees_all_equal(backbone, {name: before[name] for name in backbone})


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["vivit", "morphmlp"])
def test_other_backbones_pretrain_on_unlabelled_videos_and_fine_tune(backbone, videos, tmp_path):
    shutil.copytree(videos / "train" / "up", tmp_path / "footage")
    train(
        load_config(f"cvrl/pretrain_small:{backbone}", QUICK | {"batch_size": 4}),
        tmp_path / "footage",
        tmp_path / "a",
    )
    assert Run(tmp_path / "a").read()["data"]["num_examples"] == 6
    train(
        load_config("cvrl/finetune_small", QUICK | {"init.source": str(tmp_path / "a")}),
        videos,
        tmp_path / "b",
    )
    model = vidjax.load(tmp_path / "b")
    assert type(model.module.backbone).__name__.lower() == backbone
    assert model.predict(videos / "test")[0].prediction in model.class_names


@pytest.mark.slow
def test_the_loss_and_gradients_agree_on_one_device_and_on_eight(videos, tmp_path):
    (tmp_path / "config.py").write_text(
        "from vidjax.config import bind, load_config\nfrom vidjax.training import optimisers\n"
        f"def get_config():\n    return load_config('cvrl/pretrain_small', {SMALL!r} | "
        f"{{'optimiser': bind(optimisers.sgd)}})\n"
    )
    for devices in (1, 8):
        arguments = [
            "--config",
            tmp_path / "config.py",
            "--config.num_steps=1",
            "--config.learning_rate=1",
            "--data",
            videos,
        ]
        jobs.finish(jobs.start("train", *arguments, "--workdir", tmp_path / str(devices), devices=devices))
    assert_close(losses(tmp_path / "8"), losses(tmp_path / "1"), 1e-4)
    norms = [Run(tmp_path / name).metrics()[0]["gradient_norm"] for name in "18"]
    assert norms[0] == pytest.approx(norms[1], rel=1e-3)
    chex.assert_trees_all_close(
        final_weights(tmp_path / "8"), final_weights(tmp_path / "1"), rtol=0, atol=1e-4
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"accumulation_steps": 2}, "fewer negatives"), ({"batch_size": 1}, "no negatives")],
)
def test_negatives_are_never_lost_silently(videos, tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        train(load_config("cvrl/pretrain_small", SMALL | overrides), videos, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_label_subsets_are_balanced_nested_and_never_empty_a_class():
    labels = ["a"] * 300 + ["b"] * 100 + ["c"] * 4
    dataset = from_arrays(
        np.random.default_rng(0).integers(256, size=(404, 1, 2, 2, 3), dtype=np.uint8), labels
    )
    examples = list(dataset.training_examples)
    tenth, hundredth = (dataset.labelled_subset(examples, fraction) for fraction in (0.1, 0.01))
    assert [
        [sum(item.labels == (name,) for item in subset) for name in "abc"] for subset in (tenth, hundredth)
    ] == [[30, 10, 1], [3, 1, 1]]
    assert set(hundredth) < set(tenth) == set(dataset.labelled_subset(examples[::-1], 0.1))


def test_one_near_neighbour_outvotes_several_far_ones():
    task = NearestNeighbours(
        ("a", "b"), np.array([[9, 0], [1, 1], [1, 1], [1, 1.0]]), np.eye(2)[[0, 1, 1, 1]]
    )
    assert [
        task.predict("", task.merge_views(np.array([query]))).prediction for query in ([1, 0.1], [1, 0.4])
    ] == ["a", "b"]


def test_rows_of_one_recording_are_not_each_others_negatives():
    recordings = np.array([0, 0, 0, 1])
    # With equal projections, a row's loss is the log of its candidates: the partner and the negatives.
    assert_close(info_nce(np.ones((8, 3)), 0.1, recordings), 2 * np.mean(np.log([3, 3, 3, 7])), 1e-5)
    projections = np.tile(np.eye(2)[recordings], (2, 1))
    assert contrast_metrics(projections, 0.1, recordings)["accuracy"] == 1
    assert contrast_metrics(projections, 0.1)["accuracy"] == 0.5


def test_training_masks_copies_and_segments_of_a_recording(videos, tmp_path):
    for name, source in {"a": "up", "copy": "up", "b": "down"}.items():
        shutil.copy(videos / "train" / source / "000.mp4", tmp_path / f"{name}.mp4")
    table = tmp_path / "clips.csv"
    table.write_text("path,start,end\na.mp4,0,0.4\na.mp4,0.4,0.8\ncopy.mp4,0,0.8\nb.mp4,0,0.8\n")
    # At this temperature all similarities count alike.
    config = load_config("cvrl/pretrain_small", SMALL | {"num_steps": 1, "task.temperature": 1e6})
    train(config, table, tmp_path / "run")
    # A batch of 8 has six rows of one recording, and two of the other.
    assert_close(losses(tmp_path / "run")[0][1], 2 * np.mean(np.log([5] * 6 + [13] * 2)), 1e-4)
    assert Run(tmp_path / "run").read()["order"] == "spaced"

    table.write_text("path\na.mp4\ncopy.mp4\n")
    with pytest.raises(UserError, match="one recording"):
        train(config, table, tmp_path / "other")


def test_a_run_that_recorded_no_order_goes_on_with_independent_shuffles(pretrained, videos, tmp_path):
    run = Run(shutil.copytree(pretrained, tmp_path / "run"))
    run.write({name: value for name, value in run.read().items() if name != "order"})
    job = prepare(Experiment.from_config(load_config("cvrl/pretrain_small", SMALL)), videos, run)
    second_epoch = [job.stream.index_at(position) for position in range(24, 48)]
    assert second_epoch == np.random.default_rng([1, 0, 1]).permutation(24).tolist()
    assert job.record["order"] == "shuffled"


@pytest.mark.slow
def test_two_hosts_mask_each_others_rows(videos, tmp_path):
    for name in ("up", "down"):
        shutil.copy(videos / "train" / name / "000.mp4", tmp_path / f"{name}.mp4")
    (tmp_path / "clips.csv").write_text("path\nup.mp4\ndown.mp4\n")
    fields = SMALL | {"num_steps": 1, "task.temperature": 1e6}
    arguments = [
        "--config=cvrl/pretrain_small",
        *(f"--config.{name}={value}" for name, value in fields.items()),
    ]
    arguments += ["--data", tmp_path / "clips.csv", "--workdir", tmp_path / "run"]
    jobs.finish(jobs.start("train", *arguments, processes=2))
    assert_close(losses(tmp_path / "run")[0][1], 2 * np.log(9), 1e-4)
