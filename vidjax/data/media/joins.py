"""Finds the parts of a chained Ogg file, or of MP3 files that were joined end to end.

Each part has its own headers, clock, sample rate and padding, so it is decoded as a file of its own.
"""

import itertools

from vidjax.data.media.files import MediaFile

type ByteRange = tuple[int, int]

_OGG_HEADER_SIZE = 27
_OGG_STARTS_STREAM = 2  # A page's flag.

# Of MPEG audio layer III, by the fields of a frame's header.
_MPEG_1 = 3
_SAMPLE_RATES = {_MPEG_1: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_MPEG_1_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG_2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_MP3_PEEK_SIZE = 44  # Enough for a frame's header, its side information and an encoder's mark.


def joinable_format(file: MediaFile) -> str | None:
    """FFmpeg's name for the format, if the file starts as Ogg or MP3 does."""
    header = file.read_at(0, 4)
    if header == b"OggS":
        return "ogg"
    return "mp3" if header.startswith(b"ID3") or _mp3_frame(header) else None


def find_parts(file: MediaFile, format_name: str) -> list[ByteRange]:
    """The parts in order, or nothing if the file is a single one."""
    parts = _ogg_parts(file) if format_name == "ogg" else _mp3_parts(file)
    return parts if len(parts) > 1 else []


def _ogg_parts(file: MediaFile) -> list[ByteRange]:
    starts = []
    position = 0
    is_in_first_pages = False  # The streams of one part all start before any goes on.
    while (page := file.read_at(position, _OGG_HEADER_SIZE + 255)).startswith(b"OggS"):
        if len(page) < _OGG_HEADER_SIZE:
            break
        starts_stream = bool(page[5] & _OGG_STARTS_STREAM)
        if starts_stream and not is_in_first_pages:
            starts.append(position)
        is_in_first_pages = starts_stream
        header_size = _OGG_HEADER_SIZE + page[26]
        position += header_size + sum(page[_OGG_HEADER_SIZE:header_size])
    return list(itertools.pairwise([*starts, file.size]))


def _mp3_parts(file: MediaFile) -> list[ByteRange]:
    """A part ends at a tag, at an encoder's header frame, or where the sample rate changes."""
    parts: list[ByteRange] = []
    position = 0
    last_rate = None
    while header := file.read_at(position, _MP3_PEEK_SIZE):
        if tag_size := _tag_size(header):
            position += tag_size
            last_rate = None
            continue
        frame = _mp3_frame(header)
        if frame is None:  # The decoder tells a trailer from damage.
            return [*parts[:-1], (parts[-1][0], file.size)] if parts else []
        size, rate = frame
        is_header_frame = header[6:].lstrip(b"\0").startswith((b"Xing", b"Info", b"VBRI"))
        start = position if is_header_frame or rate != last_rate else parts.pop()[0]
        position += size
        parts.append((start, min(position, file.size)))
        last_rate = rate
    return parts


def _tag_size(header: bytes) -> int:
    """The bytes of the ID3 tag, APE tag or padding that starts here, or 0."""
    if header.startswith(b"ID3") and len(header) >= 10:
        body_size = sum(byte << 7 * place for place, byte in enumerate(reversed(header[6:10])))
        has_footer = header[5] & 0x10
        return body_size + (20 if has_footer else 10)
    if header.startswith(b"TAG"):
        return 128
    if header.startswith(b"APETAGEX"):
        return 32 + int.from_bytes(header[12:16], "little")
    return len(header) - len(header.lstrip(b"\0"))


def _mp3_frame(header: bytes) -> tuple[int, int] | None:
    """The size in bytes and the sample rate of the frame that starts here."""
    if len(header) < 4 or header[0] != 0xFF or header[1] & 0xE6 != 0xE2:  # Sync bits, and layer III.
        return None
    version = header[1] >> 3 & 3
    rate_index = header[2] >> 2 & 3
    kilobits = (_MPEG_1_KILOBITS if version == _MPEG_1 else _MPEG_2_KILOBITS)[header[2] >> 4]
    if version not in _SAMPLE_RATES or rate_index == 3 or not kilobits:
        return None
    rate = _SAMPLE_RATES[version][rate_index]
    num_samples = 1152 if version == _MPEG_1 else 576
    padding = header[2] >> 1 & 1
    return num_samples * kilobits * 1000 // (8 * rate) + padding, rate
