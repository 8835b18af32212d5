"""Sound is resampled, mixed to mono and placed on the video's clock."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest

from tests.media import cards
from vidjax.data.media import read_audio
from vidjax.errors import MediaError


def signal(times):
    """A rising tone, so that no two stretches are alike."""
    return 0.4 * np.sin(2 * np.pi * (100 * times + 20 * times**2))


def encode(container_format, codec, *, rate=48_000, seconds=4, sound_start=0, video_start=None):
    """Stereo whose mean at the container's time t is signal(t)."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", container_format) as container:
        sound = container.add_stream(codec, rate=rate, layout="stereo")
        if codec == "aac":  # At the default rate the encoder distorts the tone.
            sound.cctx.bit_rate = 6 * rate
        if codec == "libmp3lame":  # At the default rate the encoder's last frames overflow FFmpeg's buffer.
            sound.cctx.bit_rate = 96_000
        packets = []
        if video_start is not None:
            video = container.add_stream("libx264", rate=25, width=128, height=96)
            for index in range(10):
                frame = av.VideoFrame.from_ndarray(cards.draw(index))
                frame.pts, frame.time_base = round(video_start * 25) + index, Fraction(1, 25)
                packets += video.encode(frame)
            packets += video.encode(None)
        mono = signal(sound_start + np.arange(seconds * rate) / rate).astype(np.float32)
        for start in range(0, len(mono), 1000):
            part = mono[start : start + 1000]
            frame = av.AudioFrame.from_ndarray(np.stack([1.5 * part, 0.5 * part]), "fltp", "stereo")
            frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
            frame.pts = round(sound_start * rate) + start
            packets += sound.encode(frame)
        container.mux([*packets, *sound.encode(None)])
    return buffer.getvalue()


def assert_is_signal(samples, start, max_shift=0.0):
    """`samples` at 16 kHz are signal(start + t), allowing for a container that rounds its times."""
    times = start + np.arange(len(samples)) / 16_000
    shifts = np.linspace(-max_shift, max_shift, 41)
    assert min(np.std(samples - signal(times + shift)) for shift in shifts) < 0.03


@pytest.mark.parametrize(
    ("container", "codec", "rate"),
    [
        ("wav", "pcm_s16le", 44_100),
        ("wav", "pcm_u8", 8_000),
        ("flac", "flac", 22_050),
        ("mp3", "libmp3lame", 44_100),
        ("ogg", "libopus", 48_000),
        ("mp4", "aac", 16_000),
    ],
)
def test_audio_file(container, codec, rate):
    data = encode(container, codec, rate=rate)
    whole = read_audio(data, sample_rate=16_000)
    assert whole.dtype == np.float32 and len(whole) == 64_000
    assert_is_signal(whole, 0)
    span = read_audio(data, sample_rate=16_000, start=2.7131875, duration=0.5)
    np.testing.assert_allclose(span, whole[43_411:51_411], atol=1e-3)


@pytest.mark.parametrize(
    ("container", "codec", "max_shift"),
    [("mov", "pcm_s16le", 0), ("matroska", "flac", 0.001), ("mpegts", "mp2", 0), ("mp4", "aac", 0.001)],
)
@pytest.mark.parametrize(("sound_start", "video_start"), [(0, 0.4), (1, 0.2)])
def test_time_zero_is_the_first_frame(container, codec, max_shift, sound_start, video_start):
    data = encode(container, codec, seconds=3, sound_start=sound_start, video_start=video_start)
    for start in (1.0, 2.0):
        span = read_audio(data, sample_rate=16_000, start=start, duration=0.25)
        assert_is_signal(span, video_start + start, max_shift)


def test_silence_where_the_track_has_no_sound():
    data = encode("mov", "pcm_s16le", seconds=1, sound_start=1, video_start=0)
    samples = read_audio(data, sample_rate=16_000, duration=3)
    assert len(samples) == 48_000 and not samples[:15_900].any() and not samples[32_100:].any()
    assert_is_signal(samples[16_000:32_000], 1)
    for start in (-5, 100):
        assert read_audio(data, sample_rate=16_000, start=start, duration=0.01).tolist() == [0] * 160
    assert len(read_audio(data, sample_rate=16_000, start=100)) == 0


@pytest.mark.parametrize(("container", "codec"), [("wav", "pcm_s16le"), ("ogg", "libopus"), ("flac", "flac")])
def test_truncated_audio(container, codec):
    data = encode(container, codec, seconds=1)
    with pytest.raises(MediaError):
        read_audio(data[: len(data) * 2 // 3], sample_rate=16_000)
