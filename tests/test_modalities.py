"""Pictures, sound, video with sound and point clouds, from files to predictions."""

import json
import wave

import av
import h5py
import numpy as np
import pytest
from PIL import Image

from tests.support import assert_close, losses
from vidjax.data import ClipsWithSound, Data, Example, Images, MediaError, PointClouds, Waveforms
from vidjax.data.sources import open_dataset

CORNERS = "0 0 0\n{x} 0 0\n0 {y} 0\n0 0 1\n"
FACES = "3 0 1 2\n3 0 1 3\n3 0 2 3\n3 1 2 3\n"


def write_sound(path, pitch, rate=8000, seconds=0.5):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(
            np.int16(9000 * np.sin(2 * np.pi * pitch * np.arange(round(seconds * rate)) / rate)).tobytes()
        )


def write_video_with_sound(path, seconds, onset, pitch=400):
    """Dark and silent until `onset`, then light and sounding."""
    with av.open(str(path), "w") as container:
        frames, sound = (
            container.add_stream("libx264", rate=25, width=32, height=32),
            container.add_stream("flac", rate=8000, layout="mono"),
        )
        for time in np.arange(round(25 * seconds)) / 25:
            container.mux(
                frames.encode(
                    av.VideoFrame.from_ndarray(
                        np.full((32, 32, 3), 200 * (time >= onset), np.uint8), format="rgb24"
                    )
                )
            )
        times = np.arange(round(8000 * seconds)) / 8000
        tone = av.AudioFrame.from_ndarray(
            np.int16(9000 * np.sin(2 * np.pi * pitch * times) * (times >= onset))[None],
            format="s16",
            layout="mono",
        )
        tone.sample_rate, tone.pts = 8000, 0
        container.mux([*sound.encode(tone), *sound.encode(), *frames.encode()])


def cloud(points, tmp_path, **settings):
    np.save(tmp_path / "cloud.npy", points)
    return PointClouds(**{"num_points": 16} | settings).views(Example(str(tmp_path / "cloud.npy")))[0]


TINY = ["num_latents=4", "width=16", "num_heads=2", "num_cross_attends=1", "num_towers=1", "tower_depth=1"]
FAMILIES = {
    "audio_small": (
        ".wav",
        lambda path, label, index: write_sound(path, 300 + 1500 * label, (8000, 22050)[index % 2]),
        [],
    ),
    "points_small": (
        ".off",
        lambda path, label, index: path.write_text(
            "OFF4 4 0\n" + CORNERS.format(x=1 + 9 * label, y=1 + index) + FACES
        ),
        [],
    ),
    "video_small:with_sound": (
        ".mkv",
        lambda path, label, index: write_video_with_sound(path, 1, 0.2, 300 + 1500 * label),
        ["inputs.crop_size=16", "inputs.num_crops=1"],
    ),
    "imagenet": (
        ".png",
        lambda path, label, index: Image.new("RGB", (20 + index, 16), ("red", "blue")[label]).save(path),
        ["inputs.crop_size=8", "augment.randaugment_operations=1"],
    ),
}


@pytest.mark.parametrize(
    "config",
    [name if name == "audio_small" else pytest.param(name, marks=pytest.mark.slow) for name in FAMILIES],
)
def test_every_command_works_for_each_modality(command, tmp_path, config):
    (suffix, write, settings), data, run = FAMILIES[config], tmp_path / "data", tmp_path / "run"
    for label in (0, 1):
        (data / f"class{label}").mkdir(parents=True)
        for index in range(4):
            write(data / f"class{label}" / f"{index}{suffix}", label, index)
    settings = [
        *settings,
        *(f"backbone.{size}" for size in TINY),
        "batch_size=4",
        "num_steps=80",
        "learning_rate=0.01",
    ]
    arguments = [
        "--config",
        f"perceiver/{config}",
        *(f"--config.{setting}" for setting in settings),
        "--data",
        data,
    ]
    command("train", *arguments, "--workdir", run)
    assert np.isfinite(losses(run)).all()
    assert json.loads(command("evaluate", run, "--data", data, "--split", "all").out)["top1"] == 1
    assert [line.split("\t")[1] for line in command("predict", run, data).out.splitlines()] == [
        "class0"
    ] * 4 + ["class1"] * 4
    command("preview", *arguments, "--output", tmp_path / "preview.png")
    assert np.asarray(Image.open(tmp_path / "preview.png"))[20:100].std() > 10
    assert "No problems" in command("check", data).out


@pytest.mark.parametrize(("seconds", "onset"), [(4, 2), (0.8, 0.4)], ids=["long", "looping"])
def test_sound_stays_with_its_frames(tmp_path, seconds, onset):
    write_video_with_sound(tmp_path / "clip.mkv", seconds, onset)
    inputs, example = (
        ClipsWithSound(num_frames=50, stride=1, crop_size=8, sample_rate=16000),
        Example(str(tmp_path / "clip.mkv")),
    )
    values = inputs.to_float(
        np.stack([*inputs.views(example), inputs.sample(example, np.random.default_rng(0))])
    )
    is_light, is_sounding = (
        values["video"].mean(axis=(2, 3, 4)) > 0.4,
        values["audio"].reshape(13, 50, -1).std(axis=-1) > 0.1,
    )
    assert np.array_equal(is_light, is_sounding)
    assert 0.2 < is_light.mean() < 0.8


def test_a_video_with_no_audio_track_is_named(videos):
    with pytest.raises(MediaError, match=r"000\.mp4: no audio track"):
        ClipsWithSound(crop_size=8).views(Example(str(videos / "val/up/000.mp4")))


def test_a_very_short_recording_is_followed_by_silence(tmp_path):
    write_sound(tmp_path / "click.wav", 1000, seconds=0.002)
    window = Waveforms(seconds=1, sample_rate=8000).sample(
        Example(str(tmp_path / "click.wav")), np.random.default_rng(0)
    )
    assert (window.shape, window[:16].any(), window[16:].any()) == ((8000, 1), True, False)


def test_the_centre_crop_is_seven_eighths_of_the_short_side(tmp_path):
    pixels = np.zeros((64, 100, 3), np.uint8)
    pixels[4:60, 22:78] = np.random.default_rng(0).integers(256, size=(56, 56, 3))
    Image.fromarray(pixels).save(tmp_path / "picture.png")
    assert np.array_equal(
        Images(crop_size=56).views(Example(str(tmp_path / "picture.png")))[0], pixels[4:60, 22:78]
    )


def test_clouds_are_centred_and_fitted_whatever_their_place_size_and_holes(tmp_path):
    points = np.random.default_rng(0).normal(size=(16, 3))
    expected = cloud(points, tmp_path)
    assert_close([*expected.mean(axis=0), np.abs(expected).max()], [0, 0, 0, 1], 1e-6)
    assert_close(
        cloud(np.vstack([[np.nan, 0, 0], 5 * points + 4e6, [0, np.inf, 0]]), tmp_path), expected, 1e-5
    )
    assert len(np.unique(cloud(points[:5], tmp_path), axis=0)) == 5


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (np.full((9, 3), np.nan), "no two distinct"),
        (np.ones((9, 3)), "no two distinct"),
        (np.ones((3, 2048)), r"shape \(3, 2048\)"),
    ],
)
def test_a_cloud_that_cannot_be_used(tmp_path, points, message):
    with pytest.raises(MediaError, match=message):
        cloud(points, tmp_path)


@pytest.mark.parametrize("header", ["OFF\n4 4 0\n", "OFF4 4 0\n", "OFF\r\n# made by hand\r\n\r\n4 4 6\r\n"])
def test_an_off_mesh_is_sampled_on_its_surface(tmp_path, header):
    (tmp_path / "mesh.off").write_bytes((header + CORNERS.format(x=1, y=1) + FACES).encode())
    points = Example("").storage.points(str(tmp_path / "mesh.off"))
    on_slope = np.isclose(points.sum(axis=1), 1, atol=1e-6)
    assert np.all(on_slope | (np.abs(points).min(axis=1) < 1e-6))
    assert on_slope.mean() == pytest.approx(3**0.5 / (3 + 3**0.5), abs=0.02)  # Its share of the area.


def test_modelnet_in_its_three_layouts(tmp_path):
    names, clouds = ["tv_stand", "chair"], np.random.default_rng(0).normal(size=(2, 8, 3)).astype("f")
    for layout in ("meshes", "hdf5", "text"):
        (tmp_path / layout).mkdir()
    for split in ("train", "test"):
        with h5py.File(tmp_path / "hdf5" / f"ply_data_{split}0.h5", "w") as file:
            file["data"], file["label"] = clouds[::-1], [[1], [0]]
        (tmp_path / "text" / f"modelnet40_{split}.txt").write_text(f"tv_stand_{split}\nchair_{split}\n")
        for name, points in zip(names, clouds, strict=True):
            (tmp_path / "meshes" / name / split).mkdir(parents=True)
            np.save(tmp_path / "meshes" / name / split / "1.npy", points)
            (tmp_path / "text" / name).mkdir(exist_ok=True)
            np.savetxt(
                tmp_path / "text" / name / f"{name}_{split}.txt", np.hstack([points, points]), delimiter=","
            )
    for file in ("hdf5/shape_names.txt", "text/modelnet40_shape_names.txt"):
        (tmp_path / file).write_text("\n".join(names))
    for layout in ("meshes", "hdf5", "text"):
        dataset = open_dataset(Data(str(tmp_path / layout)), "points")
        assert {split: len(examples) for split, examples in dataset.splits.items()} == {"train": 2, "test": 2}
        for example in dataset.for_evaluation("all"):
            assert np.array_equal(
                example.storage.points(example.path), clouds[names.index(example.only_label())]
            )
