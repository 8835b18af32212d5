"""Media that has no container: a series of encoded pictures, or of samples."""

import functools
import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageOps

from vidjax.data.media import limits
from vidjax.data.media.audio import resample
from vidjax.data.media.files import Unreadable, reporting
from vidjax.data.sampling import Boxes, Size, each_box

# The formats that frames come in. Pillow's others include some that run a program.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM", "GIF")


class Frames:
    """`Footage` that decodes only the pictures asked for. `encoded` gives the bytes of each."""

    rotation = 0

    def __init__(self, name: str, count: int, encoded: Callable[[int], bytes], fps: float):
        self._name, self._encoded = name, encoded
        self.timestamps, self.duration = np.arange(count) / fps, count / fps
        with reporting(name):
            if not count:
                raise Unreadable("no frames")
            first = self._open(0)
        is_turned = first.getexif().get(0x0112, 1) > 4  # The EXIF orientations that exchange the sides.
        self.size: Size = first.size if is_turned else first.size[::-1]

    def read(
        self,
        indices: np.ndarray,
        *,
        box: Boxes | None = None,
        size: Size | None = None,
        precise: bool = False,
    ) -> np.ndarray:
        boxes, size = each_box(box, size, self.size, len(indices))
        with reporting(self._name):
            limits.check_result_size(len(indices) * size[0] * size[1] * 3)
            clip, upright = (
                np.empty((len(indices), *size, 3), np.uint8),
                functools.lru_cache(1)(self._upright),
            )
            for slot in np.argsort(indices):
                top, left, height, width = boxes[slot]
                clip[slot] = np.asarray(
                    upright(indices[slot]).resize(
                        size[::-1], Image.Resampling.BILINEAR, (left, top, left + width, top + height)
                    )
                )
        return clip

    def close(self) -> None:
        pass

    def _open(self, index: int) -> Image.Image:
        try:
            picture = Image.open(io.BytesIO(self._encoded(index)), formats=_FORMATS)
        except (Image.UnidentifiedImageError, Image.DecompressionBombError) as error:
            raise Unreadable(f"frame {index} is not a picture, or is too large") from error
        limits.check_frame_size(picture.height, picture.width)
        return picture

    def _upright(self, index: int) -> Image.Image:
        """RGB, at the first frame's size."""
        picture = self._open(index)
        try:
            ImageOps.exif_transpose(picture, in_place=True)
        except (OSError, SyntaxError, ValueError) as error:  # Pillow raises each of these for damaged data.
            raise Unreadable(f"frame {index} is damaged ({error})") from error
        if picture.mode.startswith("I"):  # `convert` would clip 16-bit grey instead of scaling it.
            picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        picture = picture if picture.mode == "RGB" else picture.convert("RGB")
        return (
            picture
            if picture.size == self.size[::-1]
            else picture.resize(self.size[::-1], Image.Resampling.BILINEAR)
        )


class ArrayFrames(Frames):
    """Of uint8 [T, H, W, 3]."""

    def __init__(self, name: str, array: np.ndarray, fps: float):
        self._array = array
        super().__init__(name, len(array), bytes, fps)

    def _open(self, index: int) -> Image.Image:
        return Image.fromarray(self._array[index])


def cut_sound(
    samples: np.ndarray, stored_rate: int, rate: int, start: float, duration: float | None
) -> np.ndarray:
    """What `read_audio` gives for a file, from bare mono samples."""
    sound = resample(samples.astype(np.float32), stored_rate, rate)[round(start * rate) :]
    length = len(sound) if duration is None else round(duration * rate)
    return np.pad(sound[:length], (0, max(0, length - len(sound))))
