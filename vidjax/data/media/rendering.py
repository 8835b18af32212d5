"""Turns decoded frames into upright RGB: cut, then scale and convert colour in one pass, then turn."""

import av
import av.filter
import numpy as np

from vidjax.data.media.geometry import Box, Geometry, Size

_UNSPECIFIED = 2  # ITU-T H.273, for primaries, transfer and matrix alike.
_YUV_MATRICES = frozenset({1, 4, 5, 6, 7, 9})  # BT.709, FCC, BT.601 twice, SMPTE 240M, BT.2020.
_BT2020, _BT2020_CONSTANT_LUMINANCE = 9, 10


class Renderer:
    """Renders `box` of each frame at `size`, both in displayed pixels."""

    def __init__(self, geometry: Geometry, box: Box, size: Size):
        self._geometry = geometry
        self._box = box
        self._size = size
        self._graph = av.filter.Graph()
        self._layout: tuple[object, ...] | None = None

    def render(self, frame: av.VideoFrame) -> np.ndarray:
        """uint8 [H, W, 3]."""
        # The scaler refuses values that it does not know, even of tags that it would not act on.
        frame.color_primaries = frame.color_trc = _UNSPECIFIED
        if frame.colorspace not in _YUV_MATRICES:
            frame.colorspace = _BT2020 if frame.colorspace == _BT2020_CONSTANT_LUMINANCE else _UNSPECIFIED
        layout = (frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range)
        if layout != self._layout:
            self._graph, self._layout = self._build_graph(frame), layout
        self._graph.vpush(frame)
        plane = self._graph.vpull().planes[0]
        rgb = np.ndarray((*self._size, 3), np.uint8, plane, strides=(plane.line_size, 3, 1))
        return rgb[::-1] if self._geometry.flip_rows else rgb

    def _build_graph(self, frame: av.VideoFrame) -> av.filter.Graph:
        geometry = self._geometry
        top, left, height, width = geometry.stored_box(self._box, (frame.height, frame.width))
        new_height, new_width = self._size[::-1] if geometry.transpose else self._size
        filters = [
            (
                "buffer",
                f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
                f":colorspace={frame.colorspace}:range={frame.color_range}",
            ),
            ("crop", f"w={width}:h={height}:x={left}:y={top}:exact=1"),
            ("scale", f"w={new_width}:h={new_height}:flags=bilinear"),
            ("format", "rgb24"),
        ]
        if geometry.transpose:
            filters.append(("transpose", "cclock_flip"))
        if geometry.flip_columns:
            filters.append(("hflip", ""))
        filters.append(("buffersink", ""))
        graph = av.filter.Graph()
        graph.threads = 1
        graph.link_nodes(*(graph.add(name, arguments) for name, arguments in filters)).configure()
        return graph
