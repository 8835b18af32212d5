"""The codecs of prepared video. Every `group`-th packet is a keyframe, and each packet gives its own frame.

H.264 is the smaller. MPEG-4 Part 2, at about the same quality, decodes in two thirds of the time.
"""

from collections.abc import Iterator
from typing import Any, Literal

import av
import numpy as np

from vidjax.data.sampling import Size

Codec = Literal["h264", "mpeg4"]

_FINEST_QUANTISER = 2
_COARSEST_QUANTISER = 31
_MAX_MPEG4_SIDE = 8191
# MPEG-4 leaves the rounding of its transform open. With these, every processor gives the same pixels.
_EXACT_MPEG4 = {"flags": "+bitexact", "idct": "simple"}


def fastest_codec(size: Size, quality: int) -> Codec:
    """Of those that reach this size and quality."""
    fits_mpeg4 = _quantiser(quality) >= _FINEST_QUANTISER and max(size) <= _MAX_MPEG4_SIDE
    return "mpeg4" if fits_mpeg4 else "h264"


def open_decoder(codec: Codec) -> av.VideoCodecContext:
    decoder = av.CodecContext.create(codec, "r")
    decoder.thread_count = 1
    if codec == "mpeg4":
        decoder.options = dict(_EXACT_MPEG4)
    return decoder


def encode(
    images: Iterator[np.ndarray], size: Size, codec: Codec, quality: int, group: int
) -> Iterator[bytes]:
    """A packet for each RGB image. `quality` is on the scale of x264's CRF."""
    if codec == "h264":
        encoder = av.CodecContext.create("libx264", "w")
        encoder.options = _x264_options(quality, group)
    else:
        encoder = av.CodecContext.create("mpeg4", "w")
        encoder.options = _mpeg4_options(quality, group)
    encoder.height, encoder.width = size
    encoder.pix_fmt = "yuv420p"
    encoder.thread_count = 1
    encoder.time_base = av.AVRational(1, 25)  # Only for rate control: the table has the times.
    encoder.framerate = 25
    for number, pixels in enumerate(images):
        frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        frame.pts = number
        yield from map(bytes, encoder.encode(frame))
    yield from map(bytes, encoder.encode())


def _x264_options(quality: int, group: int) -> dict[str, Any]:
    return {
        "crf": str(quality),
        "preset": "veryfast",
        "tune": "fastdecode",
        "x264-params": f"keyint={group}:min-keyint={group}:scenecut=0:bframes=0:repeat-headers=1"
        ":cpu-independent=1",  # With AVX-512, the output otherwise differs from one run to the next.
    }


def _mpeg4_options(quality: int, group: int) -> dict[str, Any]:
    quantiser = str(_quantiser(quality))
    return {
        "qmin": quantiser,
        "qmax": quantiser,
        "g": str(group),
        "bf": "0",
        "sc_threshold": str(10**9),  # No keyframe at a cut, which would shift all the later ones.
        # A block whose only change is a lone, faint coefficient is skipped, as x264 does.
        "luma_elim_threshold": "-4",
        "chroma_elim_threshold": "7",
        "dct": "int",
        **_EXACT_MPEG4,
    }


def _quantiser(quality: int) -> int:
    """3 has about the PSNR of a CRF of 20, and x264 doubles its step for every 6."""
    return min(round(3 * 2 ** ((quality - 20) / 6)), _COARSEST_QUANTISER)
