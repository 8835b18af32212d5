"""The shrunken copy that training keeps: it changes no pixel, and whatever happens to it costs only time."""

import dataclasses
import json
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import einops
import numpy as np
import pytest

from cvrl_jax import ClipPairs
from tests.media.cards import draw, encode, packet_spans
from tests.support import TINY, losses
from tests.support import train as train_tiny
from vidjax.checkpoints.run import Run
from vidjax.config import load_config
from vidjax.data import ClipsWithSound, Dataset, Example, MediaError, VideoClips
from vidjax.data.inputs import clips as clips_module
from vidjax.data.inputs import working_frames
from vidjax.data.inputs.copies import BUDGET_VARIABLE, with_copies
from vidjax.data.media import video as video_module
from vidjax.data.sources import open_dataset
from vidjax.data.workers import Workers
from vidjax.errors import UserError
from vidjax.model.description import Description
from vidjax.storage import as_path, budget, upload_folder
from vidjax.training import job
from vidjax.training.experiment import Experiment
from vidjax.workflows.prepare import Settings, prepare

MEDIA = Path(__file__).parent / "media"
CLIPS = VideoClips(num_frames=4, stride=2, crop_size=32, num_clips=2)
FRAME_BYTES = 96 * 128 * 3  # Of `large` at its working size.


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv(BUDGET_VARIABLE, raising=False)
    return tmp_path / "cache" / "vidjax" / "frames"


@pytest.fixture
def decoded(monkeypatch):
    """Gains an item for each frame that is taken from an original video."""
    frames = []
    real = video_module.decode_frames

    def counting(*arguments):
        for frame in real(*arguments):
            frames.append(frame.pts)
            yield frame

    monkeypatch.setattr(video_module, "decode_frames", counting)
    return frames


@pytest.fixture(scope="module")
def large():
    """The bytes of 40 frames at 256x192, with a keyframe every 10."""
    cards = [draw(index, 192, 256) for index in range(40)]
    return encode("mp4", "libx264", cards, options={"x264-params": "keyint=10:scenecut=0"})


@pytest.fixture
def files(large, tmp_path):
    (tmp_path / "data").mkdir()
    paths = [tmp_path / "data" / f"{number}.mp4" for number in range(4)]
    for path in paths:
        path.write_bytes(large)
    return [Example(str(path)) for path in paths]


def copied(examples, inputs=CLIPS, *, location="data", num_epochs=15):
    """The examples as a job would train on them, and as it would validate on them."""
    dataset = Dataset(location, {"all": examples}, ())
    return with_copies(dataset, inputs, examples, examples, num_epochs=num_epochs, num_validations=5)


def samples(example, inputs=CLIPS, count=6):
    return np.stack([inputs.sample(example, np.random.default_rng(seed)) for seed in range(count)])


def stored_bytes(cache):
    return sum(path.stat().st_size for path in cache.rglob("*.frames"))


def assert_copy_changes_nothing(path, inputs, cache, decoded):
    example = Example(str(path))
    expected = (samples(example, inputs, 2), inputs.views(example))
    (train,), (validation,) = copied([example], inputs, num_epochs=100)
    for _ in ("writing", "reading"):
        decoded.clear()
        assert np.array_equal(samples(train, inputs, 2), expected[0])
        assert np.array_equal(inputs.views(validation), expected[1])
    assert not decoded
    unshrunk = dataclasses.replace(inputs, shrink=False).views(example)
    # Means over 4x4 regions: a second resize softens the cards' hard edges, but moves and tints nothing.
    change = einops.reduce(
        np.float32(expected[1]) - unshrunk, "v t (i h) (j w) c -> v t i j c", "mean", i=4, j=4
    )
    return np.abs(change).mean()


@pytest.mark.parametrize("is_shrunk", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        *("animated.gif", "av1.mp4", "bt709_full.mp4", "bt709_limited.mp4", "edit_list_cut.mp4", "grey.mp4"),
        *("h264_open_gop.mp4", "hevc_10bit.mp4", "mjpeg.avi", "odd_127x95.webm", "one_frame.mp4"),
        *("resolution_change.mp4", "rotate_90.mp4", "rotate_180.mp4", "sar_4_3.mp4", "vfr.mp4", "xvid.avi"),
    ],
)
def test_a_copy_gives_the_same_pixels_with_no_decoding(name, is_shrunk, cache, decoded, monkeypatch):
    monkeypatch.setattr(clips_module, "_MIN_WORKING_SIDE", 1 if is_shrunk else 1000)
    change = assert_copy_changes_nothing(MEDIA / name, CLIPS, cache, decoded)
    assert change < (2 if is_shrunk else 1)


@pytest.mark.parametrize("crop_size", [32, 136])
@pytest.mark.parametrize(
    ("codec", "fields"),
    [
        ("libx264", {"pix_fmt": "yuv420p10le", "color_trc": 18, "color_primaries": 9, "colorspace": 9}),
        ("libx264", {"pix_fmt": "yuvj420p", "colorspace": 1}),
        ("ffv1", {"pix_fmt": "yuva420p"}),
        ("ffv1", {"pix_fmt": "gbrp10le"}),
        ("ffv1", {"pix_fmt": "gray16le"}),
        ("rawvideo", {"pix_fmt": "yuyv422"}),
        ("png", {"pix_fmt": "rgb24"}),
    ],
)
def test_any_pixel_format_keeps_its_colours(codec, fields, crop_size, tmp_path, cache, decoded):
    cards = [draw(index, 288, 384) for index in range(3)]
    path = tmp_path / "video"
    path.write_bytes(encode("mov" if codec in ("png", "rawvideo") else "matroska", codec, cards, **fields))
    inputs = dataclasses.replace(CLIPS, crop_size=crop_size)
    assert inputs.working_size((288, 384)) < (288, 384)
    assert assert_copy_changes_nothing(path, inputs, cache, decoded) < 2


def test_no_crop_is_enlarged_by_shrinking():
    rng = np.random.default_rng(0)
    for _ in range(200):
        frame = tuple(rng.integers(20, 2000, 2).tolist())
        inputs = VideoClips(crop_size=int(rng.integers(16, 300)), resize_ratio=rng.uniform(1, 1.3))
        size = inputs.working_size(frame)
        assert inputs.working_size(size) == size
        if size != frame:
            assert min(inputs._random_box(size, rng)[2:]) >= inputs.crop_size - 1
            assert size[0] / frame[0] == pytest.approx(size[1] / frame[1], rel=0.03)
    assert VideoClips().working_size((720, 1280)) == (340, 606)
    assert ClipPairs().working_size((720, 1280)) == (308, 546)


def test_threads_decode_each_video_once_into_a_private_folder(files, cache, decoded, caplog):
    train, _ = copied(files)
    assert str(cache) in caplog.text and "safe to delete" in caplog.text
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(samples, [example for example in train for _ in range(3)]))
    assert len(decoded) == 4 * 40
    assert all(np.array_equal(result, results[0]) for result in results)
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    samples(copied(files, dataclasses.replace(CLIPS, num_frames=6))[0][0])  # Another run of a sweep.
    assert len(decoded) == 4 * 40


def test_a_worker_process_makes_the_copy(files, cache):
    workers = Workers(1, processes=True)
    sample = workers.call(CLIPS.sample, copied(files)[0][0], np.random.default_rng(0))
    workers.close()
    assert stored_bytes(cache) > 0
    assert np.array_equal(sample, samples(files[0])[0])


def test_only_what_a_job_reads_repeatedly_is_stored(files, cache, decoded, monkeypatch):
    samples(files[0])
    CLIPS.views(files[0])
    assert not cache.exists()
    samples(copied(files, num_epochs=1)[0][0])
    assert stored_bytes(cache) == 0

    def num_stored(example, inputs, read):
        shutil.rmtree(cache)
        train, validation = copied([example], inputs, num_epochs=100)
        read(train[0], validation[0])
        return stored_bytes(cache) // FRAME_BYTES

    segment = dataclasses.replace(files[0], start=0.4, end=0.8)
    assert num_stored(segment, CLIPS, lambda train, _: samples(train)) == 10
    slow = dataclasses.replace(CLIPS, fps=12.5)
    assert num_stored(files[0], slow, lambda train, _: samples(train, slow)) == 20
    assert num_stored(files[0], CLIPS, lambda _, validation: CLIPS.views(validation)) == 8
    monkeypatch.setattr(working_frames, "PART_FRAMES", 8)
    assert num_stored(files[0], CLIPS, lambda train, _: samples(train, count=1)) in (8, 16)
    assert np.array_equal(samples(copied(files)[0][0], count=20), samples(files[0], count=20))


def test_past_the_budget_the_first_copies_stay_and_the_rest_decode_as_before(
    files, cache, decoded, monkeypatch
):
    expected = samples(files[0])
    monkeypatch.setenv(BUDGET_VARIABLE, str(100 * FRAME_BYTES / 1e9))
    for _ in range(2):
        decoded.clear()
        assert all(np.array_equal(samples(example), expected) for example in copied(files)[0])
    assert stored_bytes(cache) // FRAME_BYTES == 80
    assert len(decoded) <= 2 * 6 * (4 + 1)

    # Another dataset takes the room only once the first lies idle.
    first = set(cache.rglob("*.frames"))
    other = copied(files, location="other")[0][0]
    samples(other)
    assert set(cache.rglob("*.frames")) == first
    monkeypatch.setattr(budget, "IDLE_SECONDS", -1)
    samples(other)
    assert stored_bytes(cache) // FRAME_BYTES == 40

    monkeypatch.setenv(BUDGET_VARIABLE, "1e-6")
    copied(files, location="other")
    assert stored_bytes(cache) == 0
    monkeypatch.setenv(BUDGET_VARIABLE, "0")
    assert copied(files)[0][0].copy is None
    monkeypatch.setenv(BUDGET_VARIABLE, "lots")
    with pytest.raises(UserError, match=BUDGET_VARIABLE):
        copied(files)


@pytest.mark.parametrize("harm", ["deleted", "empty", "cut short", "zeros", "table"])
def test_a_harmed_copy_is_made_again(files, cache, decoded, harm):
    train = copied(files)[0][0]
    expected = samples(train)
    (path,) = cache.rglob("*.frames")
    data = path.read_bytes()
    if harm == "deleted":
        shutil.rmtree(cache.parent)
    else:
        harmed = {
            "empty": b"",
            "cut short": data[:9999],
            "zeros": data[:9999].ljust(len(data), b"\0"),
            "table": data[:30] + b"\xff" + data[31:],
        }
        path.write_bytes(harmed[harm])
    assert np.array_equal(samples(train), expected)
    assert path.read_bytes() == data


def test_a_cache_that_cannot_be_written_costs_only_time(files, cache, caplog):
    import resource

    expected = samples(files[0])
    train = copied(files)[0][0]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10 * FRAME_BYTES, limits[1]))
    try:
        actual = samples(train)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert np.array_equal(actual, expected)
    assert not list(cache.rglob("*.frames"))

    shutil.rmtree(cache)
    cache.write_text("in the way")
    assert np.array_equal(samples(copied(files)[0][0]), expected)
    assert "no copy of them can be kept" in caplog.text


def test_a_replaced_file_is_never_stale_and_leftovers_go(files, cache):
    train = copied(files)[0][0]
    before = samples(train)
    (old,) = cache.rglob("*.frames")
    times = Path(train.path).stat()
    shutil.copyfile(MEDIA / "h264_plain.mp4", train.path)
    os.utime(train.path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert np.array_equal(samples(train), samples(files[0]))
    assert not np.array_equal(samples(train), before)

    (new,) = set(cache.rglob("*.frames")) - {old}
    of_a_killed_writer = new.with_name(".partial-0.frames")
    of_a_killed_writer.write_bytes(b"half")
    os.utime(of_a_killed_writer, (0, 0))
    copied(files)
    assert list(cache.rglob("*.frames")) == [new]


def test_the_same_clips_of_a_damaged_file_fail(files, large, cache, monkeypatch):
    offset, size = packet_spans(large)[30]
    Path(files[0].path).write_bytes(large[: offset + 9] + b"\xff" * (size - 9) + large[offset + size :])

    def outcomes(example):
        results = []
        for seed in range(20):
            try:
                results.append(CLIPS.sample(example, np.random.default_rng(seed)).tobytes())
            except MediaError as error:
                results.append(str(error))
        return results

    expected = outcomes(files[0])
    assert set(map(type, expected)) == {bytes, str}
    for part_frames in (1024, 10):
        monkeypatch.setattr(working_frames, "PART_FRAMES", part_frames)
        assert outcomes(copied(files)[0][0]) == expected
    assert stored_bytes(cache) // FRAME_BYTES == 30


@pytest.mark.parametrize("is_prepared", [False, True])
def test_a_copied_video_is_not_fetched_again(files, tmp_path, bucket, s3_server, is_prepared):
    folder = tmp_path / "data"
    if is_prepared:
        prepare(open_dataset(folder, "video"), as_path(tmp_path / "out"), Settings(), Workers(1))
        folder = tmp_path / "out"
    upload_folder(folder, bucket)
    local, remote = (open_dataset(str(each), "video").splits["all"][:1] for each in (folder, bucket))
    train = copied(remote)[0][0]
    for _ in ("writing", "reading"):
        s3_server.traffic()
        assert np.array_equal(samples(train.preload()), samples(local[0]))
    assert s3_server.traffic()[0] == 0


@pytest.mark.parametrize("prepared_for", [None, CLIPS])
def test_prepared_data_on_a_disk_is_copied_only_if_it_is_larger_than_needed(files, tmp_path, prepared_for):
    output = as_path(tmp_path / "out")
    prepare(open_dataset(tmp_path / "data", "video"), output, Settings(clips=prepared_for), Workers(1))
    examples = open_dataset(output, "video").splits["all"][:1]
    train = copied(examples)[0][0]
    assert (train.copy is None) == (prepared_for is CLIPS)
    for _ in ("writing", "reading"):
        assert np.array_equal(samples(train), samples(examples[0]))


class Upside(VideoClips):
    def sample(self, example, rng):
        return super().sample(example, rng)[:, ::-1]


@pytest.mark.parametrize("kind", [VideoClips, ClipPairs, ClipsWithSound, Upside])
def test_repeats_equal_single_samples_and_share_one_decode(kind, decoded):
    inputs = kind(num_frames=8, crop_size=32)
    example = Example(str(MEDIA / "with_audio.mp4"))
    together = inputs.samples(example, [np.random.default_rng(seed) for seed in range(6)])
    assert kind is Upside or len(decoded) == len(set(decoded))
    assert np.array_equal(together, samples(example, inputs))


def test_a_job_switches_copies_on_and_an_older_record_keeps_its_pixels(videos, files, tmp_path):
    experiment = Experiment.from_config(load_config("vivit/demo", TINY))
    prepared = job.prepare(experiment, videos, Run(tmp_path / "run"))
    assert {example.copy.num_reads for example in prepared.stream.examples} == {4}
    assert {example.copy.num_reads for example in prepared.validation} == {2}

    stored = json.loads(json.dumps(prepared.record["model"]))
    assert Description.from_json(stored).inputs.shrink
    del stored["inputs"]["shrink"]
    older = Description.from_json(stored)
    assert older.inputs.working_size((720, 1280)) == (720, 1280)
    assert not Description.from_json(older.to_json()).inputs.shrink


@pytest.mark.slow
def test_a_run_with_no_copy_has_the_same_losses(videos, trained, tmp_path, cache, monkeypatch):
    monkeypatch.setenv(BUDGET_VARIABLE, "0")
    train_tiny(videos, tmp_path / "run")
    assert not cache.exists()
    assert losses(tmp_path / "run") == losses(trained)
