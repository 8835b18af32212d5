"""Media that has no container: a series of encoded images, or of samples."""

import io
from collections.abc import Callable, Hashable

import numpy as np
from PIL import Image

from vidjax.data.media.files import Unreadable, reporting
from vidjax.data.media.image_series import ImageSeries, even_timestamps
from vidjax.data.media.levels import Levels
from vidjax.data.media.resampling import resample, resample_span
from vidjax.data.media.stills import Decoded, decode_image, decoding, displayed_size


class Frames(ImageSeries):
    """`encoded` gives the bytes of each of `count` images."""

    def __init__(
        self,
        name: str,
        count: int,
        encoded: Callable[[int], bytes],
        fps: float,
        *,
        identity: Hashable | None = None,
    ):
        self._encoded = encoded
        with reporting(name):
            if not count:
                raise Unreadable("no frames")
            first = io.BytesIO(encoded(0))
            with decoding("frame 0"):
                size = displayed_size(first)
        super().__init__(name, even_timestamps(count, fps), count / fps, size, identity)

    def decode(self, index: int) -> Decoded:
        return decode_image(io.BytesIO(self._encoded(index)))


class Excerpt(Frames):
    """Some frames of a recording, which `open_whole` opens. Deep images get the levels of the whole."""

    def __init__(
        self,
        name: str,
        count: int,
        encoded: Callable[[int], bytes],
        fps: float,
        open_whole: Callable[[], Frames],
    ):
        super().__init__(name, count, encoded, fps)
        self._open_whole = open_whole

    def find_levels(self) -> Levels:
        return self._open_whole().find_levels()


class ArrayFrames(ImageSeries):
    """Of uint8 [T, H, W, 3]."""

    def __init__(self, name: str, array: np.ndarray, fps: float):
        count, height, width, _ = array.shape
        super().__init__(name, even_timestamps(count, fps), count / fps, (height, width))
        self._array = array

    def decode(self, index: int) -> Decoded:
        return Image.fromarray(self._array[index])


def cut_sound(
    samples: np.ndarray, stored_rate: int, rate: int, start: float, duration: float | None
) -> np.ndarray:
    """What `read_audio` gives for a file, from bare mono samples. Only the span is resampled."""

    def read(begin: int, end: int | None) -> np.ndarray:
        span = samples[max(0, begin) : None if end is None else max(0, end)].astype(np.float32)
        return np.pad(span, (max(0, -begin), 0))

    first = round(start * rate)
    if duration is None:
        count = max(0, num_resampled(len(samples), stored_rate, rate) - first)
    else:
        count = round(duration * rate)
    with reporting("audio samples"):
        return resample_span(read, stored_rate, rate, first, count)


def num_resampled(length: int, stored_rate: int, rate: int) -> int:
    """The length of bare samples at another rate. Random windows depend on it, down to the last sample."""
    # How the resampler rounds at the end repeats every second, so only the last two need resampling.
    num_seconds = max(0, length // stored_rate - 1)
    rest = np.zeros(length - num_seconds * stored_rate, np.float32)
    return num_seconds * rate + len(resample(rest, stored_rate, rate))
