"""Other codecs and containers, with the same kinds of awkwardness as the stored cards."""

import functools
import io
from fractions import Fraction

import av
import numpy as np
import pytest
from av.video.reformatter import ChromaLocation
from PIL import Image, ImageOps

from tests.media import cards
from vidjax.data.media import Video, read_video
from vidjax.errors import MediaError

H264 = {"x264-params": "keyint=12:bframes=3:b-adapt=0:scenecut=0"}
H264_OPEN = {"x264-params": "keyint=10:bframes=3:b-adapt=0:scenecut=0:open-gop=1"}
H265 = "log-level=none:pools=none:frame-threads=1:keyint=12:bframes=3:b-adapt=0:scenecut=0"
MPEG = {"g": "9", "bf": "2", "qmin": "2", "qmax": "3", "sc_threshold": "1000000000"}
NO_B = {**MPEG, "bf": "0"}
VPX = {"g": "12", "cpu-used": "8", "b": "500k"}

# name: (container, codec, arguments of cards.encode)
FORMATS = {
    **{f"h264.{kind}": (kind, "libx264", {"options": H264}) for kind in ("h264", "avi", "nut", "asf", "vob")},
    **{
        f"h264_open_gop.{kind}": (kind, "libx264", {"options": H264_OPEN})
        for kind in ("mp4", "matroska", "mpegts", "flv", "h264")
    },
    **{
        f"hevc.{kind}": (kind, "libx265", {"options": {"x265-params": H265, "preset": "ultrafast"}})
        for kind in ("matroska", "mpegts", "hevc")
    },
    **{
        f"mpeg2.{kind}": (kind, "mpeg2video", {"options": MPEG})
        for kind in ("mpeg", "mpegts", "mpeg2video", "mov", "mxf")
    },
    **{f"mpeg4.{kind}": (kind, "mpeg4", {"options": MPEG}) for kind in ("mp4", "matroska", "m4v")},
    "hevc_layers.mp4": ("mp4", "libx265", {"options": {"x265-params": H265 + ":temporal-layers=3"}}),
    "h264_no_b.avi": ("avi", "libx264", {"options": {"bf": "0", "g": "8"}}),
    "h264_refresh.mp4": ("mp4", "libx264", {"options": {"x264-params": "intra-refresh=1:keyint=8"}}),
    "h264_interlaced.ts": ("mpegts", "libx264", {"options": {"x264-params": "tff=1:keyint=12"}}),
    "h264_444.mp4": ("mp4", "libx264", {"pix_fmt": "yuv444p"}),
    "h264_422_10bit.mp4": ("mp4", "libx264", {"pix_fmt": "yuv422p10le"}),
    "h264_rgb.mp4": ("mp4", "libx264rgb", {"pix_fmt": "rgb24"}),
    "bt2020.mp4": ("mp4", "libx264", {"pix_fmt": "yuv420p10le", "matrix": "BT2020", "colorspace": 9}),
    "bt2020_8bit.mp4": ("mp4", "libx264", {"matrix": "BT2020", "colorspace": 9}),
    "reserved_tags.mp4": ("mp4", "libx264", {"colorspace": 3, "color_trc": 3, "color_primaries": 3}),
    "bt709_in_header.mkv": ("matroska", "ffv1", {"matrix": "ITU709", "colorspace": 1, "color_range": 2}),
    "bt709_full.webm": (
        "webm",
        "libvpx-vp9",
        {"options": VPX, "matrix": "ITU709", "colorspace": 1, "color_range": 2},
    ),
    "mpeg1.mpg": ("mpeg", "mpeg1video", {"options": MPEG}),
    "vp8.webm": ("webm", "libvpx", {"options": VPX}),
    "vp8.ogv": ("ogg", "libvpx", {"options": VPX}),
    "vp9.mp4": ("mp4", "libvpx-vp9", {"options": VPX}),
    "vp9.ivf": ("ivf", "libvpx-vp9", {"options": VPX}),
    "prores.mov": ("mov", "prores", {"pix_fmt": "yuv422p10le"}),
    "qtrle.mov": ("mov", "qtrle", {"pix_fmt": "rgb24"}),
    "png.mov": ("mov", "png", {"pix_fmt": "rgb24"}),
    "huffyuv.avi": ("avi", "huffyuv", {"pix_fmt": "yuv422p"}),
    "raw.avi": ("avi", "rawvideo", {"pix_fmt": "bgr24"}),
    "raw.y4m": ("yuv4mpegpipe", "rawvideo", {}),
    "divx3.avi": ("avi", "msmpeg4", {"options": NO_B}),
    "sorenson.flv": ("flv", "flv", {"options": NO_B}),
    "raw.mjpeg": ("mjpeg", "mjpeg", {"pix_fmt": "yuvj420p", "options": {"qmax": "3"}}),
    "animated.png": ("apng", "apng", {"pix_fmt": "rgb24"}),
}


@functools.cache
def encoded(name, num_frames=30):
    container, codec, arguments = FORMATS[name]
    return cards.encode(container, codec, num_frames, **arguments)


def assert_shows(data, indices, times=None):
    times = np.arange(len(indices)) if times is None else np.array(times)
    with Video(data) as video:
        assert cards.read_cards(video.read()) == list(indices)
        for size in ((60, 72), (60, 144)):
            assert cards.read_cards(video.read(size=size)) == list(indices)
        np.testing.assert_allclose(video.timestamps, times / 25, rtol=0, atol=0.002)
    cards.assert_seeking_is_exact(data)


@pytest.mark.parametrize("name", FORMATS)
def test_format(name, capfd):
    data = encoded(name)
    capfd.readouterr()
    assert_shows(data, range(30))
    with Video(data) as video:
        assert video.duration == pytest.approx(1.2, abs=0.002)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "name", ["h264.h264", "h264.asf", "h264_open_gop.flv", "h264_open_gop.mpegts", "mpeg2.mpeg", "vp8.ogv"]
)
def test_far_seeks_in_a_longer_file(name):
    with Video(encoded(name, 200)) as video:
        for index in (199, 100, 5, 170, 89, 90):
            assert cards.read_cards(video.read([index])) == [index]


@pytest.mark.parametrize("name", ["h264_open_gop.mpegts", "hevc.mpegts", "mpeg2.mpegts"])
@pytest.mark.parametrize("container", ["mpegts", "matroska"])
def test_cut_at_an_open_gop_drops_frames_that_lack_references(name, container):
    def from_second_keyframe(packets):
        return packets[[n for n, packet in enumerate(packets) if packet.is_keyframe][1] :]

    data = cards.remux(encoded(name), container, from_second_keyframe)
    with av.open(io.BytesIO(encoded(name))) as source:
        first = [n for n, frame in enumerate(source.decode(video=0)) if frame.pict_type == 1][1]
    assert_shows(data, range(first, 30))


def test_transport_streams_joined_end_to_end():
    assert_shows(encoded("h264_open_gop.mpegts") * 2, [*range(30), *range(30)])


def test_size_changes_in_a_transport_stream():
    larger = [cards.draw(index, 144, 192) for index in range(30, 45)]
    data = encoded("h264_open_gop.mpegts") + cards.encode("mpegts", "libx264", larger, times=range(30, 45))
    with Video(data) as video:
        assert cards.read_cards(video.read()) == list(range(45))
        before, after = video.read([0, 40], box=(64, 16, 16, 96), size=(6, 36)).astype(int)
    assert abs(before - after).mean() < 5


def test_reordered_frames_whose_times_are_in_storage_order():
    def forget_order(packets):
        for number, packet in enumerate(packets):
            packet.pts = packet.dts = number * packet.duration
        return packets

    assert_shows(cards.remux(cards.encode("mp4", "libx264", options=H264), "mp4", forget_order), range(30))


def test_container_that_calls_every_packet_a_keyframe():
    def mark_all(packets):
        for packet in packets:
            packet.is_keyframe = True
        return packets

    for codec, options in (("libx264", {"bf": "0"}), ("mpeg4", NO_B), ("libvpx-vp9", VPX)):
        assert_shows(cards.remux(cards.encode("mp4", codec, 14, options=options), "mp4", mark_all), range(14))


def test_dropped_frames_in_avi():
    times = [0, 1, 2, 5, 6, 7, 8, 12, 13, 14, 15, 16]
    assert_shows(cards.encode("avi", "mpeg4", 12, options=NO_B, times=times), range(12), times)


def test_packed_b_frames_in_avi():
    """DivX stores a B-frame with the frame before it, and leaves a placeholder in its own packet."""
    plain = cards.encode("avi", "mpeg4", 21, options={**MPEG, "bf": "1", "g": "8"})
    start_code, not_coded = b"\0\0\1\xb6", b"\0\0\1\xb6\x50\x4f"

    def pack(packets):
        data = [bytes(packet) for packet in packets]
        data[0] = data[0].replace(b"\0\0\1\xb3", b"\0\0\1\xb2DivX503b1393p\0\0\1\xb3", 1)
        for n in range(2, len(data), 2):
            assert data[n].startswith(start_code) and data[n][4] >> 6 == 2  # A B-frame.
            data[n - 1], data[n] = data[n - 1] + data[n], not_coded
        return map(cards.with_data, packets, data)

    assert_shows(cards.remux(plain, "avi", pack), range(21))


@pytest.mark.parametrize("codec", ["libvpx", "libvpx-vp9"])
def test_hidden_frames(codec):
    if codec == "libvpx":
        data, shown = cards.encode("ivf", codec, options=VPX), [n for n in range(30) if n != 5]

        def hide(packets):
            packets[5] = cards.with_data(
                packets[5], bytes([bytes(packets[5])[0] & ~0x10]) + bytes(packets[5])[1:]
            )
            return packets

        assert_shows(cards.remux(data, "webm", hide), shown, shown)
    else:
        options = {"auto-alt-ref": "1", "lag-in-frames": "25", "deadline": "realtime", "cpu-used": "5"}
        data = cards.encode("webm", codec, options={**options, "b": "200k"})
        assert any(data[start + size - 1] & 0xE0 == 0xC0 for start, size in cards.packet_spans(data))
        assert_shows(data, range(30))


def with_cover_track(container_format, with_video):
    """A one-frame JPEG track that is not flagged as cover art, then sound, then perhaps a video."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", container_format) as container:
        tracks = [(container.add_stream("mjpeg", rate=25, pix_fmt="yuvj420p"), [255])]
        sound = container.add_stream("aac", rate=8000, layout="mono")
        if with_video:
            tracks.append((container.add_stream("libx264", rate=25), range(10)))
        for stream, _ in tracks:
            stream.cctx.height, stream.cctx.width = 96, 128
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux([*sound.encode(silence), *sound.encode(None)])
        for stream, indices in tracks:
            for index in indices:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(cards.draw(index))))
            container.mux(stream.encode(None))
    return buffer.getvalue()


@pytest.mark.parametrize("container", ["mp4", "matroska"])
def test_one_frame_track_is_cover_art(container):
    assert_shows(with_cover_track(container, with_video=True), range(10))
    with pytest.raises(MediaError, match="only cover art"):
        Video(with_cover_track(container, with_video=False))


@pytest.mark.parametrize("pixel_aspect", [Fraction(1), Fraction(2)])
@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_mirror_pixel_aspect_and_box(degrees, mirrored, pixel_aspect):
    upright = cards.draw(77)
    stored = np.rot90(upright[:, ::-1] if mirrored else upright, degrees // 90)[:, :: int(pixel_aspect)]
    data = cards.encode(
        "mp4",
        "libx264",
        [stored] * 2,
        options={"crf": "5"},
        sample_aspect_ratio=pixel_aspect,
        prepare=lambda stream: stream.set_display_rotation(-degrees, hflip=mirrored),
    )
    with Video(data) as video:
        assert (video.size, video.rotation) == ((96, 128), degrees)
        whole = video.read()
        assert cards.read_cards(whole) == [77, 77]
        assert np.array_equal(video.read(box=(5, 11, 70, 51)), whole[:, 5:75, 11:62])
        cut = video.read([0], box=(48, 16, 32, 80), size=(20, 50))[0]
    centres = cut[5::10, 5::10].astype(int)  # Of cells (3, 1) to (4, 5).
    assert abs(centres - upright[56:80:16, 24:96:16]).max() <= 8


@pytest.mark.parametrize("location", [ChromaLocation.LEFT, ChromaLocation.TOPLEFT])
def test_chroma_is_centred_wherever_the_file_places_it(location):
    centred = cards.encode("mp4", "libx264", 1, chroma_sample_location=ChromaLocation.CENTER)
    placed = cards.encode("mp4", "libx264", 1, chroma_sample_location=location)
    with av.open(io.BytesIO(placed)) as container:
        assert next(container.decode(video=0)).chroma_location == location
    with Video(centred) as expected, Video(placed) as video:
        for arguments in ({"precise": True}, {"size": (32, 32)}, {"box": (3, 4, 41, 60), "size": (160, 160)}):
            assert np.array_equal(video.read(**arguments), expected.read(**arguments))


def picture(image_format, mode="RGB", pixels=None, **options):
    buffer = io.BytesIO()
    image = Image.fromarray(cards.draw(42) if pixels is None else pixels)
    image = image.quantize() if mode == "P" else image.convert(mode)
    image.save(buffer, image_format, quality=95, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("image_format", "mode"),
    [
        *[(name, "RGB") for name in ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM")],
        *[("JPEG", "CMYK"), ("PNG", "RGBA"), ("PNG", "P"), ("GIF", "P")],
    ],
)
def test_still_picture_is_one_frame(image_format, mode):
    with Video(picture(image_format, mode)) as video:
        assert video.timestamps.tolist() == [0] and video.duration > 0
        assert cards.read_cards(video.read([0, 0])) == [42, 42]


@pytest.mark.parametrize("image_format", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(image_format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = picture(image_format, exif=exif, subsampling=0)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))), int)
    assert abs(read_video(data)[0] - expected).max() <= 3


def test_pictures_appended_to_a_photograph_are_not_frames():
    data = picture("MPO", save_all=True, append_images=[Image.fromarray(cards.draw(1, 48, 64))])
    assert cards.read_cards(read_video(data)) == [42]


def test_print_resolution_does_not_stretch_a_picture():
    for image_format in ("JPEG", "PNG"):
        assert read_video(picture(image_format, dpi=(300, 72))).shape == (1, 96, 128, 3)
