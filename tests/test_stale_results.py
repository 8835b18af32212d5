"""Runs and prepared datasets go by their videos' content, and no command loses a user's file."""

import json
import shutil

import chex
import numpy as np
import pytest
from PIL import Image

import vidjax
from tests import jobs
from tests.recordings import remux
from tests.support import final_weights, flags, snapshot, table, train
from vidjax import UserError
from vidjax.data.sources import open_dataset
from vidjax.data.synthetic import drifting_shape, write_video


@pytest.fixture
def unsplit(videos, tmp_path):
    return shutil.copytree(videos / "train", tmp_path / "unsplit")


def replace(path):
    write_video(path, drifting_shape("up", np.random.default_rng(list(path.name.encode()))))


def scored(model, data):
    dataset = open_dataset(data, "video")
    return set(dataset.identities(model.evaluate(dataset).examples))


def test_a_run_resumes_exactly_after_its_files_are_renamed_and_retagged(trained, run_copy, videos, tmp_path):
    folder = shutil.copytree(videos, tmp_path / "data")
    for path in list(folder.glob("train/*/*")):
        remux(path, path.with_name(f"{100 - int(path.stem)}.mkv"))
        path.unlink()
    shutil.rmtree(run_copy / "checkpoints" / "12")
    train(folder, run_copy)
    chex.assert_trees_all_equal(final_weights(run_copy), final_weights(trained))


def test_a_run_refuses_a_replaced_video(run_copy, videos, tmp_path):
    folder = shutil.copytree(videos, tmp_path / "data")
    replace(folder / "train/up/003.mp4")
    with pytest.raises(UserError, match=r"1 of the run's 24 examples are gone or changed .*up/003\.mp4"):
        train(folder, run_copy)


def test_a_run_accepts_the_repair_of_its_broken_files(videos, tmp_path):
    folder = shutil.copytree(videos, tmp_path / "data")
    (folder / "train/up/000.mp4").write_bytes(b"")
    damaged = bytearray((folder / "train/up/001.mp4").read_bytes())
    damaged[800:3000] = bytes(2200)  # Its header is whole, so only decoding shows this.
    (folder / "train/up/001.mp4").write_bytes(damaged)
    train(folder, tmp_path / "run")
    shutil.copytree(videos, folder, dirs_exist_ok=True)
    train(folder, tmp_path / "run", num_steps=13)
    model = vidjax.load(tmp_path / "run")
    assert model.evaluate(folder, "train").metrics["num_trained_on"] == 24


def test_what_was_trained_on_follows_the_model(unsplit, videos, tmp_path, command):
    train(unsplit, tmp_path / "a", label_fraction=0.5)
    first = open_dataset(unsplit, "video")
    trained, held_out = (set(first.identities(part)) for part in first.train_and_validation())
    assert scored(vidjax.load(tmp_path / "a"), unsplit) == held_out

    for path in videos.glob("val/*/*"):
        shutil.copy(path, unsplit / path.parent.name / f"new{path.name}")
    vidjax.load(tmp_path / "a").save(tmp_path / "saved")
    command("convert", *flags(), "--source", tmp_path / "saved", "--output", tmp_path / "converted")
    (unsplit / "up").rename(unsplit / "rising")  # So the head is dropped.
    train(unsplit, tmp_path / "b", init__source=str(tmp_path / "converted"))
    second = scored(vidjax.load(tmp_path / "b"), unsplit)
    assert len(second) >= 4
    assert not second & trained


def test_a_new_folder_with_the_same_names_is_scored_whole(trained, unsplit):
    for number, path in enumerate(unsplit.glob("*/*")):
        write_video(path, drifting_shape(path.parent.name, np.random.default_rng(100 + number)))
    assert vidjax.load(trained).evaluate(unsplit).metrics["num_examples"] == 24


def test_a_recording_in_two_splits_stops_training_unless_it_is_allowed(videos, tmp_path, command):
    folder = shutil.copytree(videos, tmp_path / "data")
    remux(folder / "train/up/002.mp4", folder / "val/up/twin.mkv")
    pair = rf"{folder}/train/up/002.mp4 \(train\) and {folder}/val/up/twin.mkv \(val\)"
    with pytest.raises(UserError, match=pair):
        train(folder, tmp_path / "run")
    assert not (tmp_path / "run").exists()
    assert "in more than one split: 1" in command("check", folder, status=1).out
    train(folder, tmp_path / "run", allow_duplicates=True)
    metrics = vidjax.load(tmp_path / "run").evaluate(folder).metrics
    assert (metrics["num_examples"], metrics["num_trained_on"]) == (9, 1)


def test_prepare_accepts_renamed_videos_and_refuses_replaced_ones(trained, unsplit, tmp_path, command):
    command("prepare", unsplit, tmp_path / "prepared")
    before = snapshot(tmp_path / "prepared")
    (unsplit / "up/000.mp4").rename(unsplit / "up/last.mp4")
    command("prepare", unsplit, tmp_path / "prepared")
    replace(unsplit / "up/001.mp4")
    assert "holds other data" in command("prepare", unsplit, tmp_path / "prepared", status=1).err
    assert snapshot(tmp_path / "prepared") == before
    with pytest.raises(UserError, match="no example that the model was not trained on"):
        vidjax.load(trained).evaluate(tmp_path / "prepared")


def test_check_tells_how_far_a_blurred_frame_gives_the_label_away(videos, tmp_path, command):
    rng = np.random.default_rng(0)
    for number in range(12):
        tint = np.eye(3, dtype=np.uint8)[number % 2] * 120
        write_video(tmp_path / "ab"[number % 2] / f"{number}.mp4", drifting_shape("up", rng, 4) // 2 + tint)
    write_video(tmp_path / "a" / "blank.mp4", np.full((4, 32, 32, 3), (130, 20, 20), np.uint8))
    printed = command("check", tmp_path).out
    assert "names the class of 100% of 13 training examples; chance is 54%" in printed
    assert "from backgrounds alone" in printed
    assert f"blank: 1\n  {tmp_path}/a/blank.mp4" in printed
    assert "from backgrounds alone" not in command("check", videos).out


@pytest.mark.parametrize("name", ["evaluate", "embed", "report", "preview"])
def test_a_command_replaces_only_its_own_unchanged_output(name, trained, videos, tmp_path, command):
    arguments, file = {
        "evaluate": ([trained, "--data", videos, "--output", tmp_path], "predictions.csv"),
        "embed": ([trained, videos / "test", "--output", tmp_path / "a.npz"], "a.npz"),
        "report": ([trained, "--output", tmp_path / "a.html"], "a.html"),
        "preview": ([*flags(), "--data", videos, "--output", tmp_path / "a.png"], "a.png"),
    }[name]
    (tmp_path / file).write_text("mine")
    assert "nothing was overwritten" in command(name, *arguments, status=1).err
    assert snapshot(tmp_path) == {tmp_path / file: b"mine"}
    (tmp_path / file).unlink()
    command(name, *arguments)
    command(name, *arguments)
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes() + b"my note")
    before = snapshot(tmp_path)
    assert "has been changed since" in command(name, *arguments, status=1).err
    assert snapshot(tmp_path) == before


def test_an_output_is_never_an_input(trained, videos, tmp_path, command):
    command("evaluate", trained, "--data", videos, "--output", tmp_path)
    rows = table(tmp_path)
    again = ["--data", tmp_path / "predictions.csv", "--split", "all", "--output", tmp_path]
    assert "is an input of this command" in command("evaluate", trained, *again, status=1).err
    assert table(tmp_path) == rows


@pytest.mark.slow
def test_a_failed_write_keeps_the_last_good_output(trained, videos, tmp_path, command):
    arguments = ["embed", trained, videos / "train", "--output", tmp_path / "a.npz"]
    command(*arguments)
    before = snapshot(tmp_path)
    job = jobs.start_on_a_full_disk(*arguments, largest_file=4096)
    assert "File too large" in jobs.finish(job, status=1)[1]
    assert snapshot(tmp_path) == before


def test_outputs_do_not_join_the_dataset_that_they_land_in(trained, tmp_path, command, monkeypatch):
    for name in "ab":
        (tmp_path / name).mkdir()
        Image.fromarray(drifting_shape("up", np.random.default_rng(ord(name)))[0]).save(
            f"{tmp_path}/{name}/1.jpg"
        )
    monkeypatch.chdir(tmp_path)
    command("predict", trained, "a/1.jpg", "--draw")
    command("preview", *flags(), "--data", ".", "--output", "a/preview.png")
    dataset = open_dataset(tmp_path, "video")
    assert (dataset.class_names, len(dataset.training_examples)) == (("a", "b"), 2)


@pytest.mark.parametrize(
    "name", ["vidjax.__main__.X", "vidjax.cli.main", "vidjax.data.VideoClips", "os.system"]
)
def test_a_models_file_names_only_classes_of_the_expected_kind(name, run_copy, capsys):
    record = json.loads((run_copy / "run.json").read_text())
    record["model"]["backbone"]["class"] = name
    (run_copy / "run.json").write_text(json.dumps(record))
    with pytest.raises(UserError, match=f"it names (the class )?{name}"):
        vidjax.load(run_copy)
    assert "usage" not in capsys.readouterr().err
