import unicodedata

import pytest

from vidjax import UserError
from vidjax.data import Data
from vidjax.data.sources import open_dataset


def dataset(root, *files):
    for file in files:
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).write_text(file)
    return open_dataset(Data(str(root)), "video")


def labelled(examples):
    return [(example.name, *example.labels) for example in examples]


def test_splits_in_their_usual_spellings_share_one_class_table(tmp_path):
    data = dataset(
        tmp_path,
        "Train/a/1.mp4",
        "Train/b/2.MOV",
        "Train/c/deep/3.webm",
        "validation/c/4.mp4",
        "test/loose.mp4",
    )
    train, validation = data.train_and_validation()
    assert data.class_names == ("a", "b", "c")
    assert labelled(train) == [("1.mp4", "a"), ("2.MOV", "b"), ("3.webm", "c")]
    assert labelled(validation) == [("4.mp4", "c")]


def test_clutter_is_no_class_and_no_video(tmp_path, caplog):
    clutter = [
        "a/._1.mp4",
        "a/.DS_Store",
        "a/Thumbs.db",
        "__MACOSX/a/._1.mp4",
        ".git/x/1.mp4",
        "notes/read.txt",
        "stray.mp4",
    ]
    data = dataset(tmp_path, "a/1.mp4", "b/1.mp4", *clutter)
    assert labelled(data.splits["all"]) == [("1.mp4", "a"), ("1.mp4", "b")]
    assert "stray.mp4" in caplog.text
    assert "1 .txt" in caplog.text


def test_a_class_may_be_called_train(tmp_path):
    assert dataset(tmp_path, "car/1.mp4", "train/1.mp4").class_names == ("car", "train")


def test_numbers_sort_as_numbers_and_accents_match(tmp_path):
    data = dataset(tmp_path, "10/1.mp4", "2/1.mp4", "007/1.mp4", unicodedata.normalize("NFD", "café/1.mp4"))
    assert data.class_names == ("2", "007", "10", "café")


def test_links_are_followed_once(tmp_path):
    dataset(tmp_path, "elsewhere/1.mp4", "data/a/2.mp4")
    (tmp_path / "data/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/a/loop").symlink_to(tmp_path / "data")
    assert labelled(dataset(tmp_path / "data").splits["all"]) == [("2.mp4", "a"), ("1.mp4", "b")]


@pytest.mark.parametrize("files", [["1.mp4", "2.mp4"], ["train/1.mp4", "train/2.mp4", "val/3.mp4"]])
def test_files_in_no_class_folder_are_unlabelled(tmp_path, files):
    data = dataset(tmp_path, *files)
    assert data.class_names == ()
    assert [labelled(part) for part in data.train_and_validation()] == [[("1.mp4",), ("2.mp4",)], []]


def test_neither_thumbnails_nor_a_stray_gif_change_what_the_data_is(tmp_path):
    assert labelled(
        dataset(tmp_path / "v", "a/1.mp4", "a/1.jpg", "a/2.jpg", "b/3.mp4", "b/3.jpg").splits["all"]
    ) == [("1.mp4", "a"), ("3.mp4", "b")]
    assert labelled(dataset(tmp_path / "i", "a/1.jpg", "a/2.gif", "b/3.png").splits["all"]) == [
        ("1.jpg", "a"),
        ("3.png", "b"),
    ]


def test_test_stands_in_for_a_missing_validation_split(tmp_path, caplog):
    train, validation = dataset(
        tmp_path, "train/a/1.mp4", "train/a/2.mp4", "test/a/3.mp4"
    ).train_and_validation()
    assert (len(train), labelled(validation)) == (2, [("3.mp4", "a")])
    assert "using test" in caplog.text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "does not exist"),
        (["a/1.txt"], "It holds only: 1 .txt"),
        (["train/a/1.mp4", "val/a/1.mp4", "validation/a/1.mp4"], "both val and validation"),
        (["val/a/1.mp4"], "no train split"),
    ],
)
def test_folders_that_cannot_be_trained_on(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        dataset(tmp_path / "data", *files).train_and_validation()


def layout(data):
    """Each split's number of examples, and the classes."""
    return {split: len(examples) for split, examples in data.splits.items()}, data.class_names


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("train_set", "val_set"),
        ("TrainSet", "ValidationSet"),
        ("Training Data", "Validation Data"),
        ("videos_train", "videos_val"),
        ("train2017", "val2017"),
        ("1_train", "2_dev"),
        ("k400-train", "k400-val"),
        ("seg_train/seg_train", "seg_val/seg_val"),
        ("train/videos", "val/videos"),
        ("download/pets/train", "download/pets/valid"),
    ],
)
def test_split_folders_are_not_classes(tmp_path, train, val):
    files = [f"{train}/cat/1.mp4", f"{train}/dog/2.mp4", f"{val}/cat/3.mp4"]
    data = dataset(tmp_path, *files)
    assert layout(data) == ({"train": 2, "val": 1}, ("cat", "dog"))
    assert [example.path for example in data.for_evaluation("all")] == [
        f"{tmp_path}/{file}" for file in files
    ]


@pytest.mark.parametrize(
    "classes", [("bus", "car", "train"), ("dog training", "driving test"), ("lava", "lava flow", "x", "y")]
)
@pytest.mark.parametrize("inner", ["{}/1.mp4", "{}/day/1.mp4", "{}/clip/1.jpg", "{}/1.jpg"])
@pytest.mark.parametrize("splits", [[""], ["train/", "val/"]])
def test_classes_may_be_named_like_splits_or_flow(tmp_path, classes, inner, splits):
    data = dataset(tmp_path, *(split + inner.format(name) for split in splits for name in classes))
    assert data.class_names == classes
    assert [len(examples) for examples in data.splits.values()] == [len(classes)] * len(splits)


def test_splits_within_classes_of_which_one_is_train(tmp_path):
    data = dataset(
        tmp_path, *(f"{name}/{split}/1.mp4" for name in ("car", "train") for split in ("train", "test"))
    )
    assert layout(data) == ({"train": 2, "test": 2}, ("car", "train"))


def test_folders_beside_the_splits_are_left_out_aloud(tmp_path, caplog):
    data = dataset(tmp_path, "train/1.mp4", "val/2.mp4", "mine/3.mp4")
    assert layout(data) == ({"train": 1, "val": 1}, ())
    assert "mine/3.mp4" in caplog.text


def test_a_class_file_settles_an_ambiguous_layout(tmp_path):
    with pytest.raises(UserError, match="train beside car, which could be splits or classes"):
        dataset(tmp_path / "data", "car/day/1.mp4", "train/day/2.mp4")
    (tmp_path / "names.txt").write_text("car\ntrain\n")
    data = open_dataset(Data(str(tmp_path / "data"), classes=str(tmp_path / "names.txt")), "video")
    assert labelled(data.splits["all"]) == [("1.mp4", "car"), ("2.mp4", "train")]


def test_a_class_without_the_splits_of_the_others_is_named(tmp_path):
    with pytest.raises(UserError, match="dog holds files that are in no split"):
        dataset(tmp_path, "cat/train/1.mp4", "cat/test/2.mp4", "dog/3.mp4")


@pytest.mark.parametrize(
    ("rgb", "flows"),
    [
        ("{name}/{clip}", ["{name}/{clip}/flow"]),
        ("{name}/{clip}", ["{name}/{clip}/u", "{name}/{clip}/v"]),
        ("{name}/{clip}", ["{name}/{clip}_flow"]),
        ("{name}/{clip}/rgb", ["{name}/{clip}/flow_x", "{name}/{clip}/flow_y"]),
        ("rgb/{name}/{clip}", ["flow/{name}/{clip}"]),
        ("jpegs_256/{name}/{clip}", ["tvl1_flow/u/{name}/{clip}", "tvl1_flow/v/{name}/{clip}"]),
        ("train/rgb/{name}/{clip}", ["train/optical_flow/{name}/{clip}"]),
        ("train/{name}/{clip}", ["train_flow/{name}/{clip}"]),
    ],
)
def test_optical_flow_folders_are_no_examples(tmp_path, rgb, flows):
    clips = [{"name": name, "clip": f"{name}{number}"} for name in ("cat", "dog") for number in (1, 2)]
    folders = [folder.format(**clip) for folder in (rgb, *flows) for clip in clips]
    data = dataset(tmp_path, *(f"{folder}/{frame}.jpg" for folder in folders for frame in (1, 2)))
    assert [(example.path, *example.labels) for example in data.training_examples] == [
        (f"{tmp_path}/{rgb.format(**clip)}", clip["name"]) for clip in clips
    ]
