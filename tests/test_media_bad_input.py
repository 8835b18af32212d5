"""Broken files raise MediaError, and no file makes the decoder wait or open another."""

import os
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.media import cards
from tests.test_media_formats import encoded, picture
from vidjax.data.media import Video, limits, read_audio, read_video
from vidjax.errors import MediaError, UserError

PLAIN = cards.FOLDER / "h264_plain.mp4"


def file_bytes(name):
    return (cards.FOLDER / name).read_bytes() if name in cards.EXPECTED else encoded(name)


@pytest.mark.parametrize(
    "name",
    [
        *("h264_ntsc.mkv", "odd_127x95.webm", "vp9_no_frame_count.webm", "xvid.avi", "mjpeg.avi", "wmv2.wmv"),
        *("h264_fragmented.mp4", "h264_plain.mp4", "h264_bframes.flv", "animated.gif", "vp8.ogv", "vp9.ivf"),
    ],
)
def test_truncated_file_is_refused_on_opening(name):
    data = file_bytes(name)
    for share in (0.3, 0.75, 0.9):
        with pytest.raises(MediaError):
            Video(data[: int(len(data) * share)])


@pytest.mark.parametrize("name", ["h264_ntsc.mkv", "xvid.avi", "h264_fragmented.mp4"])
def test_cut_between_two_packets(name):
    data = file_bytes(name)
    with pytest.raises(MediaError, match="cut short"):
        Video(data[: sum(cards.packet_spans(data)[40])])


def test_animated_png_cut_anywhere():
    pixels = np.zeros((8, 8, 3), np.uint8)
    data = picture("PNG", pixels=pixels, save_all=True, append_images=[Image.fromarray(pixels + 60)])
    assert read_video(data)[:, 0, 0, 0].tolist() == [0, 60]
    for size in range(len(data)):
        with pytest.raises(MediaError):
            read_video(data[:size])


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "BMP"])
def test_truncated_picture(image_format):
    data = picture(image_format)
    with pytest.raises(MediaError):
        read_video(data[: len(data) * 3 // 4])


@pytest.mark.parametrize(
    "name",
    [
        *("h264_plain.mp4", "h264_open_gop.mp4", "hevc_10bit.mp4", "av1.mp4", "h264_ntsc.mkv", "xvid.avi"),
        *("odd_127x95.webm", "mjpeg.avi", "mpeg4_bframes.avi", "h264_bframes.flv", "mpeg2.mov"),
    ],
)
def test_hole_in_the_middle(name, capfd):
    """What an unfinished download leaves. Each frame is either refused or exactly right."""
    data = file_bytes(name)
    whole, spans = read_video(data), cards.packet_spans(data)
    start, stop = spans[len(spans) // 2][0] + 2, spans[len(spans) // 2 + 3][0]
    damaged = data[:start] + bytes(stop - start) + data[stop:]
    with pytest.raises(MediaError):
        read_video(damaged)
    for index in range(len(whole) // 2 - 3, len(whole), 3):
        try:
            frame = read_video(damaged, [index])
        except MediaError:
            continue
        assert np.array_equal(frame[0], whole[index])
    assert capfd.readouterr() == ("", "")


def test_concealed_frame_is_refused_and_other_frames_are_read():
    data = PLAIN.read_bytes()
    start, size = cards.packet_spans(data)[24]
    damaged = data[: start + size // 2] + b"\xff" * (size - size // 2) + data[start + size :]
    with Video(damaged, name="clip") as video:
        with pytest.raises(MediaError, match=r"^clip: damaged at frame 24 "):
            video.read([30])
        assert cards.read_cards(video.read([3, 40])) == [3, 40]


def test_lost_transport_packets():
    data = file_bytes("h264_start_10s.ts")
    for first in range(20, 100, 7):
        damaged = data[: 188 * first] + data[188 * (first + 6) :]
        with pytest.raises(MediaError):
            read_video(damaged)


def test_random_damage_raises_only_media_errors(capfd):
    rng, num_refused = np.random.default_rng(0), 0
    for name in cards.EXPECTED:
        data = np.frombuffer(file_bytes(name), np.uint8)
        for _ in range(3 if len(data) else 0):
            damaged = data.copy()
            damaged[rng.integers(len(data), size=8)] = rng.integers(256, size=8)
            try:
                read_video(damaged.tobytes())
            except MediaError:
                num_refused += 1
    assert num_refused > 60
    assert capfd.readouterr() == ("", "")


def test_paths_that_are_not_files(tmp_path):
    os.mkfifo(tmp_path / "pipe.mp4")
    (tmp_path / "folder.mp4").mkdir()
    for name, cause in (("pipe", "not a regular file"), ("folder", "not a regular file"), ("no", "No such")):
        with pytest.raises(MediaError, match=f"{name}.mp4: {cause}"):
            read_video(tmp_path / f"{name}.mp4")
        with pytest.raises(MediaError, match=cause):
            read_audio(tmp_path / f"{name}.mp4", sample_rate=8000)


@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8", "list.ffconcat"])
@pytest.mark.parametrize(
    "script",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:2.4,\nother.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_playlist_cannot_open_another_file(tmp_path, monkeypatch, name, script):
    monkeypatch.chdir(tmp_path)
    shutil.copy(cards.FOLDER / "h264_start_10s.ts", "other.ts")
    (tmp_path / name).write_text(script)
    for source in (name, script.encode()):
        with pytest.raises(MediaError, match="not a video or audio file"):
            read_video(source)


@pytest.mark.parametrize("name", ["a:b.mp4", "concat:1.png", "file:1.png", "%d.png", "*.png", "-", "x"])
def test_name_is_only_a_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "1.png").write_bytes(picture("PNG", pixels=cards.draw(1)))
    (tmp_path / name).write_bytes(picture("PNG"))
    assert cards.read_cards(read_video(name)) == [42]


@pytest.mark.parametrize("name", ["h264_plain.mp4", "h264_start_10s.ts", "animated.gif"])
def test_frame_size_limit(monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_FRAME_PIXELS", 10_000)
    with pytest.raises(MediaError, match="past the limit of 10,000 pixels"):
        Video(file_bytes(name))


def test_frame_size_limit_holds_after_a_change_of_size(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FRAME_PIXELS", 20_000)
    with pytest.raises(MediaError, match="192x144 are past the limit"):
        read_video(file_bytes("resolution_change.mp4"))


def test_result_size_limit():
    with Video(PLAIN) as video, pytest.raises(MediaError, match="past the limit of 16 GiB"):
        video.read(size=(10_000, 10_000))
    with pytest.raises(MediaError, match="past the limit of 16 GiB"):
        read_audio(cards.FOLDER / "with_audio.mp4", sample_rate=16_000, duration=1e6)


@pytest.mark.parametrize(
    "arguments",
    [
        *({"indices": indices} for indices in ([60], [-1], [0.5], [[0]], [True])),
        *({"box": box} for box in ((0, 0, 97, 128), (-1, 0, 9, 9), (0, 0, 0, 9))),
        {"size": (0, 9)},
    ],
)
def test_wrong_argument_is_not_blamed_on_the_file(arguments):
    with Video(PLAIN) as video, pytest.raises(UserError) as error:
        video.read(**arguments)
    assert not isinstance(error.value, MediaError)
