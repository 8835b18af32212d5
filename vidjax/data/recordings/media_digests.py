"""Digests of a media file's streams, which ignore its container and its tags.

A stream's digest covers the size of each packet and the bytes of a few. Any change to compressed content
changes some sizes, and an MP4 lists them all in its header, so little of it has to be read.
"""

import contextlib
import io
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from av.container import InputContainer
from PIL import Image

from vidjax.data.media.files import MediaFile, Unreadable, format_name, reporting
from vidjax.data.media.packets import video_streams
from vidjax.data.recordings.identity import digest_of, make_identity

_NUM_SAMPLED = 8
_FEW_SIZES = 3  # With no more than this, the bit rate is constant, and sizes say nothing about content.
_START_CODE = b"\0\0\1"
_JPEG_SCAN = 0xDA
_JPEG_END = b"\xff\xd9"


class _Packets(NamedTuple):
    sizes: np.ndarray
    is_keyframe: np.ndarray


def media_identity(path: str) -> str:
    with reporting(path), contextlib.closing(MediaFile(path)) as file:
        return make_identity(_digest_first(file, "video"), _digest_first(file, "audio"))


def image_digest(data: bytes) -> str | None:
    """Of a still image, without its metadata. None if `data` is something else, or has several frames."""
    if data.startswith(b"\xff\xd8"):
        return digest_of([_jpeg_scans(data)])
    try:
        image = Image.open(io.BytesIO(data), formats=("PNG", "BMP", "WEBP", "TIFF", "PPM"))
        if getattr(image, "n_frames", 1) > 1:
            return None
        pixels = image.convert("RGBA") if image.mode == "P" else image
        return digest_of([repr(image.size).encode(), pixels.tobytes()])
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None


def _jpeg_scans(data: bytes) -> bytes:
    position = 2
    while position + 4 <= len(data) and data[position + 1] != _JPEG_SCAN:
        position += 2 + int.from_bytes(data[position + 2 : position + 4])
    return data[position:].partition(_JPEG_END)[0] or data


def _digest_first(file: MediaFile, kind: str) -> str:
    """Of the file's main stream of this kind, or "" if it has none."""
    is_mp4 = file.read_at(4, 4) == b"ftyp"
    # An MP4's header says enough, so no frame is decoded on opening.
    with file.open_container(**({"codec_whitelist": "none"} if is_mp4 else {})) as container:
        if not (container.streams.video or container.streams.audio):
            raise Unreadable("no video or audio stream")
        streams: Any = video_streams(container) if kind == "video" else container.streams.audio
        if not streams:
            return ""
        return _digest_from_header(file, container, streams[0]) or _digest_by_reading(container, streams[0])


def _digest_from_header(file: MediaFile, container: InputContainer, stream: Any) -> str | None:
    entries = list(stream.index_entries) if format_name(container) == "mov" else []
    if not entries or len(entries) != stream.frames or _codec(stream).startswith("pcm_"):
        return None
    packets = _Packets(
        np.array([entry.size for entry in entries]), np.array([entry.is_keyframe for entry in entries])
    )
    if _has_constant_rate(packets) or not packets.sizes.all():
        return None
    sampled = (entries[number] for number in _sampled(packets))
    return _digest(packets, [_checksum(stream, file.read_at(entry.pos, entry.size)) for entry in sampled])


def _digest_by_reading(container: InputContainer, stream: Any) -> str:
    demuxed = (packet for packet in container.demux(stream) if packet.size)
    if _codec(stream).startswith("pcm_"):  # Each container cuts these samples into packets of its own.
        return digest_of(map(bytes, demuxed))
    rows = [(packet.size, packet.is_keyframe, _checksum(stream, bytes(packet))) for packet in demuxed]
    if not rows:
        return ""
    sizes, is_keyframe, checksums = np.array(rows, np.int64).T
    packets = _Packets(sizes, is_keyframe > 0)
    return _digest(packets, checksums if _has_constant_rate(packets) else checksums[_sampled(packets)])


def _digest(packets: _Packets, checksums: Any) -> str:
    # A transport stream adds the same few bytes to each packet, and more to keyframes. Differences
    # between the other packets' sizes are the same in every container.
    sizes = packets.sizes if packets.is_keyframe.all() else packets.sizes[~packets.is_keyframe]
    numbers = np.concatenate([[len(packets.sizes)], np.diff(sizes[1:]), checksums])
    return digest_of([numbers.astype("<i8").tobytes()])


def _has_constant_rate(packets: _Packets) -> bool:
    return bool(packets.is_keyframe.all()) and len(np.unique(packets.sizes)) <= _FEW_SIZES


def _sampled(packets: _Packets) -> list[int]:
    last = len(packets.sizes) - 1
    return [step * last // (_NUM_SAMPLED - 1) for step in range(_NUM_SAMPLED)]


def _codec(stream: Any) -> str:
    return stream.cctx.codec.canonical_name if stream.cctx else ""


def _checksum(stream: Any, data: bytes) -> int:
    """Of a packet's coded image or audio, without the headers that only some containers put in front."""
    codec = _codec(stream)
    if codec == "h264":
        data = b"".join(unit for unit in _nal_units(stream, data) if 1 <= unit[0] & 0x1F <= 5)
    elif codec == "hevc":
        data = b"".join(unit for unit in _nal_units(stream, data) if unit[0] >> 1 & 0x3F < 32)
    elif codec == "mpeg4":
        data = data.rpartition(_START_CODE + b"\xb6")[2]
    elif codec == "aac" and data[:2] in (b"\xff\xf1", b"\xff\xf9"):  # An ADTS header.
        data = data[7:]
    return zlib.crc32(data)


def _nal_units(stream: Any, data: bytes) -> Iterator[bytes]:
    """They follow their lengths in MP4 and Matroska, and start codes elsewhere."""
    has_lengths = (stream.cctx.extradata or b"")[:1] == b"\1"
    if not has_lengths:
        yield from filter(None, (unit.rstrip(b"\0") for unit in data.split(_START_CODE)))
        return
    position = 0
    while position + 4 < len(data):
        end = position + 4 + int.from_bytes(data[position : position + 4])
        if unit := data[position + 4 : end].rstrip(b"\0"):
            yield unit
        position = end
