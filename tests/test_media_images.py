"""Deep, transparent, turned and animated images, and HDR video, keep what they show."""

import io
import itertools
import struct
import zlib

import av
import numpy as np
import pytest
import tifffile
from PIL import Image

from vidjax.data import Example, Images, MediaError, VideoClips
from vidjax.data.media import Video, limits, read_video
from vidjax.data.storage import FrameFolder, Preloaded, Storage

RAMP = np.tile(np.linspace(0, 1, 32), (16, 1))
RGB_RAMP = np.stack([RAMP, RAMP[:, ::-1], RAMP / 2], axis=-1)


def saved(images, image_format, **options):
    first, *others = images
    if others:
        options |= {"save_all": True, "append_images": others}
    buffer = io.BytesIO()
    first.save(buffer, image_format, **options)
    return buffer.getvalue()


def tiff(array, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, array, photometric="rgb" if array.shape[-1] == 3 else "minisblack", **options)
    return buffer.getvalue()


def png_of_16_bit_rgb(array):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", array.shape[1], array.shape[0], 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in array)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


def read_all(storage, path):
    footage = storage.footage(str(path), 25.0)
    frames = footage.read(np.arange(len(footage.timestamps)))
    footage.close()
    return frames


def read_every_way(data, folder, *, is_still=True):
    """The frames, which must not depend on the reader or on the file's name."""
    frames = read_video(data)
    for name in ("1.png", "clip.mp4"):
        (folder / name).write_bytes(data)
        np.testing.assert_array_equal(read_all(Storage(), folder / name), frames)
        np.testing.assert_array_equal(read_all(Preloaded(data), name), frames)
    if is_still:
        np.testing.assert_array_equal(read_all(FrameFolder(), folder), frames)
    return frames.astype(int)


@pytest.mark.parametrize("ramp", [RAMP, RGB_RAMP], ids=["grey", "rgb"])
@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        *[("f2", 0, 1), ("f4", 0, 1), ("f8", 0, 1), ("f4", 0, 255), ("f4", -1, 1), ("f4", 290, 310)],
        *[("u2", 0, 1023), ("u2", 0, 4095), (">u2", 0, 4095), ("u2", 0, 65535), ("i2", -1000, 3000)],
        *[("i4", 0, 255), ("u4", 0, 2**32 - 1)],
    ],
)
def test_deep_tiff_keeps_its_contrast(tmp_path, ramp, compression, dtype, black, white):
    data = tiff((black + ramp * (white - black)).astype(dtype), compression=compression)
    assert abs(read_every_way(data, tmp_path)[0] - 255 * np.atleast_3d(ramp)).max() <= 1


def test_12_bit_png(tmp_path):
    grey = saved([Image.fromarray((RAMP * 4095).astype(np.uint16))], "PNG")
    assert abs(read_every_way(grey, tmp_path)[0] - 255 * RAMP[..., None]).max() <= 1
    assert abs(read_every_way(png_of_16_bit_rgb(RGB_RAMP * 4095), tmp_path)[0] - 255 * RGB_RAMP).max() <= 1


def test_nan_is_black():
    frame = read_video(tiff(np.array([[np.nan, 0, 0.5, 1, np.inf]], np.float32)))[0]
    assert frame[0, :, 0].tolist() == [0, 0, 128, 255, 255]


def test_one_range_serves_all_frames_of_a_recording(tmp_path):
    stack = np.array([RAMP * peak for peak in (0, 200, 1000, 4095, 200)]).astype(np.uint16)
    expected = np.round(stack / 4095 * 255)
    for number, frame in enumerate(stack):
        Image.fromarray(frame).save(tmp_path / f"{number}.png")
    np.testing.assert_array_equal(read_all(FrameFolder(1, 2), tmp_path)[..., 0], expected[1:3])
    np.testing.assert_array_equal(read_all(FrameFolder(), tmp_path)[..., 0], expected)
    np.testing.assert_array_equal(read_video(tiff(stack), [1])[..., 0], expected[[1]])


@pytest.mark.parametrize("ink", [0, 255])
@pytest.mark.parametrize(
    ("image_format", "mode"),
    [("PNG", "RGBA"), ("PNG", "LA"), ("PNG", "P"), ("TIFF", "RGBA"), ("GIF", "RGBA")],
)
def test_drawing_on_a_transparent_ground(tmp_path, image_format, mode, ink):
    pixels = np.full((16, 16, 4), ink, np.uint8)
    pixels[..., 3] = 0
    pixels[4:12, 4:12, 3] = 255
    frame = read_every_way(saved([Image.fromarray(pixels).convert(mode)], image_format), tmp_path)[0]
    assert (frame[0, 0].tolist(), frame[8, 8].tolist()) == ([128] * 3, [ink] * 3)


@pytest.mark.parametrize(
    ("image_format", "options", "timestamps"),
    [
        ("WEBP", {"lossless": True, "duration": [40, 80, 40, 200]}, [0, 0.04, 0.12, 0.16]),
        ("PNG", {"duration": [40, 80, 40, 200]}, [0, 0.04, 0.12, 0.16]),
        ("TIFF", {}, [0, 0.04, 0.08, 0.12]),
        ("TIFF", {"compression": "tiff_lzw"}, [0, 0.04, 0.08, 0.12]),
        ("TIFF", {"big_tiff": True}, [0, 0.04, 0.08, 0.12]),
    ],
)
def test_animation_has_all_its_frames(tmp_path, image_format, options, timestamps):
    images = [Image.new("RGB", (32, 32), (60 * index, 0, 0)) for index in range(4)]
    data = saved(images, image_format, **options)
    assert read_every_way(data, tmp_path, is_still=False)[:, 5, 5, 0].tolist() == [0, 60, 120, 180]
    with Video(data) as video:
        np.testing.assert_allclose(video.timestamps, timestamps, atol=1e-4)
        assert video.read([3, 1])[:, 0, 0, 0].tolist() == [180, 60]
        assert video.read([2])[:, 0, 0, 0].tolist() == [120]
    with pytest.raises(MediaError):
        read_video(data[: len(data) * 2 // 3])


def test_thumbnail_of_a_tiff_is_no_frame(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(np.zeros((4, 8), np.uint8), subfiletype=1)
        writer.write(np.full((16, 32), 9, np.uint8))
    np.testing.assert_array_equal(read_video(tmp_path / "a.tif"), np.full((1, 16, 32, 3), 9))


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("dtype", ["u1", "u2", "f8"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_turned_tiff(tmp_path, orientation, dtype, compression):
    pixels = np.random.default_rng(0).integers(256, size=(6, 10, 3))
    exif = Image.Exif()
    exif[0x0112] = orientation
    expected = read_video(saved([Image.fromarray(pixels.astype("u1"))], "PNG", exif=exif))
    data = tiff(pixels.astype(dtype), compression=compression, extratags=[(0x0112, "H", 1, orientation)])
    assert expected.shape[1:3] == ((10, 6) if orientation > 4 else (6, 10))
    np.testing.assert_array_equal(read_every_way(data, tmp_path), expected)


@pytest.mark.parametrize(
    ("image_format", "count"), [("TIFF", 1), ("TIFF", 3), ("WEBP", 3), ("PNG", 1), ("BMP", 1)]
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_changed_bytes_give_frames_or_a_media_error(monkeypatch, image_format, count):
    monkeypatch.setattr(limits, "MAX_FRAME_PIXELS", 10_000)
    rng = np.random.default_rng(0)
    data = saved(
        [Image.fromarray(rng.integers(256, size=(6, 6, 3), dtype="u1")) for _ in range(count)], image_format
    )
    num_refused = 0
    for _ in range(100):
        damaged = bytearray(data)
        damaged[rng.integers(min(len(data), 140))] = rng.integers(256)
        try:
            with Video(bytes(damaged)) as video:
                assert video.read(size=(4, 4)).shape[1:] == (4, 4, 3)
        except MediaError:
            num_refused += 1
    assert num_refused


def hdr_video(colours, transfer, container_format, codec):
    """Patches of 16x16 pixels, taken from SDR to HDR by the formulas of BT.2100 with white at 203 cd/m²."""
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    light = 203 * (colours / 255) ** 2.4 @ to_bt2020.T
    if transfer == 16:
        power = (light / 10_000) ** (2610 / 16384)
        signal = ((3424 + 2413 * 32 * power) / (4096 + 2392 * 32 * power)) ** (2523 / 32)
    else:
        scene = (light / 1000) ** (1 / 1.2)
        upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)
    luma = signal @ [0.2627, 0.678, 0.0593]
    values = (
        64 + 876 * luma,
        512 + 896 * (signal[:, 2] - luma) / 1.8814,
        512 + 896 * (signal[:, 0] - luma) / 1.4746,
    )
    frame = av.VideoFrame(16 * len(colours), 16, "yuv420p10le")
    for plane, row in zip(frame.planes, values, strict=True):
        samples = np.zeros((plane.height, plane.line_size // 2), "<u2")
        samples[:, : plane.width] = np.repeat(row.round(), plane.height)
        plane.update(samples.tobytes())
    buffer = io.BytesIO()
    with av.open(buffer, "w", container_format) as container:
        options = {"qp": "0"} if codec == "libx264" else {}
        stream = container.add_stream(codec, 25, options, width=frame.width, height=16, pix_fmt="yuv420p10le")
        stream.cctx.colorspace = stream.cctx.color_primaries = 9
        stream.cctx.color_trc = transfer
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return buffer.getvalue()


@pytest.mark.parametrize(("container", "codec"), [("mov", "libx264"), ("matroska", "ffv1")])
@pytest.mark.parametrize("transfer", [16, 18], ids=["pq", "hlg"])
def test_hdr_is_mapped_to_sdr(transfer, container, codec):
    colours = np.array([*itertools.product([0, 40, 128, 255], repeat=3), (40, 180, 60), (400, 400, 400)])
    with Video(hdr_video(colours, transfer, container, codec)) as video:
        whole = video.read()[0, 8, 8::16].astype(int)
        boxes = [(4, 16 * index + 4, 8, 8) for index in range(len(colours))]
        crops = video.read([0] * len(colours), box=boxes, size=(6, 6))[:, 3, 3]
    assert abs(whole - colours)[:-1].max() <= 35
    assert abs(crops - colours)[:-1].max() <= 35
    black, white, highlight = whole[[0, 63, -1], 1]
    assert black == 0 and 240 <= white < highlight


@pytest.mark.parametrize("is_tall", [False, True])
def test_views_of_a_thin_image_resize_only_what_they_show(tmp_path, monkeypatch, is_tall):
    strip = np.tile(np.repeat(np.array([10, 120, 240], np.uint8), 10_000), (2, 1))
    Image.fromarray(strip.T if is_tall else strip).save(tmp_path / "thin.png")
    sizes = []
    resize = Image.Image.resize
    monkeypatch.setattr(
        Image.Image, "resize", lambda self, size, *more: sizes.append(size) or resize(self, size, *more)
    )
    example = Example(str(tmp_path / "thin.png"))
    views = VideoClips(num_frames=2, crop_size=16, num_clips=2).views(example)
    assert views.mean(axis=(1, 2, 3, 4)).tolist() == [10, 120, 240] * 2
    assert Images(crop_size=16).views(example).mean() == 120
    assert set(sizes) == {(16, 16)}


@pytest.mark.parametrize(
    ("rgb", "others"),
    [
        ("img_{:05}.png", ["x_{:05}.png", "y_{:05}.png"]),
        ("img_{:05}.png", ["flow_x_{:05}.png", "flow_y_{:05}.png"]),
        ("frame{}.png", ["u{}.png", "v{}.png"]),
        ("{}.png", ["{}_flow.png"]),
        ("rgb_{}.png", ["FlowX-{}.png", "FlowY-{}.png"]),
        ("AB1-{:06}.png", ["AB1-{:06}x.png", "AB1-{:06}y.png"]),
        ("v_Run_g01_{}.png", ["v_Run_g01_u_{}.png", "v_Run_g01_v_{}.png"]),
        ("flower_{}.png", ["optical_flow_{}.png"]),
        ("lava_flow_{}.png", ["x_{}.png", "y_{}.png"]),
        ("x_{}.png", []),
    ],
)
def test_flow_beside_the_frames_is_left_out(tmp_path, rgb, others):
    for number in (8, 9, 10):
        Image.new("L", (4, 4), number).save(tmp_path / rgb.format(number))
        for name in others:
            Image.new("L", (4, 4), 128).save(tmp_path / name.format(number))
    assert read_all(Storage(), tmp_path)[:, 0, 0, 0].tolist() == [8, 9, 10]


@pytest.mark.parametrize(("series", "message"), [("xy", "only optical flow"), ("ab", "a_#.png, b_#.png")])
def test_folder_without_one_rgb_series_is_broken(tmp_path, series, message):
    for name in series:
        Image.new("L", (4, 4)).save(tmp_path / f"{name}_1.png")
    with pytest.raises(MediaError, match=message):
        read_all(Storage(), tmp_path)
