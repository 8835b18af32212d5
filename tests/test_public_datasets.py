"""Each paper config's own command, on a miniature of its dataset as that unpacks."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from PIL import Image

from vidjax import UserError
from vidjax.config import load_config, read_config_file, shipped_configs
from vidjax.data import Data
from vidjax.data.sources import open_dataset
from vidjax.data.tensorflow_import import import_tensorflow
from vidjax.training.experiment import Experiment

KINETICS_HEADER = "label,youtube_id,time_start,time_end,split\n"
FALLING = "Something falling like a feather or paper"
POURING = "Trying to pour something, but missing"


def write(root, files):
    """Text by path. Media is not opened here, so it needs no content."""
    for name, text in (files if isinstance(files, dict) else dict.fromkeys(files, "")).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())


def contents(dataset, root):
    """The classes, and each split's labels by path."""
    splits = {
        split: {str(Path(example.path).relative_to(root)): ";".join(example.labels) for example in examples}
        for split, examples in dataset.splits.items()
    }
    return dataset.class_names, splits


def kinetics400(root):
    replaced = "replacement/replacement_for_corrupted_k400/{}_000000_000010.mp4"
    splits = {
        "train": {"train/-aB3_dE5fG7_000012_000022.mp4": "zumba", replaced.format("b" * 11): "air drumming"},
        "val": {replaced.format("c" * 11): "zumba"},
        "test": {"test/ddddddddddd_000000_000010.mp4": "zumba"},
    }
    write(root, [path for split in splits.values() for path in split])
    write(root, ["train/bbbbbbbbbbb_000000_000010.mp4", "val/ccccccccccc_000000_000010.mp4", "readme.md"])
    rows = {
        "train": 'zumba,-aB3_dE5fG7,12,22,train\n"air drumming",bbbbbbbbbbb,0,10,train\n',
        "val": "zumba,ccccccccccc,0,10,val\n",
        "test": "zumba,ddddddddddd,0,10,test\n",
    }
    write(root, {f"annotations/{split}.csv": KINETICS_HEADER + text for split, text in rows.items()})
    return ("air drumming", "zumba"), splits


def kinetics600(root):
    splits = {
        "train": {
            "train/training dog/aaaaaaaaaaa_000000_000010.mp4": "training dog",
            "train/yoga/bbbbbbbbbbb_000000_000010.mp4": "yoga",
        },
        "val": {"val/yoga/ccccccccccc_000000_000010.mp4": "yoga"},
        "test": {"test/ddddddddddd_000000_000010.mp4": ""},
    }
    write(root, [path for split in splits.values() for path in split])
    write(root, ["train/yoga/._bbbbbbbbbbb_000000_000010.mp4"])
    unlabelled = "youtube_id,time_start,time_end,split\nddddddddddd,0,10,test\n"
    lists = {
        "train.txt": KINETICS_HEADER + "training dog,aaaaaaaaaaa,0,10,train\nyoga,bbbbbbbbbbb,0,10,train\n",
        "val.txt": KINETICS_HEADER + "yoga,ccccccccccc,0,10,validate\n",
        "test.csv": unlabelled,
        "kinetics600_holdout_test.csv": unlabelled,
    }
    write(root / "annotations", lists)
    return ("training dog", "yoga"), splits


def moments(root):
    top = "Moments_in_Time_Raw"
    splits = {
        "train": {
            f"{top}/training/clapping/getty-a.b_3.mp4": "clapping",
            f"{top}/training/adult+female+singing/yt--x_9.mp4": "adult+female+singing",
        },
        "val": {f"{top}/validation/clapping/vine-c.mp4": "clapping"},
    }
    write(root, [path for split in splits.values() for path in split])
    lists = {
        "moments_categories.txt": "clapping,0\npraying,1\nadult+female+singing,2\n",
        "trainingSet.csv": (
            "clapping/getty-a.b_3.mp4,clapping,4,0\nadult+female+singing/yt--x_9.mp4,adult+female+singing,3,1\n"
        ),
        "validationSet.csv": "clapping/vine-c.mp4,clapping,3,0\n",
        "README.txt": "Moments in Time\n",
        "license.txt": "For research.\n",
    }
    write(root / top, lists)
    return ("clapping", "praying", "adult+female+singing"), splits


def ssv1(root):
    top = "20bn-something-something-v1"
    write(root, [f"{top}/{video}/{frame:05}.jpg" for video in (1, 2, 30, 4) for frame in (1, 2)])
    lists = {
        "labels": f"{POURING}\nHolding something\n{FALLING}\n",
        "train": f"30;{FALLING}\n1;{POURING}\n",
        "validation": f"2;{POURING}\n",
        "test": "4\n",
    }
    write(root, {f"something-something-v1-{name}.csv": text for name, text in lists.items()})
    return (POURING, "Holding something", FALLING), {
        "train": {f"{top}/30": FALLING, f"{top}/1": POURING},
        "val": {f"{top}/2": POURING},
        "test": {f"{top}/4": ""},
    }


def ssv2(root):
    video = "20bn-something-something-v2/{}.webm".format
    write(root, map(video, (1, 2, 3)))
    lists = {
        "labels": {FALLING: "1", POURING: "0"},
        "train": [
            {"id": "1", "label": "pouring tea", "template": POURING.replace("something", "[something]")}
        ],
        "validation": [
            {"id": "2", "label": "a leaf", "template": FALLING.replace("Something", "[Something]")}
        ],
        "test": [{"id": "3"}],
    }
    write(root / "labels", {f"{name}.json": json.dumps(content) for name, content in lists.items()})
    write(root / "labels", {"test-answers.csv": f"3;{POURING}\n"})
    return (POURING, FALLING), {
        "train": {video(1): POURING},
        "val": {video(2): FALLING},
        "test": {video(3): POURING},
    }


def epic(root):
    video = "EPIC-KITCHENS/P01/videos/P01_{}.MP4".format
    write(root, map(video, (101, 11, 102)))
    header = "narration_id,participant_id,video_id,narration_timestamp,start_timestamp,stop_timestamp"
    header += ",start_frame,stop_frame"
    row = "\nP01_{0}_0,P01,P01_{0},,00:00:00.04,00:00:00.10,2,4".format
    labelled = header + ",narration,verb,verb_class,noun,noun_class"
    lists = {
        "EPIC_100_train.csv": labelled + row(101) + ",get tap,get,0,tap,0",
        "EPIC_100_validation.csv": labelled + row(11) + ",switch tap on,switch-on,1,tap,0",
        "EPIC_100_test_timestamps.csv": header + row(102),
        "EPIC_100_train_missing_timestamps_narrations.csv": "narration_id\nP01_101_0\n",
        "EPIC_100_verb_classes.csv": "id,key,instances,category\n0,take,[],a\n1,turn-on,[],b\n",
        "EPIC_100_noun_classes.csv": "id,key,instances,category\n0,tap,[],a\n",
        "EPIC_100_video_info.csv": "video_id,duration,fps,resolution\nP01_101,9,50,1920x1080\n",
        "UDA_annotations/EPIC_100_uda_source_train.csv": labelled,
    }
    write(root / "epic-kitchens-100-annotations", lists)
    return ("take tap", "turn-on tap"), {
        "train": {video(101): "take tap"},
        "val": {video(11): "turn-on tap"},
        "test": {video(102): ""},
    }


def ucf101(root):
    video = "{0}/v_{0}_g0{1}_c01.avi".format
    classes = ("Hammering", "HammerThrow")
    write(root / "UCF-101", [video(name, group) for name in classes for group in (1, 2, 3, 8)])
    lists = {"classInd.txt": "1 Hammering\r\n2 HammerThrow\r\n"}
    for fold in (1, 2, 3):
        lists[f"trainlist0{fold}.txt"] = f"{video(classes[0], 8)} 1\r\n{video(classes[1], 8)} 2\r\n"
        lists[f"testlist0{fold}.txt"] = f"{video(classes[1], fold)}\r\n"
    write(root / "UCF101TrainTestSplits-RecognitionTask" / "ucfTrainTestlist", lists)
    return classes, {
        "train": {f"UCF-101/{video(name, 8)}": name for name in classes},
        "test": {f"UCF-101/{video(classes[1], 1)}": classes[1]},
    }


def hmdb51(root):
    classes = ("brush_hair", "run")
    for name in classes:
        write(root / name, ["#20_a(b)_0.avi", "c_1.avi", "d_2.avi"])
        for fold in (1, 2, 3):
            text = "#20_a(b)_0.avi 1 \nc_1.avi 2 \nd_2.avi 0 \n"
            write(root, {f"testTrainMulti_7030_splits/{name}_test_split{fold}.txt": text})
    return classes, {
        "train": {f"{name}/#20_a(b)_0.avi": name for name in classes},
        "test": {f"{name}/c_1.avi": name for name in classes},
    }


def audioset(root):
    header = "# Created today\n# num_ytids=1\n# YTID, start_seconds, end_seconds, positive_labels\n"
    rows = {
        "balanced_train": '-zY9_xW8vU7, 30.000, 40.000, "/m/0a,/t/d9"\n',
        "unbalanced_train": 'bbbbbbbbbbb, 0.000, 10.000, "/t/d9"\n',
        "eval": 'ccccccccccc, 0.000, 10.000, "/m/0a"\n',
    }
    write(root, {f"{name}_segments.csv": header + row for name, row in rows.items()})
    write(
        root, {"class_labels_indices.csv": 'index,mid,display_name\n0,/m/0a,"Speech, male"\n1,/t/d9,Rain\n'}
    )
    splits = {
        "train": {"balanced/-zY9_xW8vU7.mp4": "Speech, male;Rain", "unbalanced/bbbbbbbbbbb.mp4": "Rain"},
        "val": {"eval/ccccccccccc.mp4": "Speech, male"},
    }
    write(root, [path for split in splits.values() for path in split])
    return ("Speech, male", "Rain"), splits


def modelnet40(root):
    classes = ("chair", "tv_stand")
    splits = {
        split: {f"{name}/{split}/{name}_000{number}.off": name for name in classes}
        for number, split in enumerate(("train", "test"), start=1)
    }
    write(root, [path for split in splits.values() for path in split])
    return classes, splits


def ade20k(root):
    splits = {}
    for split, folder in (("train", "training"), ("val", "validation")):
        image = f"images/{folder}/ADE_{split}_00000001.jpg"
        for name in (image, f"annotations/{folder}/ADE_{split}_00000001.png"):
            write(root, [name])
            Image.new("L", (4, 4), 2).save(root / name)
        splits[split] = {image: ""}
    table = "Idx\tRatio\tTrain\tVal\tName\n1\t0.2\t9\t1\twall\n2\t0.1\t6\t1\tbuilding, edifice\n"
    write(root, {"objectInfo150.txt": table, "sceneCategories.txt": "ADE_train_00000001 airport_terminal\n"})
    return ("unlabelled", "wall", "building, edifice"), splits


LAYOUTS = {layout.__name__: layout for layout in (kinetics400, kinetics600, moments, ssv1, ssv2, epic)}
LAYOUTS |= {"ucf101": ucf101, "hmdb51": hmdb51, "audioset": audioset}
LAYOUTS |= {"ModelNet40": modelnet40, "ADEChallengeData2016": ade20k}
SYNSETS = ("n01440764", "n02119789")


def data_of(config):
    return re.search(r"--data (\S+)", read_config_file(config)["__doc__"])[1]


def kind_of(config):
    return Experiment.from_config(load_config(config)).inputs.build().kind


PAPER_CONFIGS = [name for name in shipped_configs() if not re.search("small|demo|finetune", name)]


@pytest.mark.parametrize("config", [name for name in PAPER_CONFIGS if "imagenet" not in name])
def test_a_paper_configs_command_opens_its_dataset(config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = data_of(config)
    expected = LAYOUTS[data](tmp_path / data)
    dataset = open_dataset(data, kind_of(config))
    for examples in dataset.splits.values():
        assert all(Path(example.path).exists() for example in examples)
    classes, splits = expected
    found = {
        split: {Path(example.path).absolute(): ";".join(example.labels) for example in examples}
        for split, examples in dataset.splits.items()
    }
    assert dataset.class_names == classes
    assert found == {
        split: {tmp_path / data / path: label for path, label in labels.items()}
        for split, labels in splits.items()
    }


@pytest.mark.parametrize("layout", LAYOUTS.values())
def test_check_needs_no_model_to_recognise_a_dataset(layout, tmp_path):
    expected = layout(tmp_path)
    assert contents(open_dataset(tmp_path, None), tmp_path) == expected


def test_the_demos_command_trains_on_the_folder_that_it_writes():
    assert f"synthetic {data_of('vivit/demo')}\n" in read_config_file("vivit/demo")["__doc__"]


@pytest.mark.slow
def test_the_imagenet_configs_open_a_prepared_tfds(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    import_tensorflow()
    import tensorflow_datasets as tfds

    features = {
        "image": tfds.features.Image(encoding_format="jpeg"),
        "label": tfds.features.ClassLabel(names=SYNSETS),
        "file_name": tfds.features.Text(),
    }
    splits = {
        split: [(0, {"image": np.zeros((4, 4, 3), np.uint8), "label": label, "file_name": "a.JPEG"})]
        for split, label in (("train", 1), ("validation", 0), ("test", -1))
    }
    tfds.dataset_builders.store_as_tfds_dataset(
        "imagenet2012",
        "5.1.0",
        tfds.features.FeaturesDict(features),
        splits,
        data_dir=tmp_path,
        download_config=tfds.download.DownloadConfig(try_download_gcs=False),
    )
    for config in (name for name in PAPER_CONFIGS if "imagenet" in name):
        dataset = open_dataset(data_of(config), kind_of(config))
        labels = {split: examples[0].labels for split, examples in dataset.splits.items()}
        assert (dataset.class_names, labels) == (
            SYNSETS,
            {"train": SYNSETS[1:], "val": SYNSETS[:1], "test": ()},
        )


@pytest.mark.parametrize("release", ["kaggle", "devkit"])
def test_imagenets_validation_images_get_their_labels(release, tmp_path):
    top = "ILSVRC/Data/CLS-LOC/" if release == "kaggle" else ""
    splits = {
        "train": {f"{top}train/{name}/{name}_10.JPEG": name for name in SYNSETS},
        "val": {f"{top}val/ILSVRC2012_val_0000000{number}.JPEG": SYNSETS[2 - number] for number in (1, 2)},
        "test": {f"{top}test/ILSVRC2012_test_00000001.JPEG": ""},
    }
    write(tmp_path, [path for split in splits.values() for path in split])
    if release == "kaggle":
        text = "ImageId,PredictionString\nILSVRC2012_val_00000002,n01440764 1 2 3 4 n01440764 5 6 7 8\n"
        write(tmp_path, {"LOC_val_solution.csv": text + "ILSVRC2012_val_00000001,n02119789 1 2 3 4\n"})
    else:
        devkit = tmp_path / "ILSVRC2012_devkit_t12" / "data"
        write(devkit, {"ILSVRC2012_validation_ground_truth.txt": "1\n2\n"})
        synsets = np.array([(1, SYNSETS[1]), (2, SYNSETS[0])], [("ILSVRC2012_ID", "O"), ("WNID", "O")])
        scipy.io.savemat(devkit / "meta.mat", {"synsets": synsets})
    assert contents(open_dataset(tmp_path, "image"), tmp_path) == (SYNSETS, splits)


def test_epic_kitchens_frames_are_cut_by_their_numbers(tmp_path):
    epic(tmp_path)
    for video in list(tmp_path.rglob("*.MP4")):
        video.unlink()
        for folder in ("rgb_frames/{}", "flow_frames/{}/u", "flow_frames/{}/v"):
            frames = video.parents[1] / folder.format(video.stem)
            write(frames, [f"frame_{number:010}.jpg" for number in range(1, 7)])
    (example,) = open_dataset(tmp_path, "video").splits["train"]
    assert example.path.endswith("rgb_frames/P01_101")
    assert (example.storage.offset, example.storage.count, example.is_segment) == (1, 3, False)


def test_something_something_v1_with_renamed_frames_and_one_list(tmp_path):
    ssv1(tmp_path)
    (tmp_path / "20bn-something-something-v1").rename(tmp_path / "rawframes")
    dataset = open_dataset(tmp_path / "something-something-v1-validation.csv", "video")
    assert contents(dataset, tmp_path)[1] == {"val": {"rawframes/2": POURING}}


def test_a_users_own_list_wins_over_official_ones_below_it(tmp_path):
    kinetics400(tmp_path)
    write(tmp_path, {"train.csv": "path,label\ntest/ddddddddddd_000000_000010.mp4,mine\n"})
    assert open_dataset(tmp_path, "video").class_names == ("mine",)


@pytest.mark.parametrize(
    ("layout", "file", "text", "message"),
    [
        (ssv1, "something-something-v1-train.csv", "1;Holding\n", r"train.csv:1: the label 'Holding' is not"),
        (ssv1, "something-something-v1-train.csv", "1\n", r"train.csv:1: the class is missing"),
        (ssv1, "something-something-v1-train.csv", "", r"train.csv is empty"),
        (kinetics400, "annotations/val.csv", KINETICS_HEADER, r"val.csv has a header, but no rows"),
        (kinetics400, "annotations/train.csv", "", r"annotations/train.csv"),
        (moments, "Moments_in_Time_Raw/validationSet.csv", "\na.mp4\n", r"validationSet.csv:2: expected"),
    ],
)
def test_a_fault_in_an_official_list_is_named(tmp_path, layout, file, text, message):
    layout(tmp_path)
    write(tmp_path, {file: text})
    with pytest.raises(UserError, match=message):
        open_dataset(tmp_path, "video")


@pytest.mark.parametrize("recorded_rate", [None, 8000])
def test_dmvr_audio_keeps_its_pitch_and_length(tmp_path, recorded_rate):
    tf = import_tensorflow()
    rate = recorded_rate or 48_000
    record = tf.train.SequenceExample()
    record.context.feature["clip/label/index"].int64_list.value.append(0)
    if recorded_rate:
        record.context.feature["WAVEFORM/feature/sample_rate"].int64_list.value.append(rate)
    samples = record.feature_lists.feature_list["WAVEFORM/feature/floats"].feature.add().float_list.value
    samples.extend(np.sin(2 * np.pi * 440 * np.arange(rate) / rate))
    with tf.io.TFRecordWriter(str(tmp_path / "train-00000-of-00001")) as writer:
        writer.write(record.SerializeToString())
    (example,) = open_dataset(Data(str(tmp_path)), "audio").splits["train"]
    audio = example.storage.audio(example.path, 16_000, 0.0, None)
    assert (len(audio), np.abs(np.fft.rfft(audio)).argmax()) == (16_000, 440)

    (tmp_path / "train-00000-of-00001").rename(tmp_path / "train-00000-of-00002")
    with pytest.raises(UserError, match="has only 1 of its shards"):
        open_dataset(Data(str(tmp_path)), "audio")
