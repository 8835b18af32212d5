"""Where an example's frames and sound are kept, and the one way to get at them."""

import dataclasses
import functools
import os
import pathlib
from collections.abc import Iterator
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from vidjax.data.kinds import SUFFIXES, Kind, suffix_of
from vidjax.data.names import digest
from vidjax.data.sampling import Boxes, Size
from vidjax.errors import MediaError, naming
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
from vidjax.storage.budget import CacheGroup

MAX_PRELOADED_BYTES = 8 * 2**20  # A larger example is read by ranges, as far as it is needed.
COPY_SUFFIX = ".frames"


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


class Reduction(NamedTuple):
    """What preparing has kept of a video.

    Attributes:
        size: that of the prepared frames.
        source_size: that of the original's, if it was prepared for a config.
        fps: if frames were dropped, those that are shown at this rate remain.
        short_side: if it was not prepared for a config, a larger original was shrunk to this.
    """

    size: Size
    source_size: Size | None
    fps: float | None
    short_side: int | None


@dataclasses.dataclass(frozen=True, slots=True)
class Copy:
    """Where a job keeps an example's working frames, and how it reads them.

    Attributes:
        file: with `part`, the `Storage.place` of the video.
        status: that of a file in a bucket when the job began. A local file is asked at each read.
        num_reads: how often the job expects to read the example.
        is_read_alike: whether every read takes the same frames, as in validation.
        needs_original: whether the file is read even so, for its audio.
    """

    group: CacheGroup
    file: str
    part: str
    status: Status | None
    num_reads: float
    is_read_alike: bool
    needs_original: bool

    def folder(self) -> pathlib.Path | None:
        """For the file as it is now. None if it is gone."""
        try:
            status = self.status or status_of(self.file)
        except OSError:
            return None
        return self.group.folder / copy_name(self.file, self.part, status)

    def replaces_original(self) -> bool:
        """Whether a read is likely to need nothing else."""
        folder = self.folder()
        if folder is None or self.needs_original:
            return False
        try:
            return any(path.suffix == COPY_SUFFIX for path in folder.iterdir())
        except OSError:
            return False


def copy_name(file: str, part: str, status: Status) -> str:
    """It changes with any byte of the file. A recording's identity would miss a new rotation, or damage."""
    location = file if is_url(file) else os.path.abspath(file)  # noqa: PTH100 - Path objects are slow.
    return digest(f"{location}#{part}:{status.size}:{status.version}")


@dataclasses.dataclass(frozen=True, slots=True)
class Storage:
    """The media file, or folder of frames, at an example's path. Subclasses read from records instead.

    Each method takes the example's path, which is also what messages call it, and raises `MediaError`.
    """

    has_mask: ClassVar[bool] = False

    @property
    def reduction(self) -> Reduction | None:
        """None unless this is a prepared video."""
        return None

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
        from vidjax.data.media import Video

        return Video(path, fps=fps)

    def audio(self, path: str, sample_rate: int, start: float, duration: float | None) -> np.ndarray:
        """Mono float32, with silence where the span has no sound. A `duration` of None reads to the end."""
        from vidjax.data.media import read_audio

        return read_audio(path, sample_rate=sample_rate, start=start, duration=duration)

    def num_audio_samples(self, path: str, sample_rate: int) -> int | None:
        """How many samples `audio` has in all. None if a subclass cannot tell without reading them."""
        from vidjax.data.media.audio import num_audio_samples

        has_own_audio = type(self).audio is not Storage.audio
        return None if has_own_audio else num_audio_samples(path, sample_rate=sample_rate)

    def points(self, path: str) -> np.ndarray:
        """float32 [M, 3]."""
        from vidjax.data.media.point_files import read_points

        with naming(path):
            return read_points(path)

    def kind(self, path: str) -> Kind:
        """Audio or points for an example that is only that, and otherwise video."""
        if suffix_of(path) in SUFFIXES["audio"]:
            return "audio"
        return "points" if suffix_of(path) in SUFFIXES["points"] else "video"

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
        from vidjax.data.media import Video

        return Video(self.data, name=path, fps=fps)

    def audio(self, path: str, sample_rate: int, start: float, duration: float | None) -> np.ndarray:
        from vidjax.data.media import read_audio

        return read_audio(self.data, sample_rate=sample_rate, start=start, duration=duration, name=path)


@dataclasses.dataclass(frozen=True, slots=True)
class FrameFolder(Storage):
    """The RGB images in a folder, in the order of their numbers: `count` of them from `offset`, or all."""

    offset: int = 0
    count: int | None = None

    def footage(self, path: str, fps: float) -> Footage:
        from vidjax.data.media.frame_folders import folder_identity, load_frame_names
        from vidjax.data.media.frames import Excerpt, Frames

        folder = as_path(path)
        identity = folder_identity(path)
        names = load_frame_names(path, identity)
        numbers = self._frame_numbers(path, names.count)

        def encoded(number: int) -> bytes:
            with naming(str(file := folder / names.name(number))):
                return file.read_bytes()

        def open_whole() -> Frames:
            return Frames(path, names.count, encoded, fps, identity=identity)

        return Excerpt(path, len(numbers), lambda index: encoded(numbers[index]), fps, open_whole)

    def audio(self, path: str, sample_rate: int, start: float, duration: float | None) -> np.ndarray:
        raise MediaError(f"{path}: no audio track")

    def content(self, path: str) -> Iterator[bytes]:
        return (file.read_bytes() for file in self.files(path))

    def files(self, path: str) -> list[Path]:
        """As the folder is now: this lists it."""
        from vidjax.data.media.frame_folders import list_frames

        folder = as_path(path)
        names = list_frames(path)
        return [folder / names[number] for number in self._frame_numbers(path, len(names))]

    def _frame_numbers(self, path: str, num_frames: int) -> range:
        end = num_frames if self.count is None else self.offset + self.count
        if end > num_frames:
            raise MediaError(f"{path}: the annotations ask for frames up to {end}, but it holds {num_frames}")
        return range(self.offset, end)
