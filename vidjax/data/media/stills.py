"""Decodes one image, upright and with all the bits that it stores."""

import contextlib
import re
import struct
import sys
import zlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from vidjax.data.media import limits
from vidjax.data.media.files import Unreadable
from vidjax.data.sampling import Size
from vidjax.errors import UserError

# An 8-bit image, or the stored values [H, W, C] of a deeper one.
type Decoded = Image.Image | np.ndarray

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

# The formats that frames come in. Pillow's others include some that run a program.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM", "GIF")
_16_BIT_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_BAD_DATA_ERRORS = (
    *(OSError, SyntaxError, ValueError, TypeError, EOFError, LookupError, ArithmeticError, RuntimeError),
    *(struct.error, zlib.error),
)
_SIGNED = 2  # A value of TIFF's SampleFormat.


@contextlib.contextmanager
def decoding(subject: str) -> Iterator[None]:
    """Turns the many errors that image libraries raise for bad data into `Unreadable`."""
    try:
        yield
    except UserError:
        raise
    except Image.DecompressionBombError as error:
        raise Unreadable(f"{subject} is past the limit of {limits.MAX_FRAME_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise Unreadable(f"{subject} is not an image, or its header is damaged") from error
    except _BAD_DATA_ERRORS as error:
        raise Unreadable(f"{subject} is damaged or unsupported ({error})") from error


def open_image(stream: IO[bytes]) -> ImageFile.ImageFile:
    stream.seek(0)
    image = Image.open(stream, formats=_FORMATS)
    limits.check_frame_size(image.height, image.width)
    return image


def displayed_size(stream: IO[bytes]) -> Size:
    image = _open_unless_scientific(stream)
    if image is None:
        height, width = _decode_scientific_tiff(stream).shape[:2]
        return height, width
    # Pillow gives a TIFF's size as turned already. Orientations above 4 exchange the sides.
    if image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8):
        return image.width, image.height
    return image.height, image.width


def decode_image(stream: IO[bytes]) -> Decoded:
    image = _open_unless_scientific(stream)
    if image is None:
        return _decode_scientific_tiff(stream)
    low_byte_tiles = _low_byte_tiles(image)
    ImageOps.exif_transpose(image, in_place=True)
    if low_byte_tiles:
        low_bytes = open_image(stream)
        low_bytes.tile = low_byte_tiles
        ImageOps.exif_transpose(low_bytes, in_place=True)
        return np.asarray(image).astype(np.uint16) << 8 | np.asarray(low_bytes)
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        if image.format == "TIFF" and image.mode == "I" and not _is_signed(image):
            values = values.view(np.uint32)
        return values[..., None]
    return image


def _is_signed(tiff: Image.Image) -> bool:
    return _SIGNED in np.ravel(tiff.getexif().get(ExifTags.Base.SampleFormat, 1))


def _low_byte_tiles(image: ImageFile.ImageFile) -> list[Any]:
    """Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low one."""
    tiles = []
    for tile in image.tile:
        raw_mode, *others = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        if not (match := _16_BIT_COLOUR.fullmatch(str(raw_mode))):
            return []
        swapped = match[1] + _OTHER_BYTE_ORDER[match[2]]
        tiles.append(tile._replace(args=(swapped, *others)))
    return tiles


def _open_unless_scientific(stream: IO[bytes]) -> ImageFile.ImageFile | None:
    """None for a TIFF whose samples Pillow has no mode for, such as float64 or float RGB."""
    try:
        return open_image(stream)
    except Image.UnidentifiedImageError:
        stream.seek(0)
        if stream.read(4) in TIFF_SIGNATURES:
            return None
        raise


def _decode_scientific_tiff(stream: IO[bytes]) -> np.ndarray:
    import tifffile

    stream.seek(0)
    with tifffile.TiffFile(stream, name="image") as tiff:
        page = tiff.pages.first
        limits.check_frame_size(page.imagelength, page.imagewidth)
        if page.samplesperpixel > 4 or page.imagedepth > 1 or np.dtype(page.dtype).kind not in "iuf":
            raise Unreadable(f"a TIFF page of {page.dtype} {list(page.shape)} is neither grey nor RGB")
        planes = page.asarray(squeeze=False)[:, 0]  # [planes, H, W, channels in a plane]
        orientation = page.tags.valueof(ExifTags.Base.Orientation, 1)
    values = np.concatenate(list(planes), axis=-1)
    if orientation > 4:
        values = values.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    return values
