"""Draws and reads the test cards that README.md describes, and encodes them into new files."""

import io
import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from vidjax.data.media import Video

FOLDER = Path(__file__).parent
EXPECTED = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))
PATCHES = np.array(EXPECTED["h264_plain.mp4"]["patches"])


def draw(index, height=96, width=128):
    cells = np.full((6, 8, 3), 128, np.uint8)
    cells[0, :2] = 255
    cells[0, 6:] = cells[1, [0, 7]] = cells[5, :2] = cells[5, 6:] = 0
    cells[2] = 255 * np.unpackbits(np.uint8(index))[:, None]
    cells[3] = 255 - cells[2]
    cells[4] = PATCHES
    return cells[np.arange(height) * 6 // height][:, np.arange(width) * 8 // width]


def cell_means(frames):
    """[T, H, W, 3] to the mean of the middle of each cell, [T, 6, 8, 3]."""

    def weights(length, count):
        place = (np.arange(length) + 0.5) * count / length - np.arange(count)[:, None]
        inside = (place >= 0.3) & (place <= 0.7)
        return (inside / inside.sum(axis=1, keepdims=True)).astype(np.float32)

    planes = frames.transpose(0, 3, 1, 2).astype(np.float32)
    return (weights(frames.shape[1], 6) @ planes @ weights(frames.shape[2], 8).T).transpose(0, 2, 3, 1)


def read_cards(frames, patches=PATCHES):
    """The index on each card, after checking that it is upright, whole and of the right colours."""
    cells = cell_means(frames)
    grey = cells.mean(axis=-1)
    assert (grey[:, 0, :2] > 192).all() and (grey[:, [1, 0, 5, 5], [0, 7, 0, 7]] < 64).all(), "not upright"
    assert (abs(grey[:, 2] - grey[:, 3]) >= 128).all(), "damaged or blended"
    assert abs(cells[:, 4] - patches).max() <= 8, "wrong colours"
    return np.packbits(grey[:, 2] > grey[:, 3], axis=1)[:, 0].tolist()


def assert_seeking_is_exact(source):
    """Every frame alone, and scattered frames together, equal the frames read in sequence."""
    with Video(source) as video:
        whole = video.read()
        rng = np.random.default_rng(0)
        singles = rng.permutation(len(whole))[:40, None]
        for indices in [*singles, rng.integers(len(whole), size=6), np.arange(len(whole))[1::2]]:
            assert np.array_equal(video.read(indices), whole[indices]), indices
    with Video(source) as video:
        assert np.array_equal(video.read([len(whole) - 1]), whole[-1:])


def encode(container_format, codec, frames=30, *, pix_fmt="yuv420p", options=None, muxer=None, **more):
    """A file's bytes. `frames` is a number of cards or a list of RGB pictures, at 25 a second.

    `more` may hold `times` (in frames), `matrix` (for the colour conversion), `prepare` (called with the
    stream) and fields of the encoder.
    """
    pictures = [draw(index) for index in range(frames)] if isinstance(frames, int) else frames
    times, matrix = more.pop("times", range(len(pictures))), more.pop("matrix", None)
    prepare = more.pop("prepare", None)
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=container_format, options=muxer) as container:
        stream = container.add_stream(codec, rate=25, options=options)
        stream.cctx.height, stream.cctx.width = pictures[0].shape[:2]
        stream.cctx.pix_fmt, stream.cctx.thread_count = pix_fmt, 1
        for name, value in more.items():
            setattr(stream.cctx, name, value)
        if prepare:
            prepare(stream)
        for time, picture in zip(times, pictures, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), format="rgb24")
            color_range = "JPEG" if pix_fmt.startswith("yuvj") or more.get("color_range") == 2 else "MPEG"
            frame = frame.reformat(
                format=pix_fmt, dst_colorspace=matrix, dst_color_range=color_range, threads=1
            )
            frame.pts, frame.time_base = time, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return buffer.getvalue()


def remux(data, container_format, edit=lambda packets: packets, muxer=None):
    """Copies the video's packets, as `edit` returns them, into a new container."""
    buffer = io.BytesIO()
    with av.open(io.BytesIO(data)) as source, av.open(buffer, "w", container_format, options=muxer) as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in edit([packet for packet in source.demux(video=0) if packet.size]):
            packet.stream = stream
            target.mux(packet)
    return buffer.getvalue()


def packet_spans(data):
    """(offset, size) of each video packet's bytes in the file."""
    with av.open(io.BytesIO(data)) as container:
        return [(data.index(bytes(p), p.pos), p.size) for p in container.demux(video=0) if p.size]


def with_data(packet, data):
    new = av.Packet(len(data))
    new.update(data)
    new.pts, new.dts, new.time_base = packet.pts, packet.dts, packet.time_base
    new.is_keyframe = packet.is_keyframe
    return new
