"""Cutting and resizing, how much work a read does, and the cache of indexes."""

import concurrent.futures
import contextlib
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.media import cards
from vidjax.data.media import Video, index, read_video
from vidjax.data.media.cache import FileCache
from vidjax.data.media.files import MediaFile
from vidjax.data.media.packets import PacketReader

PLAIN = cards.FOLDER / "h264_plain.mp4"


@pytest.mark.parametrize("size", [(32, 40), (33, 41), (150, 170)])
@pytest.mark.parametrize("box", [(0, 0, 96, 128), (10, 20, 70, 90), (11, 21, 70, 90), (11, 20, 71, 91)])
def test_resizing_matches_pillow(box, size):
    rows, columns = np.mgrid[:96, :128]
    waves = [np.sin(rows / 5), np.sin(columns / 5), np.sin((rows + columns) / 7)]
    pixels = (128 + 70 * np.stack(waves, axis=-1) + 20 * (columns % 2 - 0.5)[..., None]).astype(np.uint8)
    top, left, height, width = box
    with Video(cards.encode("mp4", "libx264", [pixels], options={"qp": "0"})) as video:
        actual = video.read(box=box, size=size)[0].astype(int)
    expected = Image.fromarray(pixels[top : top + height, left : left + width])
    difference = actual - np.asarray(expected.resize(size[::-1], Image.Resampling.BILINEAR))
    assert abs(difference).mean() < 3  # A shift of one pixel gives 8.


def test_smallest_boxes_and_sizes():
    with Video(PLAIN) as video:
        assert abs(video.read([0], box=(71, 7, 1, 1), size=(8, 8)) - cards.PATCHES[0]).max() <= 8
        assert video.read([0], size=(1, 1)).shape == (1, 1, 1, 3)
        assert video.read([]).shape == (0, 96, 128, 3)


def test_sparse_frames_decode_only_from_their_keyframes(monkeypatch):
    ranges, read = [], PacketReader.read
    with Video(PLAIN) as video:
        monkeypatch.setattr(
            PacketReader, "read", lambda self, *span: ranges.append(span) or read(self, *span)
        )
        assert cards.read_cards(video.read([50, 1, 26, 1])) == [50, 1, 26, 1]
    assert ranges == [(0, 2), (24, 27), (48, 51)]


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
def test_clip_at_the_end_reads_little_of_the_file(container):
    def repeat(packets):
        period = packets[0].duration * len(packets)
        for copy in range(250):
            for packet in packets:
                clone = cards.with_data(packet, bytes(packet))
                clone.pts, clone.dts = packet.pts + copy * period, packet.dts + copy * period
                yield clone

    data = cards.remux(cards.encode("mp4", "libx264", 12, options={"qp": "1", "bf": "0"}), container, repeat)
    with Video(data) as video:
        sizes, read_at = [], video._file.read_at
        video._file.read_at = lambda position, size: sizes.append(size) or read_at(position, size)
        assert cards.read_cards(video.read([2990, 2999])) == [2, 11]
    assert sum(sizes) < len(data) / 2


def test_file_is_indexed_once_until_it_changes(tmp_path, monkeypatch):
    scans, scan = [], index.scan_packets
    monkeypatch.setattr(index, "scan_packets", lambda *arguments: scans.append(1) or scan(*arguments))
    path = shutil.copy(PLAIN, tmp_path / "clip.mp4")
    assert (len(read_video(path)), len(read_video(path)), len(scans)) == (60, 60, 1)
    shutil.copy(cards.FOLDER / "three_frames.mp4", path)
    assert (len(read_video(path)), len(scans)) == (3, 2)


def test_cache_forgets_the_least_recently_used(tmp_path):
    computed = []
    cache = FileCache(lambda file: computed.append(file.read_at(0, 1)), num_bytes=lambda _: 1, max_bytes=2)
    for name in "abc":
        (tmp_path / name).write_text(name)
    for name in "abacab":
        with contextlib.closing(MediaFile(tmp_path / name)) as file:
            cache.get(file)
    assert b"".join(computed) == b"abcb"


def test_threads_read_the_same_files():
    paths = [cards.FOLDER / name for name in ("h264_open_gop.mp4", "h264_start_10s.ts", "xvid.avi")] * 4
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        clips = pool.map(lambda path: cards.read_cards(read_video(path, [40, 9])), paths)
    assert list(clips) == [[40, 9]] * 12
