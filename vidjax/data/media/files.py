"""Opens a local file, a remote file or bytes, and lets FFmpeg see nothing else."""

import contextlib
import copy
import io
import os
import stat
from collections.abc import Hashable, Iterator
from typing import IO, Any

import av
from av.container import InputContainer

from vidjax.errors import MediaError, naming
from vidjax.storage import PathLike, is_url, open_for_reading, path_text, status_of

type Source = PathLike | bytes

# Formats that hold their own data. Playlists and scripts (hls, concat, sdp) are absent, and so is
# image2, which expands patterns in file names.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,live_flv,asf,ogg,mxf,nut,rm,dv,ivf,wtv,swf,yuv4mpegpipe,gif,apng,"
    "h261,h263,h264,hevc,vvc,av1,obu,m4v,mpegvideo,vc1,dirac,dnxhd,mjpeg,mpjpeg,"
    "jpeg_pipe,png_pipe,bmp_pipe,webp_pipe,tiff_pipe,gif_pipe,j2k_pipe,ppm_pipe,pgm_pipe,pbm_pipe,"
    "wav,w64,flac,mp3,aac,loas,ac3,eac3,dts,aiff,au,caf,amr,ape,wv,tta,nistsphere"
)


class Unreadable(Exception):
    """Why a file cannot be read. `reporting` adds the file's name."""


@contextlib.contextmanager
def reporting(name: str) -> Iterator[None]:
    """Turns every failure to read a file into a `MediaError` that names it."""
    with naming(name):
        try:
            yield
        except Unreadable as error:
            raise MediaError(f"{name}: {error}") from error
        except av.FFmpegError as error:
            raise MediaError(f"{name}: damaged or unsupported data ({error.strerror})") from error


def source_name(source: Source) -> str:
    return "<bytes>" if isinstance(source, bytes) else path_text(source)


def format_name(container: InputContainer) -> str:
    """The first of the demuxer's names: "mov" for MP4, "matroska" for WebM."""
    return container.format.name.partition(",")[0]


class MediaFile:
    """Random access to the bytes of one file.

    Attributes:
        size: Length in bytes.
        identity: Changes when the file does. None for bytes in memory.
        descriptor: That of a whole local file, or else None.
    """

    def __init__(self, source: Source):
        self.identity: Hashable | None = None
        self.descriptor: int | None = None
        self._offset = 0
        self._format: str | None = None
        self._stream: IO[bytes]
        if isinstance(source, bytes):
            self._stream = io.BytesIO(source)
            self.size = len(source)
        elif is_url(path := source_name(source)):
            self._open_remote(path)
        else:
            self._open_local(path)
        if not self.size:
            self.close()
            raise Unreadable("the file is empty")

    def _open_local(self, path: str) -> None:
        # Opening a FIFO would wait for a writer.
        if not stat.S_ISREG(os.stat(path).st_mode):  # noqa: PTH116
            raise Unreadable("not a regular file")
        self._stream = io.FileIO(path)
        self.descriptor = self._stream.fileno()
        status = os.fstat(self.descriptor)
        self.size = status.st_size
        self.identity = (path, status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)

    def _open_remote(self, path: str) -> None:
        status = status_of(path)
        if status.is_folder:
            raise Unreadable("not a regular file")
        self._stream = open_for_reading(path, size=status.size)
        self.size = status.size
        self.identity = (path, status)

    def part(self, start: int, end: int, format_name: str) -> "MediaFile":
        """A range of bytes as a file of its own, which is open for as long as this one."""
        part = copy.copy(self)
        part.identity = self.identity and (self.identity, start, end)
        part.descriptor = None
        part.size = end - start
        part._offset = self._offset + start
        part._format = format_name
        return part

    def read_at(self, position: int, size: int) -> bytes:
        """Up to `size` bytes; fewer at the end of the file."""
        if not 0 <= position < self.size:
            return b""
        size = min(size, self.size - position)
        if self.descriptor is not None:
            return os.pread(self.descriptor, size, position)
        self._stream.seek(self._offset + position)
        return self._stream.read(size)

    def open_container(self, **options: str) -> InputContainer:
        """A demuxer at the start of the file. Use one at a time: they share the file's offset.

        FFmpeg never learns the file's name, so it recognises the format by content, and no name can
        act as a protocol or a pattern.
        """
        options["format_whitelist"] = _FORMATS
        target: str | Cursor
        if self.descriptor is None:
            target = Cursor(self)
            options["protocol_whitelist"] = "none"
        else:
            # FFmpeg reads a descriptor without taking the GIL.
            self._stream.seek(0)
            target = "fd:"
            options.update(protocol_whitelist="fd", fd=str(self.descriptor))
        try:
            return av.open(target, "r", self._format, options=options)
        except av.FFmpegError as error:
            raise Unreadable("not a video or audio file, or its header is missing or damaged") from error

    def close(self) -> None:
        self._stream.close()


class Cursor:
    """A nameless file object for decoders, which probe offsets that a real one raises on."""

    def __init__(self, file: MediaFile):
        self._file = file
        self._position = 0

    def read(self, size: int = -1) -> bytes:
        data = self._file.read_at(self._position, self._file.size if size < 0 else size)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        data = self.read(len(target))
        target[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if not 0 <= position < 2**63:
            return -1
        self._position = position
        return position

    def tell(self) -> int:
        return self._position
