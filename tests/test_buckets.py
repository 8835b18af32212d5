"""Data, checkpoints and outputs on a real S3 server. No gs:// path is ever opened."""

import dataclasses
import io
import json
import logging
import shutil
import threading
import time

import chex
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
import safetensors.numpy
from PIL import Image

import vidjax
from tests import source_samples as samples
from tests.support import final_weights, flags, train
from vidjax import UserError, storage
from vidjax.checkpoints import store
from vidjax.checkpoints.run import Run
from vidjax.converting.containers import read_container
from vidjax.data import Data, Example, MediaError, VideoClips, read_audio, read_video
from vidjax.data.sources import open_dataset
from vidjax.data.splits.version_1 import signatures
from vidjax.data.workers import Workers
from vidjax.errors import StorageError
from vidjax.storage import as_path, requests, upload_folder

MEDIA = as_path(__file__).parent / "media"
CLIPS = VideoClips(num_frames=2, stride=1, crop_size=8, num_clips=2, num_crops=1)


@pytest.mark.parametrize(
    "text", ["s3://b/run/a", "s3://b/run/a/", "s3:/b/run/a", "S3://b/x/../run//a", "s3a://b/run/./a"]
)
def test_spellings_of_one_url(text):
    assert str(as_path(text)) == "s3://b/run/a"


def test_an_unknown_kind_of_url_never_becomes_a_local_folder(command, videos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = command("train", *flags(), "--data", videos, "--workdir", "oss://b/run", status=1)
    assert "oss:// URLs are not opened" in output.err
    assert not list(tmp_path.iterdir())


def test_orbax_is_handed_a_gs_run_unchanged(monkeypatch):
    handed = []

    class Recorder:
        def __init__(self, directory, **_):
            handed.append(directory)

        def save(self, *_, **__):
            pass

    monkeypatch.setattr(ocp, "CheckpointManager", Recorder)
    monkeypatch.setattr(requests, "_connect", lambda protocol: pytest.fail("gs:// must not be opened"))
    folder = Run("gs://bucket/runs/a/").checkpoints
    store.CheckpointStore(folder).save(1, {"weights": {"w": jnp.ones(2)}})
    with store.readable_by_orbax(folder / "1") as place:
        handed.append(place)
    assert handed == ["gs://bucket/runs/a/checkpoints", "gs://bucket/runs/a/checkpoints/1"]


def test_ranges_read_as_the_file_does(bucket):
    rng = np.random.default_rng(0)
    data = rng.bytes(100_000)
    (bucket / "a [1] #?%20é.bin").write_bytes(data)
    stream = storage.open_for_reading(bucket / "a [1] #?%20é.bin", read_ahead=3000)
    for position, length in rng.integers(0, (101_000, 9000), (40, 2)).tolist():
        stream.seek(position)
        assert stream.read(length) == data[position : position + length]
    assert storage.read_range(bucket / "a [1] #?%20é.bin", 200_000, 10) == b""


def test_a_small_read_of_a_large_file_fetches_little(bucket, s3_server):
    (bucket / "large").write_bytes(bytes(20 * 2**20))
    s3_server.traffic()
    stream = storage.open_for_reading(bucket / "large")
    stream.seek(10 * 2**20)
    for _ in range(100):
        stream.read(1000)
    count, sent = s3_server.traffic()
    assert count == 2
    assert sent < 2**20


@pytest.mark.parametrize("name", ["h264_open_gop.mp4", "h264_ntsc.mkv", "h264_start_10s.ts", "xvid.avi"])
def test_video_decodes_as_it_does_locally(bucket, name):
    (bucket / name).upload(MEDIA / name)
    np.testing.assert_array_equal(read_video(str(bucket / name), [40, 3]), read_video(MEDIA / name, [40, 3]))


def test_sound_decodes_as_it_does_locally(bucket):
    (bucket / "a.mp4").upload(MEDIA / "with_audio.mp4")
    np.testing.assert_array_equal(
        read_audio(str(bucket / "a.mp4"), sample_rate=8000, start=0.5, duration=1),
        read_audio(MEDIA / "with_audio.mp4", sample_rate=8000, start=0.5, duration=1),
    )


@pytest.mark.parametrize(
    "source",
    [
        samples.frame_folders,
        samples.image_folders,
        samples.frame_lists,
        samples.segments,
        samples.kinetics,
        samples.ucf101,
        samples.hmdb51,
        samples.something_something,
        samples.epic_kitchens,
        samples.audioset,
        samples.dmvr,
        samples.tfds_video,
        samples.tfds_images_in_array_records,
    ],
)
def test_a_source_reads_as_it_does_locally(source, bucket, tmp_path):
    folder = tmp_path / "data"
    folder.mkdir()
    data = source(folder)[0]
    data = data if isinstance(data, Data) else Data(str(data))

    def contents(data):
        dataset = open_dataset(data, "video")
        return dataset.class_names, {
            split: [
                (example.name, example.labels, views.tolist())
                for example, views in zip(examples, Workers().map(CLIPS.views, examples), strict=True)
            ]
            for split, examples in dataset.splits.items()
        }

    expected = contents(data)
    upload_folder(folder, bucket)
    shutil.rmtree(folder)
    moved = {
        name: value.replace(str(folder), str(bucket))
        for name, value in vars(data).items()
        if isinstance(value, str)
    }
    assert contents(dataclasses.replace(data, **moved)) == expected


def test_masks_and_point_clouds_read_as_they_do_locally(bucket, tmp_path):
    import h5py

    mask = np.uint8(np.arange(48).reshape(6, 8) % 3)
    for folder, picture in (("images", np.dstack([mask] * 3)), ("masks", mask)):
        (tmp_path / "seg" / folder).mkdir(parents=True)
        Image.fromarray(picture).save(tmp_path / "seg" / folder / "a.png")
    clouds = np.random.default_rng(0).random((2, 5, 3), np.float32)
    (tmp_path / "npy" / "chair").mkdir(parents=True)
    np.save(tmp_path / "npy" / "chair" / "a.npy", clouds[0])
    with h5py.File(tmp_path / "train.h5", "w") as file:
        file["data"], file["label"] = clouds, [0, 1]
    upload_folder(tmp_path, bucket)

    (example,) = open_dataset(bucket / "seg", "masked_image").training_examples
    np.testing.assert_array_equal(example.preload().storage.mask(example.path), mask)
    for name, expected in (("npy", clouds[0]), ("train.h5", clouds[1])):
        example = open_dataset(bucket / name, "points").training_examples[-1].preload()
        np.testing.assert_array_equal(example.storage.points(example.path), expected)


def test_a_big_folder_is_listed_without_a_request_for_each_file(bucket, s3_server):
    for number in range(150):
        (bucket / f"{'ab'[number % 2]}/{number}.mp4").write_bytes(bytes(number))
    (bucket / "a/.hidden.mp4").write_bytes(b"")
    requests.store_for("s3").request("", "call_s3", "put_object", **folder_marker(bucket / "a"))
    s3_server.traffic()
    examples = open_dataset(bucket, "video").training_examples
    found = signatures(examples)
    assert s3_server.traffic()[0] < 40
    assert [example.file_name for example in examples[:3]] == ["0.mp4", "2.mp4", "4.mp4"]
    assert len(set(found)) == 150


def folder_marker(folder):
    """What a console's "create folder" writes."""
    name, _, key = folder.key.partition("/")
    return {"Bucket": name, "Key": f"{key}/"}


def test_a_missing_file_is_broken_but_a_network_failure_is_not(bucket, s3_server, monkeypatch):
    (bucket / "a.mkv").upload(MEDIA / "h264_ntsc.mkv")
    (result,) = Workers().map(CLIPS.views, [Example(str(bucket / "missing.mp4"))])
    assert isinstance(result, MediaError)
    assert "No such file" in str(result)

    monkeypatch.setattr(requests, "PATIENCE", 0.1)
    with s3_server.stopped(), pytest.raises(StorageError, match=r"a\.mkv did not answer"):
        list(Workers().map(CLIPS.views, [Example(str(bucket / "a.mkv"))]))


def test_a_failure_inside_the_demuxer_is_not_taken_for_the_end_of_the_file(bucket, s3_server, monkeypatch):
    from vidjax.data.media import files
    from vidjax.data.media.index import load_index

    (bucket / "a.ts").upload(MEDIA / "h264_start_10s.ts")
    monkeypatch.setattr(requests, "PATIENCE", 0.1)
    monkeypatch.setattr(files, "open_for_reading", lambda path, size: small_reads(path))
    file = files.MediaFile(bucket / "a.ts")
    file.read_at(0, 100)
    with s3_server.stopped(), pytest.raises(StorageError), files.reporting("a.ts"):
        load_index(file)
    assert len(read_video(bucket / "a.ts")) == len(read_video(MEDIA / "h264_start_10s.ts"))


def small_reads(path):
    return storage.open_for_reading(path, read_ahead=4000)


def test_a_read_waits_for_the_server_to_return(bucket, s3_server, caplog):
    (bucket / "a").write_bytes(b"abc")
    results = []
    reader = threading.Thread(target=lambda: results.append((bucket / "a").read_bytes()))
    with s3_server.stopped():
        reader.start()
        time.sleep(1)
        assert not results
    reader.join()
    assert results == [b"abc"]


def test_a_foreign_checkpoint_opens_with_its_shards_and_config(bucket):
    tensors = {"a": np.float32([1, 2]), "b": np.float32([3])}
    for name, array in tensors.items():
        (bucket / f"{name}.safetensors").write_bytes(safetensors.numpy.save({name: array}))
    index = {"weight_map": {name: f"{name}.safetensors" for name in tensors}}
    storage.write_whole(bucket / "model.safetensors.index.json", json.dumps(index))
    storage.write_whole(bucket / "config.json", '{"model_type": "vit"}')
    container = read_container(str(bucket))
    chex.assert_trees_all_equal(container.tensors, tensors)
    assert container.config == {"model_type": "vit"}
    (bucket / "text.npz").write_bytes(b"hello")
    with pytest.raises(UserError, match=f"{bucket}/text.npz is not a checkpoint"):
        read_container(str(bucket / "text.npz"))


def test_every_command_reads_and_writes_a_bucket(videos, trained, bucket, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, run, clip = bucket / "data", bucket / "run", bucket / "data/test/up/000.mp4"
    upload_folder(videos, data)
    command("train", *flags(), "--data", data, "--workdir", run, "--profile", "3:3")
    chex.assert_trees_all_equal(final_weights(run), final_weights(trained))
    assert Run(run).steps() == Run(trained).steps()
    assert Run(run).scores() == Run(trained).scores()
    assert {name.partition("/")[0] for name in run.files_below()} >= {"tensorboard", "profile"}

    local = json.loads(command("evaluate", trained, "--data", videos).out)
    command("evaluate", run, "--data", data, "--output", bucket / "results")
    assert json.loads((bucket / "results/metrics.json").read_bytes())["loss"] == local["loss"]

    vidjax.load(run).save(str(bucket / "model"))
    printed = command("predict", bucket / "model", clip, "--draw", "--output", bucket / "drawn").out.split()
    expected = vidjax.load(trained).predict(videos / "test/up/000.mp4")[0]
    assert printed[:3] == [str(clip), expected.prediction, f"{expected.score:.4f}"]
    assert Image.open(io.BytesIO(as_path(printed[3]).read_bytes())).format == "PNG"

    command("embed", run, data / "test", "--output", bucket / "features.npz")
    features = np.load(io.BytesIO((bucket / "features.npz").read_bytes()))["features"]
    np.testing.assert_array_equal(features, vidjax.load(trained).embed(videos / "test"))

    command("report", run, "--output", bucket / "report.html")
    assert b"Validation at step 12" in (bucket / "report.html").read_bytes()
    command("preview", *flags(), "--data", data, "--output", bucket / "preview.gif")
    assert Image.open(io.BytesIO((bucket / "preview.gif").read_bytes())).n_frames > 1
    command("export", run, "--format", "stablehlo", "--output", bucket / "model.mlir")
    assert b"stablehlo" in (bucket / "model.mlir").read_bytes()
    command("convert", *flags(), "--source", run, "--output", bucket / "converted")
    assert vidjax.load(bucket / "converted").predict(clip)[0].score == expected.score
    assert "No problems" in command("check", data).out
    assert not list(tmp_path.iterdir())


def test_a_prepared_clip_takes_one_request(videos, bucket, s3_server, command, tmp_path):
    for output in (bucket, tmp_path / "local"):
        command("prepare", videos / "val", output)
    remote, local = (open_dataset(place, "video").training_examples for place in (bucket, tmp_path / "local"))
    s3_server.traffic()
    chex.assert_trees_all_equal(*(list(Workers().map(CLIPS.views, each)) for each in (remote, local)))
    assert s3_server.traffic()[0] == len(remote)


def test_a_half_uploaded_checkpoint_is_never_taken(trained, videos, bucket, caplog):
    upload_folder(trained, bucket)
    (bucket / "checkpoints/12/commit_success.txt").unlink()
    (bucket / "checkpoints/12/weights/left-over").write_bytes(b"")
    with caplog.at_level(logging.INFO):
        train(videos, bucket)
    assert "Resuming from step 8" in caplog.text
    chex.assert_trees_all_equal(final_weights(bucket), final_weights(trained))
    assert not (bucket / "checkpoints/12/weights/left-over").exists()


def test_a_damaged_checkpoint_is_set_aside(trained, videos, bucket, caplog):
    upload_folder(trained, bucket)
    (bucket / "checkpoints/12/manifest/metadata").write_bytes(b"{")
    train(videos, bucket)
    assert "the run goes back to step 8" in caplog.text
    chex.assert_trees_all_equal(final_weights(bucket), final_weights(trained))
    assert sum(name.startswith("damaged-checkpoint-12") for name in bucket.children()) == 1
