"""Turns decoded frames into upright RGB: cut, scale, convert colour, then turn."""

import abc
import collections
from collections.abc import Sequence

import av
import av.filter
import numpy as np
from av.video.reformatter import ChromaLocation, ColorRange

from vidjax.data.media import limits, tone_mapping
from vidjax.data.media.geometry import Box, Geometry, Size

_UNSPECIFIED = 2  # ITU-T H.273, for primaries, transfer and matrix alike.
_MATRICES = {1: "bt709", 2: "unknown", 4: "fcc", 5: "bt470bg", 6: "smpte170m", 7: "smpte240m", 9: "bt2020nc"}
_FAST_FORMATS = frozenset({"yuv420p", "yuvj420p", "yuv422p", "yuvj422p"})
_MIN_FAST_WIDTH = 128  # The fast path shares chroma between two pixels, which shows in narrower frames.
_BT2020 = 9
_BT2020_CONSTANT_LUMINANCE = 10

type Filters = list[tuple[str, str]]  # The name and the arguments of each of FFmpeg's filters.


class Canvas:
    """The clip that a read returns. Slot `i` shows `boxes[i]` of the frame that is numbered `numbers[i]`."""

    def __init__(
        self, geometry: Geometry, numbers: Sequence[int], boxes: Sequence[Box], size: Size, precise: bool
    ):
        limits.check_frame_size(*size)
        limits.check_result_size(len(numbers) * size[0] * size[1] * 3)
        self.clip = np.empty((len(numbers), *size, 3), np.uint8)
        self._slots: dict[int | None, dict[Box, list[int]]] = collections.defaultdict(dict)
        for slot, (number, box) in enumerate(zip(numbers, boxes, strict=True)):
            self._slots[number].setdefault(box, []).append(slot)
        whole = Renderer(geometry, (0, 0, *geometry.size), geometry.size, precise=precise)
        # A box that is not resized is cut after converting, so it holds exactly the whole frame's pixels.
        self._renderers = {
            box: (whole, np.s_[box[0] : box[0] + size[0], box[1] : box[1] + size[1]])
            if box[2:] == size
            else (Renderer(geometry, box, size, precise=precise), np.s_[:, :])
            for box in set(boxes)
        }

    def draw(self, number: int | None, frame: av.VideoFrame) -> None:
        for box, slots in self._slots[number].items():
            renderer, window = self._renderers[box]
            rgb = renderer.render(frame)[window]
            for slot in slots:
                self.clip[slot] = rgb


def is_hdr(frame: av.VideoFrame) -> bool:
    return frame.color_trc in (tone_mapping.PQ, tone_mapping.HLG)


class FrameFilter(abc.ABC):
    """A chain of FFmpeg's filters, which is built again when the frames' size or format changes."""

    def __init__(self) -> None:
        self._graph = av.filter.Graph()
        self._layout: tuple[object, ...] | None = None

    @abc.abstractmethod
    def filters(self, frame: av.VideoFrame) -> Filters:
        """The chain for frames like this one."""

    def apply(self, frame: av.VideoFrame) -> av.VideoFrame:
        """The result keeps the frame's primaries and transfer function, but is not tagged with them."""
        if frame.colorspace not in _MATRICES:
            frame.colorspace = _BT2020 if frame.colorspace == _BT2020_CONSTANT_LUMINANCE else _UNSPECIFIED
        # Chroma counts as centred, as `_chroma_position` takes it to be. Prepared datasets hold it so,
        # whatever their decoder says, and copies of frames keep no such tag.
        frame.chroma_location = ChromaLocation.UNSPECIFIED
        colour = (frame.colorspace, frame.color_range, is_hdr(frame))
        layout = (frame.width, frame.height, frame.format.name, *colour)
        if layout != self._layout:
            self._graph = self._build_graph(frame)
            self._layout = layout
        # The scaler refuses values that it does not know, even of tags that it would not act on.
        tags = (frame.color_primaries, frame.color_trc)
        frame.color_primaries = frame.color_trc = _UNSPECIFIED
        self._graph.vpush(frame)
        frame.color_primaries, frame.color_trc = tags  # Another box may be cut from this frame.
        return self._graph.vpull()

    def _build_graph(self, frame: av.VideoFrame) -> av.filter.Graph:
        source = (
            f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
            f":colorspace={frame.colorspace}:range={frame.color_range}"
        )
        filters = [("buffer", source), *self.filters(frame), ("buffersink", "")]
        graph = av.filter.Graph()
        graph.threads = 1
        graph.link_nodes(*(graph.add(name, arguments) for name, arguments in filters)).configure()
        return graph


class Renderer(FrameFilter):
    """Renders `box` of each frame at `size`, both in displayed pixels."""

    def __init__(self, geometry: Geometry, box: Box, size: Size, *, precise: bool = False):
        super().__init__()
        self._precise = precise
        self._geometry = geometry
        self._box = box
        self._size = size

    def render(self, frame: av.VideoFrame) -> np.ndarray:
        """uint8 [H, W, 3]."""
        converted = self.apply(frame)
        if is_hdr(frame):
            green, blue, red = (
                np.ndarray(self._size, "<u2", memoryview(plane), strides=(plane.line_size, 2))
                for plane in converted.planes
            )
            rgb = tone_mapping.to_sdr([red, green, blue], frame.color_trc, frame.color_primaries)
        else:
            plane = converted.planes[0]
            rgb = np.ndarray((*self._size, 3), np.uint8, memoryview(plane), strides=(plane.line_size, 3, 1))
        return rgb[::-1] if self._geometry.flip_rows else rgb

    def filters(self, frame: av.VideoFrame) -> Filters:
        """They cut, scale and turn a frame, and convert it to RGB with the transfer function that it has."""
        geometry = self._geometry
        top, left, height, width = geometry.stored_box(self._box, (frame.height, frame.width))
        new_height, new_width = self._size[::-1] if geometry.transpose else self._size
        precise = self._precise or (is_hdr(frame) and frame.format.name in _FAST_FORMATS)
        filters = [
            ("crop", f"w={width}:h={height}:x={left}:y={top}:exact=1"),
            *_scale_to_rgb(frame, (top, left, height, width), (new_height, new_width), precise),
            ("format", tone_mapping.PIXEL_FORMAT if is_hdr(frame) else "rgb24"),
        ]
        if geometry.transpose:
            filters.append(("transpose", "cclock_flip"))
        if geometry.flip_columns:
            filters.append(("hflip", ""))
        return filters


def _scale_to_rgb(frame: av.VideoFrame, box: Box, size: Size, precise: bool) -> Filters:
    """The filters that take `box` of a stored frame, already cut, to `size`."""
    (top, left, height, width) = box
    (new_height, new_width) = size
    scale = f"w={new_width}:h={new_height}:flags=bilinear+full_chroma_int{'+accurate_rnd' * precise}"
    scale += _chroma_position("v", top, height, step=4 // frame.format.chroma_height(4))
    scale += _chroma_position("h", left, width, step=4 // frame.format.chroma_width(4))
    if precise or frame.format.name not in _FAST_FORMATS or new_height % 2 or new_width % 2:
        return [("scale", scale)]
    to_rgb = ("scale", "flags=bilinear")
    if (height, width) == size and not top % 2 and not left % 2:
        return [to_rgb]
    if new_width < _MIN_FAST_WIDTH:
        return [("scale", scale)]
    # Scaling in YUV and converting afterwards takes a third of the time of doing both in one pass.
    color_range = "pc" if frame.color_range == ColorRange.JPEG else "tv"
    yuv = f"pix_fmts=yuv422p:color_spaces={_MATRICES[frame.colorspace]}:color_ranges={color_range}"
    return [("scale", scale), ("format", yuv), to_rgb]


def _chroma_position(axis: str, start: int, length: int, *, step: int) -> str:
    """The scaler's option that realigns chroma, `step` pixels to a sample, after a cut through a sample."""
    early = start % step
    excess = -length % step
    if not early and not excess:
        return ""
    # In 1/256 pixel. The scaler squeezes an excess into the box, which shifts the middle by half of it.
    position = 128 * (step - 1) - 256 * early + 128 * excess
    return f":in_{axis}_chr_pos={min(position, 512)}"
