import dataclasses

import numpy as np
import pytest

from vidjax import UserError
from vidjax.data import Data, from_arrays
from vidjax.data.sources import open_dataset
from vidjax.data.splits.assigning import deal_folds, hold_out, value_ranges
from vidjax.data.splits.grouping import Groups

CLIPS = list(np.random.default_rng(0).integers(256, size=(40, 2, 8, 8, 3), dtype=np.uint8))


@pytest.fixture
def read(tmp_path):
    def read(text, columns=(), **options):
        for name in "abc":
            (tmp_path / f"{name}.mp4").touch()
        (tmp_path / "table.csv").write_text(text)
        return open_dataset(Data(str(tmp_path / "table.csv"), **options), "video", columns)

    return read


def values(dataset):
    return [dict(example.values) for example in dataset.training_examples]


def test_negative_zero_and_whole_numbers(read):
    dataset = read("path,label\na.mp4,-1\nb.mp4,0\nc.mp4,2.5e3\n")
    assert values(dataset) == [{"label": -1}, {"label": 0}, {"label": 2500}]


def test_several_columns_are_numbers_whatever_they_are_called(read):
    dataset = read(
        "path;Duration;Top Speed\na.mp4;1,5;1\nb.mp4;1;1\n", None, label_column="top_speed, duration"
    )
    assert dataset.class_names == ("Top Speed", "Duration")
    assert values(dataset) == [{"Top Speed": 1, "Duration": 1.5}, {"Top Speed": 1, "Duration": 1}]
    assert not any(example.is_segment for example in dataset.training_examples)


def test_a_heading_with_a_comma_is_one_column(read):
    text = 'path,"mass, kg"\na.mp4,3\n'
    assert read(text, None, label_column="mass, kg").training_examples[0].labels == ("3",)
    assert values(read(text, ("mass, kg",))) == [{"mass, kg": 3}]


def test_a_models_columns_are_found_by_name(read):
    text = "path,label,Y,x\na.mp4,cat,2,1\n"
    assert values(read(text, ("x", "y"))) == values(read(text, ("x", "y"), label_column="y,x"))
    assert values(read(text, ("x", "y"))) == [{"x": 1, "y": 2}]
    with pytest.raises(UserError, match="'x' is needed"):
        read(text, ("x",), label_column="y")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a.mp4,1,\n", r"table.csv:2: y is empty"),
        ("a.mp4,1,2\nb.mp4,,\n", r"table.csv:3: the label is missing"),
        ("a.mp4,1,fast\n", "'fast', which is not a number"),
        ("a.mp4,1,1e60\n", "fits float32"),
        ("a.mp4,1,2\na.mp4,1,3\n", "other numbers"),
    ],
)
def test_bad_cells(read, rows, message):
    with pytest.raises(UserError, match=message):
        read(f"path,x,y\n{rows}", label_column="x,y")


def test_refusals_say_what_to_do(read):
    with pytest.raises(UserError, match=r"Regression.*--data-numeric"):
        read("path,label\na.mp4,0.5\n", None)
    with pytest.raises(UserError, match="no header"):
        read("a.mp4 -1\nb.mp4 2\n")


def test_arrays():
    def read(labels, columns=()):
        return values(open_dataset(from_arrays(CLIPS[:2], labels), "video", columns))

    assert read(np.array([-1e-7, 3.0])) == [{"label": -1e-7}, {"label": 3}]
    assert read([0, -2], ("speed",)) == [{"speed": 0}, {"speed": -2}]
    assert read(np.array([[2, 2], [0, -1]])) == [{"label_0": 2, "label_1": 2}, {"label_0": 0, "label_1": -1}]
    assert read({"x": [0, 1], "y": [1, 0]}) == [{"x": 0, "y": 1}, {"x": 1, "y": 0}]
    for labels in ([1.0, np.nan], {"x": [1, np.inf]}, {"x": [1, "fast"]}, ["cat", "dog"]):
        with pytest.raises(UserError, match=r"array [01]"):
            read(labels)


def test_a_changed_number_is_another_example():
    first, second = (from_arrays(CLIPS[:1], {"x": [number]}) for number in (1, 2))
    assert first.content_keys(first.training_examples) != second.content_keys(second.training_examples)


def test_the_hold_out_covers_the_range():
    dataset = from_arrays(CLIPS, {"same": [7] * 40, "x": range(40)})
    # Named groups, since tiny clips of noise can seem to share a scene.
    dataset = dataset.map_examples(lambda example: dataclasses.replace(example, group=example.path))
    _, held_out = dataset.train_and_validation()
    assert sorted(dict(example.values)["x"] // 5 for example in held_out) == list(range(8))


@pytest.mark.parametrize("num_groups", [5, 8, 14, 33, 140, 501])
@pytest.mark.parametrize("group_size", [1, 6])
def test_groups_with_one_value_each_are_split_evenly(num_groups, group_size):
    numbers = np.repeat(np.arange(num_groups), group_size)
    targets = np.random.default_rng(num_groups).lognormal(size=num_groups)[numbers]
    groups = Groups(numbers, value_ranges(numbers, targets[:, None]), [])
    none = np.zeros(len(numbers), bool)
    held_out = hold_out(groups, forbidden=none, avoided=none)
    assert abs(held_out.sum() / group_size - num_groups / 5) <= 1
    assert set(groups.classes[held_out]) == set(groups.classes)
    folds = deal_folds(groups, 5)
    assert np.ptp(np.bincount(folds)[1:]) <= group_size
