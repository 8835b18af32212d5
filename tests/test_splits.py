"""No recording is on both sides of a split, whatever is done to the files."""

import itertools
import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests.recordings import reencode, remux
from vidjax import UserError
from vidjax.data import Data, Dataset, Example, from_arrays
from vidjax.data.recordings import Fingerprint
from vidjax.data.sources import open_dataset
from vidjax.data.splits.history import NO_HISTORY
from vidjax.data.splits.similarity import near_pairs
from vidjax.data.synthetic import drifting_shape, write_video

CLASSES = ("left", "right", "up")


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Fifteen videos of each class, named `<class>/<class><number>.mp4`."""
    root, rng = tmp_path_factory.mktemp("originals"), np.random.default_rng(0)
    for name, number in itertools.product(CLASSES, range(15)):
        write_video(root / name / f"{name}{number}.mp4", drifting_shape(name, rng, 16))
    return root


def copy_of(originals, folder, numbers=range(10)):
    for name, number in itertools.product(CLASSES, numbers):
        (folder / name).mkdir(parents=True, exist_ok=True)
        shutil.copy(originals / name / f"{name}{number}.mp4", folder / name)
    return folder


def read(folder, **options):
    return open_dataset(Data(str(folder), **options), "video")


def counts(examples):
    return Counter(example.labels[0] for example in examples)


def after_training(dataset, examples, history=NO_HISTORY, *, uses_labels=True):
    return history.after_training_on(dataset.identities(examples), uses_labels=uses_labels, uses_sound=False)


def test_the_hold_out_is_stratified_announced_and_the_same_under_other_names(originals, tmp_path, caplog):
    folder = copy_of(originals, tmp_path)
    for name, kept in (("right", 2), ("up", 1)):
        for path in sorted((folder / name).iterdir())[kept:]:
            path.unlink()
    train, validation = (dataset := read(folder)).train_and_validation()
    assert counts(validation) == {"left": 2, "right": 1}
    assert len({*train, *validation}) == len(train) + len(validation) == 13
    assert "holding out 3 of 13" in caplog.text
    expected = set(dataset.identities(validation))
    for number, path in enumerate(sorted(folder.glob("*/*"), reverse=True)):
        path.rename(path.with_name(f"{number}.mp4"))
    renamed = read(folder)
    assert set(renamed.identities(renamed.train_and_validation()[1])) == expected


@pytest.mark.parametrize("seed", range(6))
def test_nothing_leaks_as_files_are_renamed_copied_remuxed_added_and_removed(originals, tmp_path, seed):
    rng, folder = random.Random(seed), copy_of(originals, tmp_path)
    origin = {path: path.stem for path in folder.glob("*/*")}
    spare = [originals / name / f"{name}{number}.mp4" for name in CLASSES for number in range(10, 15)]
    names = (f"file{number}" for number in itertools.count())

    def change_something(actions):
        path, action = rng.choice(sorted(origin)), rng.choice(actions)
        new = path.with_stem(next(names))
        if action == "add":
            source = spare.pop(rng.randrange(len(spare)))
            origin[Path(shutil.copy(source, folder / source.parent.name / source.name))] = source.stem
        elif action == "copy":
            origin[Path(shutil.copy(path, new))] = origin[path]
        elif action == "re-encode":
            origin[reencode(path, new.with_suffix(".mp4"), rng.choice([48, 64, 96]))] = origin[path]
        else:
            if action == "rename":
                origin[Path(shutil.copy(path, new))] = origin[path]
            if action == "remux":
                origin[remux(path, new.with_suffix(rng.choice([".mov", ".mp4"])))] = origin[path]
            del origin[path]
            path.unlink()

    def origins(examples):
        return {origin[Path(example.path)] for example in examples}

    history, trained = NO_HISTORY, set()
    for _ in range(2):  # A run, and then another that starts from it.
        for _ in range(8):
            change_something(["add", "copy", "rename", "remux", "re-encode"])
        train, validation = (dataset := read(folder)).train_and_validation(history)
        trained |= origins(train)
        assert validation
        assert not origins(validation) & trained
        history = after_training(dataset, train, history)
        assert dataset.for_evaluation("val", history) == validation
    for _ in range(8):
        change_something(["add", "copy", "rename", "remux", "remove"])
    assert origins(read(folder).for_evaluation("val", history)) == set(origin.values()) - trained


def test_copies_are_kept_together_and_named(originals, tmp_path, caplog):
    folder = copy_of(originals, tmp_path)
    for path in list(folder.glob("*/*")):
        shutil.copy(path, path.with_stem(f"{path.stem} (1)"))
    train, validation = read(folder).train_and_validation()
    assert counts(validation) == dict.fromkeys(CLASSES, 4)
    assert not {Path(e.path).read_bytes() for e in train} & {Path(e.path).read_bytes() for e in validation}
    assert "60 examples in 30 group(s) are identical copies" in caplog.text


def clips_in_scenes(num_scenes, clips_in_each):
    """Each scene shows each class. The camera drifts a little between clips."""
    rng, arrays, labels, scenes = np.random.default_rng(0), [], [], []
    for scene in range(num_scenes):
        background = rng.uniform(0, 200, (4, 4, 3)).repeat(16, 0).repeat(16, 1)
        for name, _ in itertools.product(CLASSES[:2], range(clips_in_each)):
            moved = np.roll(background, rng.integers(2, size=2), (0, 1)) * rng.uniform(0.9, 1.1)
            arrays.append(np.uint8(0.85 * moved + 0.15 * drifting_shape(name, rng, 8)))
            labels.append(name)
            scenes.append(scene)
    return from_arrays(arrays, labels), lambda examples: {scenes[int(e.path.split()[1])] for e in examples}


def test_the_clips_of_one_scene_stay_on_one_side():
    dataset, scenes_of = clips_in_scenes(10, 3)
    train, validation = dataset.train_and_validation()
    assert counts(validation) == {"left": 6, "right": 6}
    assert not scenes_of(train) & scenes_of(validation)


def test_videos_of_a_single_scene_still_get_a_hold_out(caplog):
    dataset, _ = clips_in_scenes(1, 10)
    assert counts(dataset.train_and_validation()[1]) == {"left": 2, "right": 2}
    assert "had to be parted" in caplog.text


def test_distinct_sounds_get_their_fifth_and_a_resampled_copy_follows_its_original():
    rng, times = np.random.default_rng(0), np.arange(8000) / 16000

    def melody():
        pitches = np.repeat(rng.uniform(200, 2500, 10), 800)
        return np.float32(np.sin(2 * np.pi * pitches * times) * np.repeat(rng.uniform(0.2, 1, 10), 800))

    sounds = [melody() for _ in range(20)]
    noisy = [np.float32(0.7 * sound + rng.normal(0, 0.001, len(sound))) for sound in sounds]
    train, validation = from_arrays(sounds + noisy, list("ab" * 20), rate=16000).train_and_validation()
    held_out, trained = ({int(e.path.split()[1]) % 20 for e in part} for part in (validation, train))
    assert counts(validation) == {"a": 4, "b": 4}
    assert not held_out & trained


def test_copies_are_found_among_many_without_comparing_all_pairs():
    rng, count = np.random.default_rng(0), 20_000
    layouts, hashes = rng.integers(3, 253, (count, 48)), rng.integers(256, size=(count, 32))
    layouts[-100:] = layouts[:100] + rng.integers(-2, 3, (100, 48))
    hashes[-100:] = hashes[:100] ^ (rng.random((100, 32)) < 0.5)
    copies, _ = near_pairs(Fingerprint(np.uint8(hashes), np.uint8(layouts)))
    assert set(map(tuple, np.sort(copies.T).tolist())) == {(row, count - 100 + row) for row in range(100)}


def test_a_pattern_names_the_groups(originals, tmp_path):
    folder = copy_of(originals, tmp_path)
    train, validation = read(folder, group_pattern=r"(\d+)\.mp4").train_and_validation()
    assert counts(validation) == dict.fromkeys(CLASSES, 2)
    assert len({example.group for example in validation}) == 2
    assert not {example.group for example in validation} & {example.group for example in train}
    with pytest.raises(UserError, match=r"does not match .*left0\.mp4"):
        read(folder, group_pattern="subject")


@pytest.mark.parametrize("has_splits", [False, True])
def test_folds_are_disjoint_whole_stratified_and_grouped(originals, tmp_path, has_splits):
    folder = copy_of(originals, tmp_path / "train" if has_splits else tmp_path, range(8))
    copy_of(originals, tmp_path / "val" if has_splits else tmp_path, range(8, 10))
    if has_splits:
        copy_of(originals, tmp_path / "test", [10])
    shutil.copy(folder / "up" / "up0.mp4", folder / "up" / "twin.mp4")
    seen = []
    for fold in range(1, 6):
        train, validation = (dataset := read(tmp_path, fold=fold)).train_and_validation()
        assert len(train) + len(validation) == 31
        assert not set(dataset.identities(train)) & set(dataset.identities(validation))
        assert set(counts(validation)) == set(CLASSES)
        assert len(dataset.splits.get("test", ())) == 3 * has_splits
        seen += [example.path for example in validation]
    assert len(seen) == len(set(seen)) == 31


def test_folds_that_cannot_be_made_are_refused(originals):
    with pytest.raises(UserError, match="from 1 to 5"):
        read(originals, fold=6)
    with pytest.raises(UserError, match=r"3 group\(s\) .* too few for 5 folds"):
        read(originals, fold=1, group_pattern=r"(left|right|up)\d")


def test_every_segment_of_a_trained_recording_counts_as_trained(originals):
    def segments(*starts):
        paths = sorted(originals.glob("*/*"))
        examples = [Example(str(path), (path.parent.name,), start, 0.5) for path in paths for start in starts]
        return Dataset("segments", {"all": examples}, CLASSES)

    train, validation = (dataset := segments(0.0)).train_and_validation()
    scored = segments(0.0, 0.2).for_evaluation("val", after_training(dataset, train))
    assert sorted(example.path for example in scored) == sorted(2 * [item.path for item in validation])


def test_a_given_split_leaves_out_what_was_trained_on(originals, tmp_path, caplog):
    dataset = read(copy_of(originals, tmp_path / "first", range(5)))
    history = after_training(dataset, dataset.training_examples)
    copy_of(originals, tmp_path / "second" / "train", range(10, 12))
    copy_of(originals, tmp_path / "second" / "val", range(4, 6))
    scored = read(tmp_path / "second").for_evaluation("val", history)
    assert [example.file_name for example in scored] == ["left5.mp4", "right5.mp4", "up5.mp4"]
    assert "Leaving out 3 of 6 examples" in caplog.text


def test_videos_seen_without_labels_are_held_out_last_and_counted(originals):
    dataset = read(originals)
    examples = dataset.training_examples
    is_new = [example.file_name[-6:-4] in ("12", "13", "14") for example in examples]
    seen = [example for example, new in zip(examples, is_new, strict=True) if not new]
    history = after_training(dataset, seen, uses_labels=False)
    validation = dataset.train_and_validation(history)[1]
    assert len(validation) == 9
    assert dataset.count_seen(validation, history).get("num_pretrained_on", 0) < 3
    history = after_training(dataset, examples, uses_labels=False)
    assert dataset.count_seen(dataset.train_and_validation(history)[1], history) == {"num_pretrained_on": 9}


def test_a_smaller_labelled_subset_lies_within_a_larger(originals):
    dataset = read(originals)
    small, large = (dataset.labelled_subset(dataset.training_examples, part) for part in (0.01, 0.4))
    assert (counts(small), counts(large)) == (dict.fromkeys(CLASSES, 1), dict.fromkeys(CLASSES, 6))
    assert set(small) < set(large)
