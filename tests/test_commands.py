"""The commands, as a user types them, on real mp4 files."""

import json
import shutil
import subprocess
import sys

import chex
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import vidjax
from tests.support import REFERENCE, assert_close, final_weights, flags, losses, snapshot, table, train
from vidjax.checkpoints.run import Run
from vidjax.data import MediaError
from vidjax.data.synthetic import drifting_shape, write_video

VIT = REFERENCE / "vivit" / "vit" / "vit.npz"
FROM_VIT = ["--config", "vivit/finetune", "--config.inputs.crop_size=12", "--config.inputs.num_frames=4"]


def test_a_run_logs_every_step_and_keeps_the_last_and_best_checkpoints(trained):
    run = Run(trained)
    assert [step for step, _ in losses(trained)] == list(range(1, 13))
    assert losses(trained)[0][1] == pytest.approx(np.log(4))
    assert list(run.scores()) == [6, 12]
    assert run.steps() == [6, 8, 12]  # Step 6 was the best when step 12 was saved.
    board = EventAccumulator(str(trained / "tensorboard")).Reload()
    assert_close([(event.step, event.value) for event in board.Scalars("loss")], losses(trained), 1e-6)


def test_evaluate_predict_and_load_agree_at_any_batch_size(command, trained, videos, tmp_path):
    lines = command("predict", trained, videos / "val", "--json").out.splitlines()
    predicted = {row["path"]: row for row in map(json.loads, lines)}
    loaded = {result.path: result for result in vidjax.load(trained).predict(videos / "val")}
    for batch_size in (1, 5, 64):
        command("evaluate", trained, "--data", videos, "--output", tmp_path, "--batch-size", batch_size)
        rows, metrics = table(tmp_path), json.loads((tmp_path / "metrics.json").read_text())
        assert [row["path"] for row in rows] == sorted(map(str, videos.glob("val/*/*.mp4")))
        assert (metrics["num_examples"], metrics["num_skipped"]) == (8, 0)
        assert (
            metrics["top1"]
            == np.mean([row["label"] == row["prediction"] for row in rows])
            == Run(trained).scores()[12]
        )
        for row in rows:
            assert row["prediction"] == predicted[row["path"]]["prediction"] == loaded[row["path"]].prediction
            assert_close(
                [predicted[row["path"]]["score"], loaded[row["path"]].score], float(row["score"]), 1e-6
            )


def test_scores_are_the_softmax_of_the_mean_logits_of_the_views(trained, videos):
    model, path = vidjax.load(trained), videos / "test" / "up" / "000.mp4"
    views = model.description.inputs.views(vidjax.data.Example(str(path)))
    logits = np.mean(model.module(np.float32(views) / 127.5 - 1), axis=0)
    scores = model.predict(path)[0].scores
    assert_close([scores[name] for name in model.class_names], np.exp(logits) / np.exp(logits).sum(), 1e-6)


def test_classes_are_matched_by_name_when_a_split_lacks_some(command, trained, videos, tmp_path):
    shutil.copytree(videos / "val" / "up", tmp_path / "data" / "up")
    command("evaluate", trained, "--data", tmp_path / "data", "--output", tmp_path / "part")
    command("evaluate", trained, "--data", videos, "--output", tmp_path / "whole")
    assert [list(row.values())[1:] for row in table(tmp_path / "part")] == [
        list(row.values())[1:] for row in table(tmp_path / "whole")[-2:]
    ]
    (tmp_path / "data" / "up").rename(tmp_path / "data" / "sideways")
    assert (
        "'sideways', which is not among"
        in command("evaluate", trained, "--data", tmp_path / "data", status=1).err
    )


def test_broken_files_are_named_and_counted_but_never_scored(command, trained, videos, tmp_path):
    data = shutil.copytree(videos / "val", tmp_path / "data")
    broken = [data / "down" / "000.mp4", data / "left" / "001.mp4", data / "up" / "001.mp4"]
    for path in broken:
        path.write_text("not a video")
    output = command("evaluate", trained, "--data", data, status=1)
    assert "3 of its 8 examples could not be read" in output.err
    assert (json.loads(output.out)["num_examples"], json.loads(output.out)["num_skipped"]) == (5, 3)
    assert all(str(path) in output.err for path in broken)
    output = command("predict", trained, data, status=1)
    intact = (
        command("predict", trained, videos / "val").out.replace(str(videos / "val"), str(data)).splitlines()
    )
    assert output.out.splitlines() == [intact[index] for index in (1, 2, 4, 5, 6)]
    assert all(str(path) in output.err for path in broken)
    with pytest.raises(MediaError, match=r"000\.mp4"):
        vidjax.load(trained).predict(data)


def test_two_classes_short_videos_and_no_split_from_a_vit(command, tmp_path):
    rng = np.random.default_rng(0)
    for name in ("=cmd()", "[red]é"):
        for index, length in enumerate([1, 2, 5, 40, 40]):
            write_video(tmp_path / "data" / name / f"{index}.mp4", drifting_shape("up", rng, length))
    output = command(
        "train",
        *FROM_VIT,
        "--config.init.source",
        VIT,
        "--config.num_steps=2",
        "--data",
        tmp_path / "data",
        "--workdir",
        tmp_path / "run",
    )
    assert "holding out 2 of 10" in output.err
    assert_close(
        final_weights(tmp_path / "run")["backbone/embedding/kernel"][1],
        np.load(VIT)["embedding/kernel"],
        1e-3,
    )
    command("evaluate", tmp_path / "run", "--data", tmp_path / "data", "--output", tmp_path / "out")
    assert [row["label"] for row in table(tmp_path / "out")] == ["'=cmd()", "[red]é"]
    assert (
        json.loads(command("evaluate", tmp_path / "run", "--data", tmp_path / "data", "--split", "all").out)[
            "num_examples"
        ]
        == 10
    )


def test_a_resumed_run_ends_as_an_unbroken_one(trained, run_copy, videos):
    shutil.rmtree(run_copy / "checkpoints" / "12")
    train(videos, run_copy)
    assert losses(run_copy) == losses(trained)
    assert Run(run_copy).scores() == Run(trained).scores()
    chex.assert_trees_all_equal(final_weights(run_copy), final_weights(trained))


def test_the_best_checkpoint_outlives_later_ones(run_copy, videos):
    rows = [
        row | {"val_score": 2.0} if "val_score" in row and row["step"] == 12 else row
        for row in Run(run_copy).metrics()
    ]
    (run_copy / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    best = final_weights(run_copy)
    train(videos, run_copy, num_steps=24)
    assert Run(run_copy).steps() == [12, 20, 24]
    assert np.array_equal(
        vidjax.load(run_copy, checkpoint="best").module.head.kernel[...], best["head/kernel"]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "nowhere"], "nowhere does not exist"),
        (["--config.learningrate=1"], "Did you mean 'learning_rate'"),
        (["--config.inputs.num_frames=6"], "frame count 6 is not a multiple of 4"),
        (["--config.accumulation_steps=3"], "multiple of 3"),
        (["--config.fsdp=2"], "does not divide the 1 device"),
        (
            [
                "--config",
                "vivit/kinetics400",
                f"--config.init.source={VIT}",
                "--config.backbone.mlp_width=24",
                "--config.backbone.size=B",
                "--config.backbone.num_heads=4",
            ],
            "has depth=2, but the model asks for 12",
        ),
        (["--config", "vivit/epic_kitchens"], "--config.init.source=PATH"),
    ],
)
def test_mistakes_stop_before_anything_is_compiled_or_written(
    command, videos, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.delattr("vidjax.training.step.Learner.initial_state")
    assert (
        message
        in command(
            "train", *flags(), "--data", videos, "--workdir", tmp_path / "runs" / "a", *arguments, status=1
        ).err
    )
    assert not (tmp_path / "runs").exists()


def test_a_workdir_with_something_else_in_it_is_left_alone(command, run_copy, videos, tmp_path):
    other = shutil.copytree(videos, tmp_path / "other")
    shutil.copy(other / "train" / "up" / "000.mp4", other / "train" / "down" / "000.mp4")
    before = snapshot(tmp_path)
    for arguments, message in [
        ([*flags(seed=1), "--data", videos, "--workdir", run_copy], "seed: 0 -> 1"),
        ([*flags(), "--config.augment=None", "--data", videos, "--workdir", run_copy], "augment"),
        (
            [*flags(), "--data", other, "--workdir", run_copy],
            "1 of the run's 24 examples are gone or changed",
        ),
        ([*flags(num_steps=5), "--data", videos, "--workdir", run_copy], "already at step 12"),
        ([*flags(), "--data", videos, "--workdir", other], "not a vidjax run"),
    ]:
        assert message in command("train", *arguments, status=1).err
    assert snapshot(tmp_path) == before


def test_convert_keeps_the_sources_logits_names_and_pixel_range(command, videos, tmp_path):
    source = REFERENCE / "torch_vits" / "timm"
    (tmp_path / "names.txt").write_text("\ufeffa\r\nb\r\nc\r\nd\r\ne\r\n", encoding="utf-8")
    arguments = [
        "convert",
        *FROM_VIT,
        "--config.inputs.num_frames=2",
        "--source",
        source,
        "--output",
        tmp_path / "model",
        "--classes",
        tmp_path / "names.txt",
    ]
    command(*arguments)
    model, io = vidjax.load(tmp_path / "model"), np.load(source / "io.npz")
    assert_close(model.module(np.repeat(io["inputs"][:, None], 2, axis=1)), io["logits"], 1e-4)
    assert model.description.inputs.mean == (0.485, 0.456, 0.406)
    assert model.predict(videos / "test" / "up")[0].prediction in model.class_names == list("abcde")
    assert "already exists" in command(*arguments, status=1).err


def test_a_conversion_with_untrained_layers_names_no_class_but_embeds(command, videos, tmp_path):
    command(
        "convert",
        *FROM_VIT,
        "--config.backbone.variant=factorised_encoder",
        "--source",
        VIT,
        "--output",
        tmp_path / "model",
    )
    assert "has no head" in command("predict", tmp_path / "model", videos / "test", status=1).err
    command("embed", tmp_path / "model", videos / "test", "--output", tmp_path / "features.npz")
    stored = np.load(tmp_path / "features.npz")
    chex.assert_shape(stored["features"], (4, 16))
    assert_close(vidjax.load(tmp_path / "model").embed(stored["paths"][2]), stored["features"][2:3], 1e-6)


def test_a_saved_model_predicts_as_its_run_and_imports_only_what_is_trusted(
    command, trained, videos, tmp_path
):
    vidjax.load(trained).save(tmp_path / "model")
    assert (
        command("predict", tmp_path / "model", videos / "test").out
        == command("predict", trained, videos / "test").out
    )
    record = json.loads((tmp_path / "model" / "model.json").read_text())
    assert record["backbone"]["class"] == "vivit_jax.ViViT"
    for change, message in [
        ({"backbone": {"class": "my_models.Net"}}, "--trust my_models"),
        ({"backbone": {"class": "vidjax.cli.main"}}, "where a Module belongs"),
        ({"class_names": ["a", "b"]}, "but the model needs"),
        ({"version": 3}, "Upgrade vidjax"),
    ]:
        (tmp_path / "model" / "model.json").write_text(json.dumps(record | change))
        assert message in command("predict", tmp_path / "model", videos / "test", status=1).err


def test_configs_lists_variants_and_shows_fields(command):
    assert ":factorised_dot_product" in command("configs").out
    assert "inputs.crop_size = 224" in command("configs", "--config", "vivit/finetune:full_size").out


@pytest.mark.parametrize(
    ("arguments", "unwanted"), [(["--help"], "jax"), (["predict", "{run}", "{video}"], "tensorflow")]
)
def test_commands_import_only_what_they_need(trained, videos, arguments, unwanted):
    arguments = [argument.format(run=trained, video=videos / "test" / "up") for argument in arguments]
    program = f"import atexit, sys; atexit.register(lambda: print({unwanted!r} in sys.modules))\n"
    program += "import vidjax.__main__"
    result = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    assert (result.returncode, result.stderr, result.stdout.split()[-1]) == (0, "", "False")


ABANDONED_READ = """
import asyncio
from vidjax import cli

async def read():
    try:
        await asyncio.sleep(0)
    except BaseException as error:  # As Orbax does.
        raise Exception("while reading") from error

class Faulty:
    def __del__(self):
        raise ValueError("another fault")

cli._hide_repeated_failures()
read().send(None)
Faulty()
"""


def test_reads_that_orbax_abandons_print_nothing_but_other_faults_do():
    printed = subprocess.run([sys.executable, "-c", ABANDONED_READ], capture_output=True, text=True).stderr
    assert "ValueError: another fault" in printed
    assert "while reading" not in printed
