"""Each source gives the right labels and pixels, and a training run starts from it.

Every example is a flat grey whose level stands for its class, so a shifted label or segment shows.
"""

import av
import jax
import numpy as np
import pytest
from flax import nnx

import vidjax
from tests.source_samples import (
    DARK,
    LIGHT,
    audioset,
    build_tfds,
    dmvr,
    epic_kitchens,
    frame_folders,
    frame_lists,
    grey,
    hmdb51,
    image_folders,
    kinetics,
    pictures,
    segments,
    something_something,
    tfds_images_in_array_records,
    tfds_video,
    ucf101,
    video,
)
from tests.support import losses
from vidjax import UserError
from vidjax.config import bind, load_config
from vidjax.data import Data, MediaError, VideoClips, Waveforms
from vidjax.data.sources import open_dataset
from vidjax.tasks import Classification, MultiLabelClassification, VerbNounClassification
from vidjax.training.loop import train

CLIPS = {"num_frames": 2, "stride": 1, "crop_size": 8, "num_clips": 2, "num_crops": 1}


class Level(nnx.Module):
    """The cheapest backbone."""

    def __init__(self, *, input_shape, rngs):
        self.width, self.scale = 1, nnx.Param(jax.numpy.ones(1))

    def __call__(self, inputs, *, key=None):
        return inputs.reshape(len(inputs), -1).mean(-1, keepdims=True) * self.scale


def train_on(data, workdir, task=Classification, inputs=None):
    fields = {"inputs": inputs or bind(VideoClips, **CLIPS), "backbone": bind(Level), "task": bind(task)}
    train(
        load_config(
            "vivit/demo", fields | {"batch_size": 2, "num_steps": 2, "log_every": 1, "allow_duplicates": True}
        ),
        data,
        workdir,
    )
    assert losses(workdir)[1][1] < losses(workdir)[0][1]
    return vidjax.load(workdir, trusted_modules=["tests"])


def levels_by_label(dataset):
    """The grey levels, to the nearest ten, that each label's clips show in training and in evaluation."""
    clips, found = VideoClips(**CLIPS), {}
    for examples in dataset.splits.values():
        for example in examples:
            frames = [
                *clips.views(example),
                *(clips.sample(example, np.random.default_rng(seed)) for seed in range(3)),
            ]
            found.setdefault(";".join(example.labels), set()).update(
                np.mean(frames, axis=(2, 3, 4)).round(-1).ravel()
            )
    return found


SOURCES = [
    frame_folders,
    image_folders,
    frame_lists,
    segments,
    kinetics,
    ucf101,
    hmdb51,
    something_something,
    epic_kitchens,
    audioset,
    dmvr,
    tfds_video,
    tfds_images_in_array_records,
]
TASKS = {epic_kitchens: VerbNounClassification, audioset: MultiLabelClassification}


@pytest.mark.parametrize("source", SOURCES)
def test_a_source_has_the_right_labels_and_trains(source, tmp_path):
    (tmp_path / "data").mkdir()
    data, dark, light = source(tmp_path / "data")
    assert levels_by_label(open_dataset(data, "video")) == {dark: {DARK}, light: {LIGHT}}
    task = TASKS.get(source, Classification)
    metrics = train_on(data, tmp_path / "run", task).evaluate(data).metrics
    assert (metrics[task.main_metric], metrics["num_examples"], metrics["num_skipped"]) == (1, 2, 0)


@pytest.mark.parametrize("source", [frame_lists, segments, dmvr])
def test_a_prepared_copy_has_the_same_examples(source, tmp_path, command):
    (tmp_path / "data").mkdir()
    data, dark, light = source(tmp_path / "data")
    command(
        "prepare", data.location, tmp_path / "prepared", *[f"--data-format={data.format}"] * bool(data.format)
    )
    raw, prepared = (open_dataset(location, "video") for location in (data, Data(str(tmp_path / "prepared"))))
    assert levels_by_label(prepared) == {dark: {DARK}, light: {LIGHT}}
    assert prepared.class_names == raw.class_names
    assert prepared.identities(prepared.splits["val"]) == raw.identities(raw.splits["val"])
    assert train_on(tmp_path / "prepared", tmp_path / "run").evaluate(data).metrics["top1"] == 1


class Brighten(Classification):
    """A user's task that needs no labels."""

    def __init__(self, *, class_names):
        super().__init__(class_names=("a", "b"))

    def target(self, example):
        return np.float32([1, 0])


def test_an_unlabelled_folder_trains_a_task_that_needs_no_labels(tmp_path):
    video(tmp_path / "data" / "1.mp4", DARK)
    with pytest.raises(UserError, match="has no labels"):
        train_on(tmp_path / "data", tmp_path / "run")
    assert (
        train_on(tmp_path / "data", tmp_path / "run", Brighten).predict(tmp_path / "data")[0].prediction
        == "a"
    )


def test_tfds_audio_is_resampled_and_trains(tmp_path):
    build_tfds(
        tmp_path,
        "audio",
        lambda features: features.Audio(sample_rate=8000),
        lambda level: np.full(8000, (level - 120) * 256),
    )
    data, inputs = Data("tfds:greys", root=str(tmp_path)), {"seconds": 1.5, "sample_rate": 16000}
    example = next(item for item in open_dataset(data, "audio").splits["train"] if item.labels == ("light",))
    sound = Waveforms(**inputs).views(example)[0, :, 0]
    np.testing.assert_allclose(sound[100:15900], 60 / 128, atol=1e-3)
    assert not sound[16000:].any()
    assert (
        train_on(data, tmp_path / "run", inputs=bind(Waveforms, **inputs)).evaluate(data).metrics["top1"] == 1
    )


def test_a_segments_sound_stays_aligned_through_prepare(tmp_path, command):
    with av.open(str(tmp_path / "tone.mkv"), "w") as container:
        frames, sound = (
            container.add_stream("libx264", rate=25, width=24, height=16),
            container.add_stream("flac", rate=8000, layout="mono"),
        )
        for frame in grey(DARK, each=75):
            container.mux(frames.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        time = np.arange(24000) / 8000
        tone = av.AudioFrame.from_ndarray(
            np.int16(10000 * np.sin(2 * np.pi * 200 * time) * (time >= 1.5))[None],
            format="s16",
            layout="mono",
        )
        tone.sample_rate, tone.pts = 8000, 0
        container.mux([*sound.encode(tone), *sound.encode(), *frames.encode()])
    (tmp_path / "list.csv").write_text("path,start,end\ntone.mkv,1,2\n")
    command("prepare", tmp_path / "list.csv", tmp_path / "prepared")
    for location in ("list.csv", "prepared"):
        window = Waveforms(seconds=1, sample_rate=8000).views(
            open_dataset(Data(str(tmp_path / location)), "audio").splits["all"][0]
        )[0]
        assert np.argmax(np.abs(window) > 0.1) == pytest.approx(4003, abs=2)


def test_the_official_class_orders(tmp_path):
    for source in (something_something, epic_kitchens, audioset):
        (tmp_path / source.__name__).mkdir()
    names = {
        source: open_dataset(source(tmp_path / source.__name__)[0], "video").class_names
        for source in (something_something, epic_kitchens, audioset)
    }
    assert names[something_something] == ("Something falling, slowly", "Folding something")
    assert VerbNounClassification(class_names=names[epic_kitchens]).output_names == (
        "noun jug",
        "noun lid",
        "verb take",
        "verb dry",
    )
    assert names[audioset] == ("Speech, male", "Rain")


def test_missing_kinetics_videos_leave_training_but_are_counted_in_evaluation(tmp_path, caplog):
    data, *_ = kinetics(tmp_path)
    (tmp_path / "annotations" / "val.csv").write_text(
        (tmp_path / "annotations" / "train.csv").read_text().replace("train", "val")
    )
    dataset = open_dataset(data, "video")
    assert (len(dataset.splits["train"]), len(dataset.splits["val"]), len(dataset.missing)) == (2, 3, 1)
    assert "gone_gone_g_000000_000010" in caplog.text


@pytest.mark.parametrize(
    ("source", "file", "old", "new", "message"),
    [
        (
            audioset,
            "eval_segments.csv",
            b"-zY9_xW8vU7",
            b"#NAME?",
            r"eval_segments.csv:4: '#NAME\?' is not a YouTube id",
        ),
        (kinetics, "annotations/val.csv", b",val,", b",vla,", r"val.csv:2: the split is 'vla'"),
        (audioset, "eval_segments.csv", b'"', b"", r"eval_segments.csv:4: this row has 5"),
        (
            audioset,
            "eval_segments.csv",
            b"/m/0a",
            b"/m/0b",
            r"eval_segments.csv:4: the label '/m/0b' is not in",
        ),
        (
            ucf101,
            "ucfTrainTestlist/trainlist02.txt",
            b"avi 1",
            b"avi 0",
            r"trainlist02.txt:1: 0 is not the number of Hammering",
        ),
        (
            epic_kitchens,
            "EPIC_100_train.csv",
            b"wipe,1",
            b"wipe,97",
            r"EPIC_100_train.csv:2: verb_class is '97'",
        ),
        (epic_kitchens, "EPIC_100_train.csv", b"wipe,1", b"wipe,", r"EPIC_100_train.csv:2: verb_class is ''"),
        (
            hmdb51,
            "testTrainMulti_7030_splits/ride_bike_test_split1.txt",
            b"avi 2",
            b"avi",
            r"split1.txt:2: expected",
        ),
        (
            dmvr,
            "k_train-00001-of-00002.tfrecord",
            b"light",
            b"",
            r"00001-of-00002.tfrecord is damaged or cut short",
        ),
    ],
)
def test_a_fault_in_native_annotations_is_named(tmp_path, source, file, old, new, message):
    data, *_ = source(tmp_path)
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes().replace(old, new))
    with pytest.raises(UserError, match=message):
        open_dataset(data, "video")


def test_a_missing_shard_and_a_damaged_record(tmp_path):
    data, *_ = dmvr(tmp_path)
    shard = tmp_path / "k_train-00001-of-00002.tfrecord"
    shard.write_bytes(shard.read_bytes().replace(b"JFIF", b"JFIX"))
    with pytest.raises(MediaError, match="checksum"):
        VideoClips(**CLIPS).views(open_dataset(data, "video").splits["train"][1])
    shard.unlink()
    with pytest.raises(UserError, match="has only 1 of its shards"):
        open_dataset(data, "video")


def test_frames_follow_their_numbers_and_the_configs_rate(tmp_path):
    pictures(tmp_path / "a" / "clip", *range(0, 240, 20), each=1)
    example = open_dataset(Data(str(tmp_path)), "video").splits["all"][0]
    views = VideoClips(
        num_frames=6, stride=1, fps=10, source_fps=20, crop_size=8, num_clips=1, num_crops=1
    ).views(example)
    assert views[0].mean(axis=(1, 2, 3)).tolist() == [0, 40, 80, 120, 160, 200]


def test_an_unprepared_tfds_name_downloads_nothing(tmp_path):
    with pytest.raises(UserError, match="has not been prepared"):
        open_dataset(Data("tfds:ucf101", root=str(tmp_path)), "video")
