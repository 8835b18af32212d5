"""A window of a recording is that part of the whole, and costs only its own length."""

import io
import os
import pathlib
import wave

import av
import numpy as np
import pytest
from PIL import Image

from tests.media import cards
from vidjax.data import Example, MediaError, VideoClips, Waveforms
from vidjax.data.media import Video, audio_track, disk_cache, index, read_audio, read_video
from vidjax.data.media.audio import num_audio_samples
from vidjax.data.media.frames import cut_sound
from vidjax.data.media.resampling import resample
from vidjax.data.sources.arrays import InMemory
from vidjax.data.storage import Preloaded, Storage

RATE = 16_000
CODECS = {
    "wav": "pcm_s16le",
    "flac": "flac",
    "mp3": "libmp3lame",
    "ogg": "libopus",
    "adts": "aac",
    "mp4": "aac",
}


def tone(pitch, seconds, rate):
    times = np.arange(round(seconds * rate)) / rate
    return (0.4 * np.sin(2 * np.pi * pitch * times)).astype(np.float32)


def encode(kind, samples, rate, layout="mono", **muxer):
    buffer = io.BytesIO()
    with av.open(buffer, "w", kind, options=muxer) as container:
        stream = container.add_stream(CODECS[kind], rate, {"aac_pns": "0"} if CODECS[kind] == "aac" else {})
        stream.cctx.layout = layout
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate = rate
        frame.pts = 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return with_lame_delay(buffer.getvalue()) if kind == "mp3" else buffer.getvalue()


def with_lame_delay(data):
    """States the encoder's delay of 576 samples. Below 32 kHz, FFmpeg writes 47 in its place."""
    position = data.index(b"Info") + 141  # 12 bits of delay, then 12 of padding.
    padding = int.from_bytes(data[position : position + 3]) & 0xFFF
    return data[:position] + (576 << 12 | padding).to_bytes(3) + data[position + 3 :]


def pitch_of(samples):
    return round(abs(np.fft.rfft(samples)).argmax() * RATE / len(samples))


@pytest.mark.parametrize(
    ("kind", "muxer", "trailer"),
    [
        ("ogg", {}, b""),
        ("ogg", {"fflags": "bitexact"}, b""),  # All parts have the same serial number.
        ("mp3", {}, b""),
        ("mp3", {"id3v2_version": "0"}, b""),
        ("mp3", {"id3v2_version": "0"}, b"TAG" + b"title".ljust(125)),
    ],
)
def test_joined_files_play_all_their_parts(tmp_path, kind, muxer, trailer):
    parts = [(300, 16_000, "mono"), (900, 16_000, "mono"), (500, 48_000, "stereo")]
    data = b"".join(
        encode(kind, tone(pitch, 2, rate), rate, layout, **muxer) + trailer for pitch, rate, layout in parts
    )
    (tmp_path / "joined").write_bytes(data)
    for source in (data, tmp_path / "joined"):
        whole = read_audio(source, sample_rate=RATE)
        assert len(whole) == num_audio_samples(source, sample_rate=RATE) == 6 * RATE
        assert [pitch_of(part) for part in np.split(whole, 3)] == [300, 900, 500]
        for start in (-0.5, 1.5, 3.25, 5.5, 7):
            expected = np.pad(whole, 2 * RATE)[round((start + 2) * RATE) :][:RATE]
            span = read_audio(source, sample_rate=RATE, start=start, duration=1)
            np.testing.assert_allclose(span, expected, atol=0.01)


@pytest.mark.parametrize("kind", CODECS)
def test_sample_is_the_same_draw_from_the_whole_recording(tmp_path, kind):
    rate = 48_000 if kind == "ogg" else 44_100
    noise = resample(np.random.default_rng(0).uniform(-0.4, 0.4, 12_347).astype("f"), 2000, rate)
    path = tmp_path / "audio"
    path.write_bytes(encode(kind, noise, rate))
    whole = read_audio(path, sample_rate=RATE)
    assert num_audio_samples(path, sample_rate=RATE) == len(whole)
    inputs = Waveforms(seconds=0.5, num_clips=2)
    for seed in range(8):
        start = np.random.default_rng(seed).integers(len(whole) - 8000 + 1)
        sample = inputs.sample(Example(str(path)), np.random.default_rng(seed))
        np.testing.assert_allclose(sample[:, 0], whole[start : start + 8000], atol=0.01)
    np.testing.assert_allclose(
        inputs.views(Example(str(path)))[..., 0], [whole[:8000], whole[-8000:]], atol=0.01
    )


def test_span_of_bare_samples_is_that_part_of_the_whole():
    rng = np.random.default_rng(0)
    for _ in range(30):
        stored_rate, rate = rng.choice([8000, 16_000, 22_050, 44_100, 48_000], 2).tolist()
        samples = rng.uniform(-1, 1, rng.integers(20_000, 150_000)).astype("f")
        whole = cut_sound(samples, stored_rate, rate, 0.0, None)
        assert len(whole) == InMemory(samples, stored_rate).num_audio_samples("array", rate)
        assert len(whole) == len(resample(samples, stored_rate, rate))
        start = int(rng.integers(len(whole) - 500))
        span = cut_sound(samples, stored_rate, rate, start / rate, 500 / rate)
        np.testing.assert_allclose(span, whole[start : start + 500], atol=1e-4)


class BareSamples(Storage):
    """As a record is, and as a user's storage is: it does not say how long it is."""

    def audio(self, path, sample_rate, start, duration):
        return cut_sound(np.full(3 * RATE, 0.25), RATE, sample_rate, start, duration)


@pytest.mark.parametrize("kind", ["file", "preloaded", "array", "record"])
def test_segment_past_the_end_of_the_audio(tmp_path, kind):
    samples = np.full(3 * RATE, 0.25, np.float32)
    path = tmp_path / "a.wav"
    path.write_bytes(encode("wav", samples, RATE))
    storage = {
        "file": Storage(),
        "preloaded": Preloaded(path.read_bytes()),
        "array": InMemory(samples),
        "record": BareSamples(),
    }[kind]
    inputs = Waveforms(seconds=1.0)
    rng = np.random.default_rng(0)
    for start, end in ((1000, 2000), (3, 3.5), (4, None)):
        example = Example(str(path), (), start, end, storage)
        message = f"a.wav: a segment starts at {start} s, but the audio ends at 3 s"
        with pytest.raises(MediaError, match=message):
            inputs.sample(example, rng)
        with pytest.raises(MediaError, match=message):
            inputs.views(example)
    overlong = Example(str(path), (), 1, 2000, storage)
    assert (inputs.views(overlong) == 0.25).all()
    assert all((inputs.sample(overlong, rng) == 0.25).all() for _ in range(5))
    assert inputs.sample(Example(str(path), (), 2.5, 9, storage), rng).sum() == 0.25 * RATE / 2


def test_silent_segment_inside_the_recording_is_valid():
    example = Example("array", (), 1, 2, InMemory(np.zeros(3 * RATE)))
    assert not Waveforms(seconds=0.5).views(example).any()


def count_calls(monkeypatch, owner, name):
    calls = []
    function = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls


def test_window_of_a_wav_costs_the_same_at_ten_times_the_length(tmp_path, monkeypatch):
    decoded = count_calls(monkeypatch, audio_track, "_to_mono")
    costs = []
    for seconds in (30, 300):
        with wave.open(str(tmp_path / f"{seconds}.wav"), "w") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes(b"\1\1" * 8000 * seconds)
        decoded.clear()
        Waveforms(seconds=1.0).sample(Example(str(tmp_path / f"{seconds}.wav")), np.random.default_rng(0))
        costs.append(sum(frame.samples for frame, _ in decoded))
    assert 8000 <= costs[1] <= 2 * costs[0]


def test_window_of_an_mp3_costs_the_same_at_ten_times_the_length(tmp_path, monkeypatch):
    decoded = count_calls(monkeypatch, audio_track, "_to_mono")
    costs = []
    for seconds in (7, 70):
        path = tmp_path / f"{seconds}.mp3"
        path.write_bytes(encode("mp3", tone(300, seconds, 8000), 8000))
        num_audio_samples(path, sample_rate=RATE)
        if seconds > 60:
            audio_track._INDEXES.clear()  # As in another process, which finds it on disk.
        decoded.clear()
        assert pitch_of(read_audio(path, sample_rate=RATE, start=seconds - 2, duration=1)) == 300
        costs.append(len(decoded))
    assert 0 < costs[1] <= 2 * costs[0]


def test_frame_folder_is_listed_once_until_it_changes(tmp_path, monkeypatch):
    for number in range(100):
        Image.new("L", (4, 4), number).save(tmp_path / f"{number}.png")
    os.utime(tmp_path, (0, 0))
    listings = count_calls(monkeypatch, pathlib.Path, "iterdir")
    clips = VideoClips(num_frames=2, stride=1, crop_size=4, num_clips=1, num_crops=1)
    for second in range(4):
        views = clips.views(Example(str(tmp_path), (), second, second + 0.08))
        assert views[0, :, 0, 0, 0].tolist() == [25 * second, 25 * second + 1]
    assert len(listings) == 1
    (tmp_path / "0.png").unlink()
    assert clips.views(Example(str(tmp_path), (), 0, 0.08))[0, :, 0, 0, 0].tolist() == [1, 2]


@pytest.fixture
def indexes_go_to_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(index, "MIN_FRAMES_ON_DISK", 1)
    index.INDEXES.clear()


@pytest.mark.usefixtures("indexes_go_to_disk")
@pytest.mark.parametrize("name", ["h264_open_gop.mp4", "h264_start_10s.ts", "xvid.avi", "h264_ntsc.mkv"])
def test_index_that_left_memory_comes_from_disk(tmp_path, monkeypatch, name):
    scans = count_calls(monkeypatch, index, "scan_packets")
    with Video(cards.FOLDER / name) as video:
        expected = (video.read([40, 9]), video.timestamps, video.duration, video.size)
    index.INDEXES.clear()
    with Video(cards.FOLDER / name) as video:
        np.testing.assert_equal((video.read([40, 9]), video.timestamps, video.duration, video.size), expected)
    assert len(scans) == 1

    (entry,) = (tmp_path / "cache").glob("vidjax/indexes/*/*")
    entry.write_bytes(entry.read_bytes()[:-9])
    np.testing.assert_array_equal(read_video(cards.FOLDER / name, [40, 9]), expected[0])
    assert len(scans) == 2


@pytest.mark.usefixtures("indexes_go_to_disk")
def test_video_is_read_where_the_cache_cannot_be_written(tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert cards.read_cards(read_video(cards.FOLDER / "h264_plain.mp4", [7])) == [7]


@pytest.mark.usefixtures("indexes_go_to_disk")
def test_disk_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 2500)
    monkeypatch.setattr(disk_cache, "_NUM_FOLDERS", 1)
    for number in range(5):
        disk_cache.save("test", number, disk_cache.Entry({}, {"values": np.zeros(1000, np.uint8)}))
    kept = [number for number in range(5) if disk_cache.load("test", number)]
    assert len(kept) == 2 and 4 in kept
