"""Where an example's frames and sound are kept, and the one way to get at them."""

import dataclasses
import functools
import os
import re
from collections.abc import Iterator
from typing import ClassVar, Protocol

import numpy as np
from etils import epath

from vidjax.data.kinds import SUFFIXES, Kind, suffix_of
from vidjax.data.names import digest, is_clutter, natural_order
from vidjax.data.sampling import Boxes, Size
from vidjax.errors import MediaError, listing, naming


class Footage(Protocol):
    """What `vidjax.data.media.Video` offers, for frames from anywhere."""

    timestamps: np.ndarray
    duration: float
    size: Size
    rotation: int

    def read(
        self,
        indices: np.ndarray,
        *,
        box: Boxes | None = None,
        size: Size | None = None,
        precise: bool = False,
    ) -> np.ndarray: ...

    def close(self) -> None: ...


@dataclasses.dataclass(frozen=True, slots=True)
class Storage:
    """The media file, or folder of frames, at an example's path. Subclasses read from records instead.

    Each method takes the example's path, which is also what messages call it, and raises `MediaError`.
    """

    has_mask: ClassVar[bool] = False

    def footage(self, path: str, fps: float) -> Footage:
        """`fps` is for frames that have no timestamps."""
        if epath.Path(path).is_dir():
            return FrameFolder().footage(path, fps)
        from vidjax.data.frames import Frames
        from vidjax.data.media import Video

        if suffix_of(path) in SUFFIXES["image"] and epath.Path(path).is_file():
            with naming(path):
                data = epath.Path(path).read_bytes()
            return Frames(path, 1, lambda _: data, fps)  # `Video` would decode it once more, for its index.
        return Video(path)

    def audio(self, path: str, sample_rate: int, start: float, duration: float | None) -> np.ndarray:
        """Mono float32, with silence where the span has no sound. A `duration` of None reads to the end."""
        from vidjax.data.media import read_audio

        return read_audio(path, sample_rate=sample_rate, start=start, duration=duration)

    def points(self, path: str) -> np.ndarray:
        """float32 [M, 3]."""
        from vidjax.data.point_files import read_points

        with naming(path):
            return read_points(path)

    def kind(self, path: str) -> Kind:
        """Sound or points for an example that is only that, and otherwise video."""
        return (
            "audio"
            if suffix_of(path) in SUFFIXES["audio"]
            else "points"
            if suffix_of(path) in SUFFIXES["points"]
            else "video"
        )

    def content(self, path: str) -> Iterator[bytes]:
        """The stored bytes, in pieces, for finding duplicates."""
        if epath.Path(path).is_dir():
            yield from FrameFolder().content(path)
            return
        with naming(path), epath.Path(path).open("rb") as file:
            yield from iter(functools.partial(file.read, 2**22), b"")

    def signature(self, path: str, name: str) -> str:
        """Tells this example from another of the same `name`, without reading it."""
        try:
            # Not through epath for a local file: this runs for every example of a dataset with no splits.
            size = epath.Path(path).stat().length if "://" in path else os.path.getsize(path)  # noqa: PTH202
        except OSError:
            size = 0
        # The size of a folder depends on the file system.
        return digest(f"{name}:{size if not os.path.isdir(path) else 0}")  # noqa: PTH112


@dataclasses.dataclass(frozen=True, slots=True)
class FrameFolder(Storage):
    """The pictures in a folder, in the order of their numbers: `count` of them from `offset`, or all."""

    offset: int = 0
    count: int | None = None

    def footage(self, path: str, fps: float) -> Footage:
        from vidjax.data.frames import Frames

        files = self._files(path)
        return Frames(path, len(files), lambda index: files[index].read_bytes(), fps)

    def audio(self, path: str, sample_rate: int, start: float, duration: float | None) -> np.ndarray:
        raise MediaError(f"{path}: no audio track")

    def content(self, path: str) -> Iterator[bytes]:
        return (file.read_bytes() for file in self._files(path))

    def _files(self, path: str) -> list[epath.Path]:
        with naming(path):
            names = [file.name for file in epath.Path(path).iterdir()]
        names = [name for name in names if suffix_of(name) in SUFFIXES["image"] and not is_clutter(name)]
        names = [
            name for name in names if not name.startswith("flow_")
        ]  # Optical flow, as MMAction2 stores it.
        if len(series := sorted({re.sub(r"\d+", "#", name.lower()) for name in names})) != 1:
            raise MediaError(
                f"{path}: a folder of frames must hold one numbered series of pictures, but this has "
                f"{listing(series) or 'none'}"
            )
        end = len(names) if self.count is None else self.offset + self.count
        if end > len(names):
            raise MediaError(f"{path}: the annotations ask for frames up to {end}, but it holds {len(names)}")
        return [epath.Path(path) / name for name in sorted(names, key=natural_order)[self.offset : end]]
