"""Random access to the frames of a video, as a player shows them."""

import operator
from collections.abc import Sequence
from typing import Self

import av
import numpy as np
from PIL import Image

from vidjax.data.media.files import MediaFile, Source, reporting, source_name
from vidjax.data.media.frame_source import FrameSource, NumberedFrames
from vidjax.data.media.geometry import Box, Size
from vidjax.data.media.image_files import is_image, open_image_file
from vidjax.data.media.image_series import ImageSeries
from vidjax.data.media.index import load_index
from vidjax.data.media.levels import to_rgb
from vidjax.data.media.packets import PacketReader
from vidjax.data.media.seeking import count_packets, decode_frames
from vidjax.data.media.timing import DEFAULT_RATE
from vidjax.data.sampling import Boxes, each_box
from vidjax.errors import UserError

type Indices = Sequence[int] | np.ndarray


class Video:
    """An open video, animation or still image. Use it as a context manager, from one thread at a time.

    Attributes:
        name: What messages call the file.
        timestamps: float64 [N], read-only: seconds from the first shown frame, in display order.
        duration: Seconds to the end of the last frame.
        size: (height, width) of the first frame, after rotation and pixel aspect.
        rotation: The degrees clockwise by which frames are turned.
        decoder: What `read` takes its frames from.
    """

    def __init__(self, source: Source, *, name: str | None = None, fps: float = DEFAULT_RATE):
        """Opens a path, or a whole file given as bytes. Raises `MediaError` if it is not a whole video.

        `fps` is the rate of a still image or a TIFF stack, which have no timestamps.
        """
        self.name = name or source_name(source)
        with reporting(self.name):
            self._file = MediaFile(source)
            try:
                self.decoder = _choose_decoder(self._file, self.name, fps)
            except BaseException:
                self._file.close()
                raise
        self._is_closed = False
        self.timestamps: np.ndarray = self.decoder.timestamps
        self.duration: float = self.decoder.duration
        self.size: Size = self.decoder.size
        self.rotation: int = self.decoder.rotation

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
        numbers = self._checked_indices(indices)
        boxes, size = each_box(box, size, self.size, len(numbers))
        checked = {box: self._checked_box(box) for box in set(boxes)}
        boxes = [checked[box] for box in boxes]
        size = self._checked_size(size)
        if not len(numbers):
            return np.empty((0, *size, 3), np.uint8)
        return self.decoder.read(numbers, box=boxes, size=size, precise=precise)

    def close(self) -> None:
        self._is_closed = True
        self.decoder.close()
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


class _VideoStream(FrameSource):
    """The frames of a file that FFmpeg plays."""

    def __init__(self, file: MediaFile, name: str):
        index = load_index(file)
        super().__init__(name, index.timestamps, index.duration, index.geometry)
        self._index = index
        self._reader = PacketReader(file, index.packets, index.open_options)

    def decode(self, indices: np.ndarray) -> NumberedFrames:
        packets = self._index.frame_packets[indices]
        index_of_packet = dict(zip(packets.tolist(), indices.tolist(), strict=True))
        # In other codecs a fourth channel is often only padding.
        may_be_transparent = self._index.decoder.codec in ("gif", "apng", "png")
        for frame in decode_frames(self._index, self._reader, np.sort(packets)):
            yield index_of_packet[frame.pts], _on_background(frame) if may_be_transparent else frame

    def num_decoded(self, indices: np.ndarray) -> int:
        return count_packets(self._index, self._index.frame_packets[indices])

    def close(self) -> None:
        self._reader.close()


def _on_background(frame: av.VideoFrame) -> av.VideoFrame:
    if not (frame.format.has_palette or any(component.is_alpha for component in frame.format.components)):
        return frame
    rgba = frame.to_ndarray(format="rgba", threads=1)
    if rgba[..., 3].min() == 255:
        return frame
    return av.VideoFrame.from_ndarray(np.asarray(to_rgb(Image.fromarray(rgba))), format="rgb24")


def _choose_decoder(file: MediaFile, name: str, fps: float) -> ImageSeries | _VideoStream:
    """The one place that decides how a file is decoded. It goes by content alone."""
    return open_image_file(file, name, fps) if is_image(file) else _VideoStream(file, name)


def read_video(path: Source, indices: Indices | None = None) -> np.ndarray:
    """Frames as a player shows them, at the first frame's size: uint8 RGB [T, H, W, 3]."""
    with Video(path) as video:
        return video.read(indices)
