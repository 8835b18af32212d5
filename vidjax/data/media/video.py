"""Random access to the frames of a video, as a player shows them."""

import collections
import operator
from collections.abc import Sequence
from typing import Self

import numpy as np

from vidjax.data.media import limits
from vidjax.data.media.files import MediaFile, Source, reporting, source_name
from vidjax.data.media.geometry import Box, Size
from vidjax.data.media.index import load_index
from vidjax.data.media.packets import PacketReader
from vidjax.data.media.rendering import Renderer
from vidjax.data.media.seeking import decode_frames
from vidjax.errors import UserError

Indices = Sequence[int] | np.ndarray


class Video:
    """An open video or still picture. Use it as a context manager, from one thread at a time.

    Attributes:
        name: What messages call the file.
        timestamps: float64 [N], read-only: seconds from the first shown frame, in display order.
        duration: Seconds to the end of the last frame.
        size: (height, width) of the first frame, after rotation and pixel aspect.
        rotation: The degrees clockwise by which frames are turned.
    """

    def __init__(self, source: Source, *, name: str | None = None):
        """Opens a path, or a whole file given as bytes. Raises `MediaError` if it is not a whole video."""
        self.name = name or source_name(source)
        with reporting(self.name):
            self._file = MediaFile(source)
            try:
                self._index = load_index(self._file)
            except BaseException:
                self._file.close()
                raise
        self._reader = PacketReader(self._file, self._index.packets, self._index.open_options)
        self._is_closed = False
        self.timestamps: np.ndarray = self._index.timestamps
        self.duration: float = self._index.duration
        self.size: Size = self._index.geometry.size
        self.rotation: int = self._index.geometry.rotation

    def read(
        self,
        indices: Indices | None = None,
        *,
        box: Box | None = None,
        size: Size | None = None,
        precise: bool = False,
    ) -> np.ndarray:
        """Decodes frames to uint8 RGB [T, H, W, 3].

        Args:
            indices: Frames in any order, repeats allowed. None reads all.
            box: (top, left, height, width) to cut out, in displayed pixels.
            size: (height, width) to resize the box to, bilinear and antialiased.
            precise: Converts colour with exact rounding and full chroma, which is slower.

        Raises:
            MediaError: A frame, or one that it depends on, is damaged, or the result is past a limit.
            UserError: An argument does not fit this video.
        """
        if self._is_closed:
            raise ValueError(f"{self.name}: read after close")
        packets = self._index.frame_packets[self._checked_indices(indices)]
        top, left, height, width = box = self._checked_box(box)
        size = self._checked_size((height, width) if size is None else size)
        window = np.s_[0 : size[0], 0 : size[1]]
        if size == (height, width):
            # Cut after converting, so that the box holds exactly the pixels of the whole frame.
            renderer = Renderer(self._index.geometry, (0, 0, *self.size), self.size, precise=precise)
            window = np.s_[top : top + height, left : left + width]
        else:
            renderer = Renderer(self._index.geometry, box, size, precise=precise)

        with reporting(self.name):
            limits.check_frame_size(*size)
            limits.check_result_size(len(packets) * size[0] * size[1] * 3)
            clip = np.empty((len(packets), *size, 3), np.uint8)
            slots: dict[int | None, list[int]] = collections.defaultdict(list)
            for slot, number in enumerate(packets.tolist()):
                slots[number].append(slot)
            for frame in decode_frames(self._index, self._reader, np.unique(packets)):
                rgb = renderer.render(frame)[window]
                for slot in slots[frame.pts]:
                    clip[slot] = rgb
        return clip

    def close(self) -> None:
        self._is_closed = True
        self._reader.close()
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _checked_indices(self, indices: Indices | None) -> np.ndarray:
        num_frames = len(self.timestamps)
        if indices is None:
            return np.arange(num_frames)
        array = np.asarray(indices)
        if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
            raise UserError(f"{self.name}: indices must be a list of integers, not {indices!r}")
        if len(outside := array[(array < 0) | (array >= num_frames)]):
            raise UserError(f"{self.name}: no frame {outside[0]}; its frames are 0 to {num_frames - 1}")
        return array.astype(np.intp)

    def _checked_box(self, box: Box | None) -> Box:
        top, left, height, width = map(operator.index, (0, 0, *self.size) if box is None else box)
        if not (0 <= top < top + height <= self.size[0] and 0 <= left < left + width <= self.size[1]):
            raise UserError(
                f"{self.name}: box (top, left, height, width) = {(top, left, height, width)} "
                f"must lie inside the frame, whose (height, width) is {self.size}"
            )
        return top, left, height, width

    def _checked_size(self, size: Size) -> Size:
        height, width = map(operator.index, size)
        if height < 1 or width < 1:
            raise UserError(f"{self.name}: size (height, width) = {(height, width)} must be positive")
        return height, width


def read_video(path: Source, indices: Indices | None = None) -> np.ndarray:
    """Frames as a player shows them, at the first frame's size: uint8 RGB [T, H, W, 3]."""
    with Video(path) as video:
        return video.read(indices)
