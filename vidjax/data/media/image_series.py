"""Frames that are separate images: a still, the pages of a file, the files of a folder, or a record."""

import abc
import functools
from collections.abc import Hashable, Iterator

import numpy as np
from PIL import Image

from vidjax.data.media import limits
from vidjax.data.media.cache import SharedCache
from vidjax.data.media.files import reporting
from vidjax.data.media.levels import Levels, choose_levels, to_8_bits, to_rgb
from vidjax.data.media.stills import Decoded, decoding
from vidjax.data.sampling import Boxes, Size, each_box

_NUM_FRAMES_FOR_LEVELS = 32
_LEVELS: SharedCache[Levels] = SharedCache(num_bytes=lambda _: 500, max_bytes=32 * 2**20)


class ImageSeries(abc.ABC):
    """`Footage` that decodes only the images asked for.

    Attributes:
        identity: Changes when the images do. With it, the levels of deep images are chosen only once.
    """

    rotation = 0

    def __init__(
        self, name: str, timestamps: np.ndarray, duration: float, size: Size, identity: Hashable | None = None
    ):
        self.name = name
        self.timestamps = timestamps
        self.duration = duration
        self.size = size
        self.identity = identity

    @abc.abstractmethod
    def decode(self, index: int) -> Decoded:
        """One frame, upright."""

    def read(
        self,
        indices: np.ndarray,
        *,
        box: Boxes | None = None,
        size: Size | None = None,
        precise: bool = False,
    ) -> np.ndarray:
        boxes, size = each_box(box, size, self.size, len(indices))
        with reporting(self.name):
            limits.check_frame_size(*size)
            limits.check_result_size(len(indices) * size[0] * size[1] * 3)
            clip = np.empty((len(indices), *size, 3), np.uint8)
            rgb_frame = functools.lru_cache(1)(self._rgb_frame)
            for slot in np.argsort(indices):
                top, left, height, width = boxes[slot]
                corners = (left, top, left + width, top + height)
                frame = rgb_frame(int(indices[slot]))
                clip[slot] = np.asarray(frame.resize(size[::-1], Image.Resampling.BILINEAR, corners))
        return clip

    def close(self) -> None:  # noqa: B027 - Most series hold nothing open.
        pass

    def find_levels(self) -> Levels:
        """For deep frames. They depend on the whole recording, and never on which frames are read."""
        return _LEVELS.find_or_compute(self.identity, lambda: choose_levels(self._spread_deep_frames()))

    @functools.cached_property
    def _levels(self) -> Levels:
        return self.find_levels()

    def _spread_deep_frames(self) -> Iterator[np.ndarray]:
        spread = np.linspace(0, len(self.timestamps) - 1, _NUM_FRAMES_FOR_LEVELS).round().astype(int)
        for index in np.unique(spread).tolist():
            frame = self._checked_decode(index)
            if isinstance(frame, np.ndarray):
                yield frame

    def _checked_decode(self, index: int) -> Decoded:
        with decoding(f"frame {index}"):
            return self.decode(index)

    def _rgb_frame(self, index: int) -> Image.Image:
        """At the first frame's size."""
        frame = self._checked_decode(index)
        if isinstance(frame, np.ndarray):
            frame = to_8_bits(frame, self._levels)
        frame = to_rgb(frame)
        if frame.size != self.size[::-1]:
            frame = frame.resize(self.size[::-1], Image.Resampling.BILINEAR)
        return frame


def even_timestamps(count: int, fps: float) -> np.ndarray:
    """Read-only [count]. Cut from a shared array, so a long recording opens as fast as a short one."""
    return _shared_timestamps(count.bit_length(), fps)[:count]


@functools.lru_cache(64)
def _shared_timestamps(num_bits: int, fps: float) -> np.ndarray:
    timestamps = np.arange(2**num_bits) / fps
    timestamps.flags.writeable = False
    return timestamps
