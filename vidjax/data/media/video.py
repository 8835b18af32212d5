"""Random access to the frames of a video, as a player shows them."""

import operator
from collections.abc import Sequence
from typing import Self

import numpy as np

from vidjax.data.media.files import MediaFile, Source, reporting, source_name
from vidjax.data.media.geometry import Box, Size
from vidjax.data.media.index import load_index
from vidjax.data.media.packets import PacketReader
from vidjax.data.media.rendering import Canvas
from vidjax.data.media.seeking import decode_frames
from vidjax.data.sampling import Boxes, each_box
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
        box: Boxes | None = None,
        size: Size | None = None,
        precise: bool = False,
    ) -> np.ndarray:
        """Decodes frames to uint8 RGB [T, H, W, 3].

        Args:
            indices: Frames in any order, repeats allowed. None reads all.
            box: (top, left, height, width) to cut out, in displayed pixels; or one for each index.
            size: (height, width) to resize the box to, bilinear and antialiased.
            precise: Converts colour with exact rounding and full chroma, which is slower.

        Raises:
            MediaError: A frame, or one that it depends on, is damaged, or the result is past a limit.
            UserError: An argument does not fit this video.
        """
        if self._is_closed:
            raise ValueError(f"{self.name}: read after close")
        packets = self._index.frame_packets[self._checked_indices(indices)]
        boxes, size = each_box(box, size, self.size, len(packets))
        checked = {box: self._checked_box(box) for box in set(boxes)}
        boxes, size = [checked[box] for box in boxes], self._checked_size(size)
        with reporting(self.name):
            canvas = Canvas(self._index.geometry, packets.tolist(), boxes, size, precise)
            for frame in decode_frames(self._index, self._reader, np.unique(packets)):
                canvas.draw(frame.pts, frame)
        return canvas.clip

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

    def _checked_box(self, box: Box) -> Box:
        top, left, height, width = map(operator.index, box)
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
