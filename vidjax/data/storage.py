"""Where an example's frames and sound are kept, and the one way to get at them."""

import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import ClassVar, Protocol

import numpy as np

from vidjax.data.kinds import SUFFIXES, Kind, suffix_of
from vidjax.data.names import digest, is_clutter, natural_order
from vidjax.data.sampling import Boxes, Size
from vidjax.errors import MediaError, listing, naming
from vidjax.storage import (
    Path,
    Status,
    as_path,
    is_url,
    open_for_reading,
    read_range,
    status_of,
    statuses_of,
)

MAX_PRELOADED_BYTES = 8 * 2**20  # A larger example is read by ranges, as far as it is needed.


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

    def is_remote(self, path: str) -> bool:
        """Whether reading waits on a network, so that `preload` is worth calling."""
        return is_url(path)

    def preload(self, path: str) -> "Storage":
        """The same example with its bytes already fetched, so that no decoding worker sits waiting."""
        if type(self) is not Storage or self.kind(path) == "points":
            return self
        with naming(path):
            status = status_of(path)
            if status.is_folder or status.size > MAX_PRELOADED_BYTES:
                return self
            return Preloaded(read_range(path, 0, status.size))

    def footage(self, path: str, fps: float) -> Footage:
        """`fps` is for frames that have no timestamps."""
        if as_path(path).is_dir():
            return FrameFolder().footage(path, fps)
        from vidjax.data.frames import Frames
        from vidjax.data.media import Video

        if suffix_of(path) in SUFFIXES["image"] and as_path(path).is_file():
            with naming(path):
                data = as_path(path).read_bytes()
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

    def stored_identity(self, path: str) -> str | None:
        """The recording's identity, where that was saved with it."""
        return None

    def place(self, path: str) -> tuple[str, str] | None:
        """The file that holds the recording, and which part of it that is. None keeps it out of caches."""
        has_own_content = type(self).content not in (Storage.content, FrameFolder.content)
        return None if has_own_content else (path, "")

    def content(self, path: str) -> Iterator[bytes]:
        """The stored bytes, in pieces. A subclass that defines this gets its identity from them."""
        if as_path(path).is_dir():
            yield from FrameFolder().content(path)
            return
        with naming(path), open_for_reading(path) as file:
            yield from iter(functools.partial(file.read, 2**22), b"")

    def signature(self, path: str, name: str) -> str:
        """What format version 1 knew an example by."""
        return file_signature(name, statuses_of([path]).get(path))


def file_signature(name: str, status: Status | None) -> str:
    # The size of a folder depends on the file system.
    return digest(f"{name}:{0 if status is None or status.is_folder else status.size}")


@dataclasses.dataclass(frozen=True, slots=True)
class Preloaded(Storage):
    """A media file whose bytes are in memory."""

    data: bytes = dataclasses.field(repr=False)

    def footage(self, path: str, fps: float) -> Footage:
        from vidjax.data.frames import Frames
        from vidjax.data.media import Video

        if suffix_of(path) in SUFFIXES["image"]:
            return Frames(path, 1, lambda _: self.data, fps)
        return Video(self.data, name=path)

    def audio(self, path: str, sample_rate: int, start: float, duration: float | None) -> np.ndarray:
        from vidjax.data.media import read_audio

        return read_audio(self.data, sample_rate=sample_rate, start=start, duration=duration, name=path)


@dataclasses.dataclass(frozen=True, slots=True)
class FrameFolder(Storage):
    """The pictures in a folder, in the order of their numbers: `count` of them from `offset`, or all."""

    offset: int = 0
    count: int | None = None

    def footage(self, path: str, fps: float) -> Footage:
        from vidjax.data.frames import Frames

        files = self.files(path)
        return Frames(path, len(files), lambda index: files[index].read_bytes(), fps)

    def audio(self, path: str, sample_rate: int, start: float, duration: float | None) -> np.ndarray:
        raise MediaError(f"{path}: no audio track")

    def content(self, path: str) -> Iterator[bytes]:
        return (file.read_bytes() for file in self.files(path))

    def files(self, path: str) -> list[Path]:
        with naming(path):
            names = [file.name for file in as_path(path).iterdir()]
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
        return [as_path(path) / name for name in sorted(names, key=natural_order)[self.offset : end]]
