"""Sizes past which the decoder refuses, so that a small file cannot claim all memory."""

from vidjax.data.media.files import Unreadable

MAX_FRAME_PIXELS = 2**27  # Four 8K frames, or a 134-megapixel photograph.
MAX_RESULT_BYTES = 16 * 2**30  # A minute and a half of 1080p at 30 frames a second.


def check_frame_size(height: int, width: int) -> None:
    if height * width > MAX_FRAME_PIXELS:
        raise Unreadable(f"frames of {width}x{height} are past the limit of {MAX_FRAME_PIXELS:,} pixels")


def check_result_size(num_bytes: int) -> None:
    if num_bytes > MAX_RESULT_BYTES:
        raise Unreadable(
            f"the result would take {num_bytes / 2**30:.1f} GiB, past the limit of "
            f"{MAX_RESULT_BYTES / 2**30:g} GiB for one read; read it in parts"
        )
