"""check, prepare and preview."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support import flags, snapshot
from vidjax.data import Data, MediaError, VideoClips, read_video
from vidjax.data.sources import open_dataset, packed
from vidjax.data.synthetic import write_motion_dataset

MEDIA = Path(__file__).parent / "media"


@pytest.fixture
def data(videos, tmp_path):
    return shutil.copytree(videos, tmp_path / "data")


def test_check_counts_a_clean_dataset(command, videos):
    lines = [line.split() for line in command("check", videos).out.splitlines()]
    assert lines[0] == ["class", "test", "train", "val"]
    assert ["left", "1", "6", "2"] in lines
    assert ["examples", "4", "24", "8"] in lines
    assert ["frame", "rates:", "25", "(36)"] in lines
    assert ["sizes:", "64x64", "(36)"] in lines
    assert lines[-1] == ["No", "problems."]


def test_check_finds_each_kind_of_problem(command, data):
    shutil.copy(data / "train/up/000.mp4", data / "val/left/copy.mp4")
    shutil.copy(MEDIA / "broken_truncated.mp4", data / "train/up")
    shutil.copy(MEDIA / "rotate_90.mp4", data / "train/up")
    (data / "train/up/gone.mp4").symlink_to(data / "nowhere")
    (data / "val/up").rename(data / "val/sideways")
    report = command("check", data, status=1).out
    for finding in (
        f"missing: 1\n  {data}/train/up/gone.mp4",
        f"broken: 1\n  {data}/train/up/broken_truncated.mp4: ",
        f"in more than one split: 1\n  {data}/train/up/000.mp4 (train) and {data}/val/left/copy.mp4 (val)",
        "classes not in training: 1\n  sideways (val)",
        f"rotated: 1\n  {data}/train/up/rotate_90.mp4: 90 degrees",
        "4 problem(s).",
    ):
        assert finding in report


def test_check_names_a_recording_in_two_splits_even_if_its_segments_differ(command, data):
    rows = "path,label,start,end,split\nval/up/000.mp4,a,0,1,train\nval/up/000.mp4,a,{},1.5,val\n"
    (data / "list.csv").write_text(rows.format(1))
    report = command("check", data / "list.csv", status=1).out
    assert "shorter than a clip of 1.9 s: 2" in report
    assert "in more than one split: 1" in report
    (data / "list.csv").write_text(rows.format(0.9) + "val/up/000.mp4,a,9,10,val\n")
    report = command("check", data / "list.csv", status=1).out
    assert "in more than one split: 1" in report
    assert "a segment starts at 9 s, but the recording ends at 1.6 s" in report


@pytest.mark.parametrize(
    "name",
    [
        "vfr.mp4",
        "rotate_270.mp4",
        "bt709_full.mp4",
        "sar_4_3.mp4",
        "one_frame.mp4",
        "h264_bframes_long_gop.mp4",
    ],
)
def test_prepared_video_shows_the_same_frames_at_the_same_times(command, tmp_path, name):
    shutil.copytree(MEDIA, tmp_path / "data", ignore=lambda _, names: set(names) - {name})
    command("prepare", tmp_path / "data", tmp_path / "out")
    example, expected = (
        open_dataset(Data(str(tmp_path / "out")), "video").splits["all"][0],
        json.loads((MEDIA / "expected.json").read_bytes())[name],
    )
    video = example.storage.footage(example.path, 25)
    np.testing.assert_allclose(video.timestamps, expected["timestamps"], atol=2e-3)
    frames = video.read(np.arange(expected["frame_count"]))
    assert np.abs(np.float32(frames) - read_video(MEDIA / name)).mean(axis=(1, 2, 3)).max() < 4
    picks = np.random.default_rng(0).integers(len(frames), size=9)
    assert np.array_equal(video.read(picks), frames[picks])


def test_an_interrupted_prepare_is_never_taken_for_whole_and_resumes(command, videos, tmp_path, monkeypatch):
    command("prepare", videos, tmp_path / "unbroken")
    real_pack, packs = packed.pack, []

    def pack(example, *arguments, **settings):
        packs.append(example.path)
        if len(packs) == 20:
            raise OSError(28, "No space left on device")
        return real_pack(example, *arguments, **settings)

    monkeypatch.setattr(packed, "pack", pack)
    assert "No space left" in command("prepare", videos, tmp_path / "out", "--workers", 1, status=1).err
    assert "only partly prepared" in command("check", tmp_path / "out", status=1).err
    assert "other settings" in command("prepare", videos, tmp_path / "out", "--quality", 30, status=1).err
    command("prepare", videos, tmp_path / "out")
    assert len(packs) == 36 + 1
    assert [*map(bytes, dict(sorted(snapshot(tmp_path / "out").items())).values())] == [
        *dict(sorted(snapshot(tmp_path / "unbroken").items())).values()
    ]
    assert "not a prepared dataset" in command("prepare", videos, videos, status=1).err


def test_prepare_names_broken_files_and_evaluation_still_counts_them(command, data, trained, tmp_path):
    for split in ("train", "val"):
        (data / split / "up" / "000.mp4").write_text("<html>")
    assert "val/up/000.mp4" in command("prepare", data, tmp_path / "out", status=1).err
    assert len(open_dataset(Data(str(tmp_path / "out")), "video").splits["train"]) == 23
    metrics = json.loads(command("evaluate", trained, "--data", tmp_path / "out", status=1).out)
    assert (metrics["num_examples"], metrics["num_skipped"]) == (7, 1)


def test_any_changed_byte_of_a_prepared_video_is_caught(command, videos, tmp_path):
    command("prepare", videos / "test" / "up", tmp_path / "out")
    example, shard = (
        open_dataset(Data(str(tmp_path / "out")), "video").splits["all"][0],
        next((tmp_path / "out").glob("*.shard")),
    )
    whole = shard.read_bytes()
    for position in range(0, len(whole), len(whole) // 25):
        shard.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        with pytest.raises(MediaError, match="damaged"):
            VideoClips(num_frames=40, stride=1, crop_size=8).views(example)


def test_preview_draws_the_views_that_evaluation_scores(command, videos, tmp_path):
    command(
        "preview",
        *flags(),
        "--data",
        videos,
        "--split",
        "val",
        "--count",
        2,
        "--output",
        tmp_path / "views.png",
    )
    example = open_dataset(Data(str(videos)), "video").splits["val"][0]
    view = VideoClips(num_frames=8, crop_size=16, resize_ratio=1.0, num_clips=3, num_crops=1).views(example)[
        0
    ]
    assert np.array_equal(
        np.asarray(Image.open(tmp_path / "views.png"))[20:116:6, : 8 * 96 : 6], np.hstack(view)
    )


def test_preview_shows_the_augmentation_of_a_step(command, videos, tmp_path):
    command("preview", *flags(augment__greyscale=1), "--data", videos, "--output", tmp_path / "batch.gif")
    with Image.open(tmp_path / "batch.gif") as picture:
        assert picture.n_frames == 8
        assert np.ptp(np.asarray(picture.convert("RGB")), axis=-1).max() == 0


def test_generating_and_preparing_give_the_same_bytes_each_time(command, tmp_path):
    results = []
    for name in "abc":
        write_motion_dataset(tmp_path / name / "videos", train=2, val=0, test=0)
        command("prepare", tmp_path / name / "videos", tmp_path / name / "prepared")
        files = sorted(path for path in (tmp_path / name).rglob("*") if path.suffix in (".mp4", ".shard"))
        results.append([path.read_bytes() for path in files])
    assert len(results[0]) == 16
    assert results[0] == results[1] == results[2]
