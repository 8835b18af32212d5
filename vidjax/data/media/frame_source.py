"""Video whose frames can be had as its codec decodes them, before they are cut, turned or converted."""

import abc
from collections.abc import Iterator

import av
import numpy as np

from vidjax.data.media.files import reporting
from vidjax.data.media.geometry import Geometry
from vidjax.data.media.rendering import Canvas
from vidjax.data.sampling import Boxes, Size, each_box

type NumberedFrames = Iterator[tuple[int, av.VideoFrame]]


class FrameSource(abc.ABC):
    """`Footage` that is drawn from the frames of `decode`."""

    # Whether every frame is known to be planar and top-down, so that only shrinking could change it.
    has_plain_frames = False

    def __init__(self, name: str, timestamps: np.ndarray, duration: float, geometry: Geometry):
        self.name = name
        self.timestamps = timestamps
        self.duration = duration
        self.geometry = geometry
        self.size = geometry.size
        self.rotation = geometry.rotation

    @abc.abstractmethod
    def decode(self, indices: np.ndarray) -> NumberedFrames:
        """Yields (index, frame) for distinct, ascending `indices`, in any order.

        If a frame comes twice, the later one counts. None is known to be whole until the iterator ends.
        """

    def num_decoded(self, indices: np.ndarray) -> int:
        """About how many frames `decode` goes through for these."""
        return len(indices)

    def read(
        self,
        indices: np.ndarray,
        *,
        box: Boxes | None = None,
        size: Size | None = None,
        precise: bool = False,
    ) -> np.ndarray:
        numbers = np.asarray(indices).tolist()
        with reporting(self.name):
            canvas = Canvas(self.geometry, numbers, *each_box(box, size, self.size, len(numbers)), precise)
            for index, frame in self.decode(np.unique(indices)):
                canvas.draw(index, frame)
        return canvas.clip

    def close(self) -> None:  # noqa: B027 - Not every source holds something open.
        pass
