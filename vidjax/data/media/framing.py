"""Checks the lengths that a container states against the bytes that are there.

FFmpeg's demuxers stop quietly where a file was cut, and some step quietly over damage.
"""

import struct
import uuid
from collections.abc import Callable

from vidjax.data.media.files import MediaFile, Unreadable

_SEGMENT = 0x18538067
_CLUSTER = 0x1F43B675
_BLOCK_GROUP = 0xA0
# RFC 9559, section 5.1: the elements of a cluster and of a block group. Those beside clusters have
# four-byte identifiers.
_CLUSTER_ELEMENTS = frozenset(
    {0xE7, 0xA7, 0xAB, 0xA3, 0xAF, 0x5854, 0xEC, 0xBF, _BLOCK_GROUP}
    | {0xA1, 0xA2, 0x9B, 0xFA, 0xFB, 0xFD, 0xA4, 0x8E, 0xC8, 0x75A1, 0x75A2}
)
_ASF_FILE_PROPERTIES = uuid.UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
_MAX_OGG_PAGE = 65307
_PNG_SIGNATURE_SIZE = 8


def check_framing(file: MediaFile, format_name: str) -> None:
    """Raises `Unreadable` if the file is cut short or its structure is damaged."""
    if check := _CHECKS.get(format_name):
        check(file)


def _require_length(file: MediaFile, length: int) -> None:
    if length > file.size:
        raise Unreadable(f"cut short: it has {file.size:,} bytes of at least {length:,}")


def _check_mp4(file: MediaFile) -> None:
    position = 0
    kind = b""
    while len(header := file.read_at(position, 16)) >= 8:
        size, kind = struct.unpack_from(">I4s", header)
        if size == 1:
            size = int.from_bytes(header[8:])
        if size < 8:  # Zero means "to the end of the file".
            return
        position += size
        if kind in (b"mdat", b"moof", b"moov"):  # Cameras append trailers that are not boxes.
            _require_length(file, position)
    if kind == b"moof":
        _require_length(file, position + 8)


def _check_matroska(file: MediaFile) -> None:
    position = 0
    end = file.size
    while position < end:
        header = file.read_at(position, 12).ljust(12, b"\xff")
        # An element starts with two integers, each as long as its leading zero bits say.
        id_length = 9 - header[0].bit_length()
        size_length = 9 - header[id_length].bit_length()
        element = int.from_bytes(header[:id_length])
        if size_length > 8 or (id_length != 4 and element not in _CLUSTER_ELEMENTS):
            raise Unreadable(f"damaged at byte {position:,}")
        unknown_size = (1 << 7 * size_length) - 1  # What a live recording states.
        size = int.from_bytes(header[id_length : id_length + size_length]) & unknown_size
        position += id_length + size_length
        if size == unknown_size:
            size = 0
        _require_length(file, position + size)
        if element == _SEGMENT and size:
            end = position + size
        if element not in (_SEGMENT, _CLUSTER, _BLOCK_GROUP):
            position += size


def _check_riff(file: MediaFile) -> None:
    position = 0
    while (header := file.read_at(position, 8)).startswith(b"RIFF"):  # Long AVI files have several.
        size = int.from_bytes(header[4:], "little")
        if size == 0 or size >= 0x7FFFF000:  # Placeholders left by programs that write to a pipe.
            return
        _require_length(file, position + size)  # Some writers count the 8 header bytes too.
        position += 8 + size + size % 2


def _check_asf(file: MediaFile) -> None:
    _, found, properties = file.read_at(0, 2**16).partition(_ASF_FILE_PROPERTIES)
    if found and len(properties) >= 76:
        size, flags = struct.unpack_from("<24xQ40xI", properties)
        is_broadcast = flags & 1
        if not is_broadcast:
            _require_length(file, size)


def _check_flv(file: MediaFile) -> None:
    position = int.from_bytes(file.read_at(5, 4)) + 4
    while header := file.read_at(position, 11):
        if header[0] & 0x1F not in (8, 9, 15, 18):  # Audio, video and two kinds of script.
            raise Unreadable(f"damaged at byte {position:,}")
        position += 11 + int.from_bytes(header[1:4])
        _require_length(file, position)
        position += 4


def _check_ogg(file: MediaFile) -> None:
    start = max(0, file.size - _MAX_OGG_PAGE)
    tail = file.read_at(start, _MAX_OGG_PAGE)
    if (page := tail.rfind(b"OggS\0")) >= 0:
        num_segments = int.from_bytes(tail[page + 26 : page + 27])
        body = page + 27 + num_segments
        _require_length(file, start + body + sum(tail[page + 27 : body]))


def _check_gif(file: MediaFile) -> None:
    def byte_at(position: int) -> int:
        _require_length(file, position + 1)
        return file.read_at(position, 1)[0]

    def palette_size(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    position = 13 + palette_size(byte_at(10))
    while (kind := file.read_at(position, 1)) in (b"!", b","):  # An extension or an image.
        position += 2 if kind == b"!" else 11 + palette_size(byte_at(position + 9))
        while size := byte_at(position):
            position += 1 + size
        position += 1
    if kind not in (b";", b""):
        raise Unreadable(f"damaged at byte {position:,}")


def _check_apng(file: MediaFile) -> None:
    position = _PNG_SIGNATURE_SIZE
    kind = b""
    while kind != b"IEND":
        header = file.read_at(position, 8)
        kind = header[4:]
        position += 12 + int.from_bytes(header[:4])  # Size, kind and checksum, around the data.
        _require_length(file, position)


_CHECKS: dict[str, Callable[[MediaFile], None]] = {
    "mov": _check_mp4,
    "matroska": _check_matroska,
    "avi": _check_riff,
    "wav": _check_riff,
    "asf": _check_asf,
    "flv": _check_flv,
    "ogg": _check_ogg,
    "gif": _check_gif,
    "apng": _check_apng,
}
