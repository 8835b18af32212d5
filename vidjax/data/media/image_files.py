"""Recognises image files by their content, and opens them: stills, animated WebP and TIFF stacks."""

import io
import re
from collections.abc import Iterator
from typing import IO, Any, cast

import numpy as np
from PIL import ImageOps

from vidjax.data.media.cache import FileCache
from vidjax.data.media.files import Cursor, MediaFile, Unreadable
from vidjax.data.media.image_series import ImageSeries, even_timestamps
from vidjax.data.media.packets import is_photograph
from vidjax.data.media.stills import (
    TIFF_SIGNATURES,
    Decoded,
    decode_image,
    decoding,
    displayed_size,
    open_image,
)

_PNG = b"\x89PNG\r\n\x1a\n"
_JPEG = b"\xff\xd8\xff"
_WEBP = re.compile(rb"RIFF....WEBP", re.DOTALL)
_BMP_OR_NETPBM = re.compile(rb"BM....\0\0\0\0|P[1-6f]\s", re.DOTALL)
_MAX_STREAMED_JPEG = 2**22  # Bytes in which the second frame of raw MJPEG is looked for.
_UNSTATED_MILLISECONDS = 100  # What browsers show a frame for, if its duration is zero.


def _is_image(file: MediaFile) -> bool:
    """False for video, which includes GIF, animated PNG and raw MJPEG: FFmpeg plays those."""
    header = file.read_at(0, 16)
    if header.startswith(_JPEG):
        data = file.read_at(0, _MAX_STREAMED_JPEG)
        return is_photograph(data) or b"\xff\xd9" + _JPEG not in data
    if header.startswith(_PNG):
        return not _is_animated_png(file)
    return header.startswith(TIFF_SIGNATURES) or bool(_WEBP.match(header) or _BMP_OR_NETPBM.match(header))


is_image = FileCache(_is_image, num_bytes=lambda _: 500, max_bytes=32 * 2**20).get


def open_image_file(file: MediaFile, name: str, fps: float) -> ImageSeries:
    """Of a file that `is_image`. `fps` is for frames that have no timestamps."""
    with decoding("the image"):
        if file.read_at(0, 4) in TIFF_SIGNATURES:
            return _TiffStack(file, name, fps)
        data = file.read_at(0, file.size)
        if _WEBP.match(data) and (durations := list(_webp_durations(data))):
            return _AnimatedWebp(data, name, durations)
        return _Still(data, name, fps)


def _is_animated_png(file: MediaFile) -> bool:
    position = len(_PNG)
    while (chunk := file.read_at(position, 8))[4:] not in (b"IDAT", b""):
        if chunk[4:] == b"acTL":
            return True
        position += 12 + int.from_bytes(chunk[:4])
    return False


class _Still(ImageSeries):
    def __init__(self, data: bytes, name: str, fps: float):
        self._stream = io.BytesIO(data)
        super().__init__(name, even_timestamps(1, fps), 1 / fps, displayed_size(self._stream))

    def decode(self, index: int) -> Decoded:
        return decode_image(self._stream)


def _webp_durations(data: bytes) -> Iterator[int]:
    """The milliseconds of each frame of an animation. Pillow would decode the frames to tell."""
    position = 12
    while position < len(data):
        if data[position : position + 4] == b"ANMF":
            yield int.from_bytes(data[position + 20 : position + 23], "little") or _UNSTATED_MILLISECONDS
        size = int.from_bytes(data[position + 4 : position + 8], "little")
        position += 8 + size + size % 2


class _AnimatedWebp(ImageSeries):
    """Each frame is drawn over the last, so decoding starts at the first."""

    def __init__(self, data: bytes, name: str, durations: list[int]):
        self._image = open_image(io.BytesIO(data))
        edges = np.cumsum([0, *durations]) / 1000
        edges.flags.writeable = False
        super().__init__(name, edges[:-1], float(edges[-1]), displayed_size(io.BytesIO(data)))

    def decode(self, index: int) -> Decoded:
        self._image.seek(index)
        return ImageOps.exif_transpose(self._image)


def _find_pages(file: MediaFile) -> np.ndarray:
    """The offset of each page of a TIFF, without thumbnails, masks and the smaller levels of a pyramid."""
    import tifffile

    with tifffile.TiffFile(cast(IO[bytes], Cursor(file)), name="image") as tiff:
        tiff.pages.useframes = False
        pages: list[Any] = list(tiff.pages)
        if not pages:
            raise Unreadable("the TIFF has no pages, or is cut short")
        # tifffile stops quietly at a link that leads outside the file.
        last_link = tiff.pages.next_page_offset
        if last_link and any(file.read_at(last_link, tiff.tiff.offsetsize)):
            raise Unreadable(f"cut short or damaged after page {len(pages)}")
    frames = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages[:1]
    return np.array([page.offset for page in frames])


_load_pages = FileCache(_find_pages, num_bytes=lambda pages: 500 + pages.nbytes, max_bytes=64 * 2**20).get


class _TiffStack(ImageSeries):
    def __init__(self, file: MediaFile, name: str, fps: float):
        # libtiff takes a descriptor or all the bytes, so a remote file is fetched once and not for each page.
        self._file = file if file.descriptor is not None else MediaFile(file.read_at(0, file.size))
        self._offsets = _load_pages(self._file)
        count = len(self._offsets)
        size = displayed_size(self._page(0))
        super().__init__(name, even_timestamps(count, fps), count / fps, size, file.identity)

    def decode(self, index: int) -> Decoded:
        return decode_image(self._page(index))

    def _page(self, index: int) -> IO[bytes]:
        return cast(IO[bytes], _TiffPage(self._file, int(self._offsets[index])))


class _TiffPage(Cursor):
    """The file with a header that points to one page, which spares the walk through all earlier pages."""

    def __init__(self, file: MediaFile, offset: int):
        super().__init__(file)
        header = file.read_at(0, 8)
        link_size = 8 if b"+" in header[:4] else 4  # BigTIFF doubles both the prefix and the link.
        link = offset.to_bytes(link_size, "little" if header.startswith(b"II") else "big")
        self._header = header[:link_size] + link

    def read(self, size: int = -1) -> bytes:
        header = self._header[self.tell() :]
        data = super().read(size)
        return header[: len(data)] + data[len(header) :]

    def fileno(self) -> int:
        if self._file.descriptor is None:
            raise io.UnsupportedOperation("fileno")
        return self._file.descriptor
