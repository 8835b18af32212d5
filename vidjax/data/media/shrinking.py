"""Shrinks decoded frames, and leaves their orientation and colour encoding for the renderer."""

import re

import av

from vidjax.data.media import tone_mapping
from vidjax.data.media.geometry import Size
from vidjax.data.media.rendering import Filters, FrameFilter, is_hdr

# These have one plane for each channel. Any other format becomes RGB.
_PLANAR_FORMATS = re.compile(r"(yuv[aj]?4[0-4][0-4]p|gbrp|gray)((9|10|12|14|16)le)?")
_MIN_SIDE_WITH_SHARED_CHROMA = 192  # In smaller frames, one chroma sample for four pixels would show.


class Shrinker(FrameFilter):
    """Gives frames of `size`, in stored pixels, that are planar or rgb24. With None they keep their size."""

    def __init__(self, size: Size | None):
        super().__init__()
        self._size = size

    def shrink(self, frame: av.VideoFrame) -> av.VideoFrame:
        is_top_down = frame.planes[0].line_size > 0
        if self._size is None and is_top_down and _PLANAR_FORMATS.fullmatch(frame.format.name):
            return frame
        shrunk = self.apply(frame)
        shrunk.color_primaries = frame.color_primaries
        shrunk.color_trc = frame.color_trc
        return shrunk

    def filters(self, frame: av.VideoFrame) -> Filters:
        height, width = self._size or (frame.height, frame.width)
        name = frame.format.name
        if not _PLANAR_FORMATS.fullmatch(name):
            name = tone_mapping.PIXEL_FORMAT if is_hdr(frame) else "rgb24"
        elif self._size and min(self._size) < _MIN_SIDE_WITH_SHARED_CHROMA:
            name = re.sub("4[0-4][0-4]", "444", name)
        # Averaging areas blurs half as much as the bilinear resize that follows, and takes less time.
        filters = [("scale", f"w={width}:h={height}:flags=area"), ("format", name)]
        if frame.planes[0].line_size < 0:
            filters.append(("copy", ""))  # A scaler with nothing to do would pass the rows on bottom-up.
        return filters
