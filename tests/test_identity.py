"""A recording's identity survives its name, tags and container, and changes with its images or audio."""

import os
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from tests.recordings import remux
from vidjax.data import Example, from_arrays
from vidjax.data.media import read_audio, read_video
from vidjax.data.media.files import MediaFile
from vidjax.data.recordings import identities_of, is_known, survey
from vidjax.data.synthetic import drifting_shape, write_video

MEDIA = Path(__file__).parent / "media"


def identity(path):
    (found,) = identities_of([Example(str(path))])
    assert is_known(found)
    return found


@pytest.mark.parametrize(
    ("name", "suffixes"),
    [
        ("h264_bframes_long_gop.mp4", "mp4 mov mkv ts flv"),
        ("h264_open_gop.mp4", "mkv ts"),
        ("with_audio.mp4", "mp4 mkv ts"),
        ("hevc_10bit.mp4", "mkv ts"),
        ("h264_fragmented.mp4", "mp4"),
        ("vp9_no_frame_count.webm", "mkv mp4"),
        ("av1.mp4", "mkv"),
        ("mjpeg.avi", "mov mkv"),
        ("one_frame.mp4", "mkv ts"),
    ],
)
def test_remuxing_and_retagging_keep_it(name, suffixes, tmp_path):
    copies = [remux(MEDIA / name, tmp_path / f"copy.{suffix}") for suffix in suffixes.split()]
    assert [identity(copy) for copy in copies] == [identity(MEDIA / name)] * len(copies)


@pytest.mark.parametrize("suffix", ["mp4", "mov"])
def test_tags_that_are_not_utf8_change_nothing(suffix, tmp_path):
    plain = remux(MEDIA / "with_audio.mp4", tmp_path / f"cafe.{suffix}")
    data = plain.read_bytes()
    for tag in (b"cafe.", b"SoundHandler"):  # Of the file, and of a stream.
        assert tag in data
        data = data.replace(tag, "é".encode("latin-1") + tag[1:])
    tagged = tmp_path / "tagged"
    tagged.write_bytes(data)
    assert identity(tagged) == identity(plain)
    assert np.array_equal(read_video(tagged), read_video(plain))
    assert np.array_equal(read_audio(tagged, sample_rate=8000), read_audio(plain, sample_rate=8000))


def write_with_audio(path, frames, samples, codec="aac"):
    with av.open(str(path), "w") as container:
        audio = container.add_stream(codec, rate=16000, layout="mono")
        if frames is not None:
            video = container.add_stream(
                "libx264", rate=25, width=64, height=64, options={"x264-params": "cpu-independent=1"}
            )
            video.cctx.thread_count, video.cctx.gop_size = 1, 10
            for frame in frames:
                container.mux(video.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
            container.mux(video.encode())
        frame = av.AudioFrame.from_ndarray(np.float32(samples)[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = 16000, 0
        container.mux(audio.encode(frame))
        container.mux(audio.encode())
    return path


def test_a_change_anywhere_in_the_images_or_audio_changes_it(tmp_path):
    rng = np.random.default_rng(0)
    frames, samples = drifting_shape("up", rng, 60), rng.uniform(-0.3, 0.3, 38400)
    found = [identity(write_with_audio(tmp_path / "a.mp4", frames, samples))]
    for place in (3, 31, 58):
        edited, hushed = frames.copy(), samples.copy()
        edited[place, :16, :16] = 255
        hushed[640 * place :][:640] = 0
        found.append(identity(write_with_audio(tmp_path / f"{place}.mp4", edited, samples)))
        found.append(identity(write_with_audio(tmp_path / f"{place}s.mp4", frames, hushed)))
    assert len(set(found)) == 7
    assert identity(write_with_audio(tmp_path / "again.mp4", frames, samples)) == found[0]


def test_uncompressed_audio_of_one_length_is_told_apart_and_survives_remuxing(tmp_path):
    samples = np.zeros(80_000)
    silent = write_with_audio(tmp_path / "a.wav", None, samples, "pcm_s16le")
    samples[30_001] = 0.5
    click = write_with_audio(tmp_path / "b.wav", None, samples, "pcm_s16le")
    assert identity(silent) != identity(click) == identity(remux(click, tmp_path / "b.mka"))


def test_images_keep_it_through_new_metadata(tmp_path):
    first, second = map(Image.fromarray, drifting_shape("up", np.random.default_rng(0), 2))
    exif, notes = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x010E] = "a description"
    notes.add_text("Title", "a title")
    for suffix, tags in (("jpg", {"exif": exif}), ("png", {"pnginfo": notes, "compress_level": 1})):
        first.save(plain := tmp_path / f"a.{suffix}")
        first.save(tagged := tmp_path / f"b.{suffix}", **tags)
        second.save(other := tmp_path / f"c.{suffix}")
        assert identity(plain) == identity(tagged) != identity(other)


def test_a_frame_folder_whose_frames_are_overwritten_is_another_recording(tmp_path):
    def write(folder, direction):
        folder.mkdir(exist_ok=True)
        for number, frame in enumerate(drifting_shape(direction, np.random.default_rng(0), 6)):
            Image.fromarray(frame).save(folder / f"{number}.jpg")
        return identity(folder)

    before = write(tmp_path / "a", "up")
    assert identity(shutil.copytree(tmp_path / "a", tmp_path / "b")) == before
    assert write(tmp_path / "a", "left") != before


def test_arrays_differ_by_any_value():
    arrays = np.zeros((3, 8, 64, 64, 3), np.uint8)
    arrays[2, 5, 7, 9, 1] = 1
    dataset = from_arrays(arrays)
    first, second, third = dataset.identities(dataset.training_examples)
    assert first == second != third


def test_the_cache_is_used_until_the_file_changes_even_if_its_time_is_put_back(tmp_path, monkeypatch):
    path, reads = tmp_path / "a.wav", []
    write_with_audio(path, None, np.zeros(800), "pcm_s16le")
    compute = survey._identity
    monkeypatch.setattr(survey, "_identity", lambda recording: reads.append(1) or compute(recording))
    before, times = identity(path), path.stat()
    assert (identity(path), len(reads)) == (before, 1)
    write_with_audio(path, None, np.full(800, 0.5), "pcm_s16le")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert identity(path) != before


def test_little_of_an_mp4_is_read(tmp_path, monkeypatch):
    frames = np.random.default_rng(0).integers(256, size=(400, 96, 96, 3), dtype=np.uint8)
    write_video(tmp_path / "a.mp4", frames)
    data, sizes = (tmp_path / "a.mp4").read_bytes(), []

    class Counted(MediaFile):
        def __init__(self, _):
            super().__init__(data)  # From memory, the demuxer's own reads pass through `read_at` too.

        def read_at(self, position, size):
            sizes.append(len(piece := super().read_at(position, size)))
            return piece

    monkeypatch.setattr("vidjax.data.recordings.media_digests.MediaFile", Counted)
    identity(tmp_path / "a.mp4")
    assert 0 < sum(sizes) < len(data) / 10


def test_stored_identities_never_change():
    """Runs and saved models hold these."""
    assert identity(MEDIA / "with_audio.mp4") == "bcb1d9c238dba341-e99061e93b2b212e"
    assert identity(MEDIA / "h264_ntsc.mkv") == "eb3c0fc9c9c7ff99-"
