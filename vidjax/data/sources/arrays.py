"""Examples that are arrays in memory."""

import dataclasses
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example
from vidjax.data.kinds import Kind
from vidjax.data.names import UNSPLIT, digest
from vidjax.data.storage import Footage, Storage
from vidjax.errors import UserError


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class InMemory(Storage):
    """`rate` is in frames or samples a second. Unset, it is the one that the model takes."""

    array: np.ndarray
    rate: float | None = None
    # Two arrays are the same storage only if they are one object.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def footage(self, path: str, fps: float) -> Footage:
        from vidjax.data.media.frames import ArrayFrames

        self._require(
            path,
            self.array.dtype == np.uint8 and self.array.ndim in (3, 4) and self.array.shape[-1] == 3,
            "uint8 RGB [T, H, W, 3] or [H, W, 3]",
        )
        return ArrayFrames(path, self.array.reshape(-1, *self.array.shape[-3:]), self.rate or fps)

    def audio(self, path: str, sample_rate: int, start: float, duration: float | None) -> np.ndarray:
        from vidjax.data.media.frames import cut_sound

        return cut_sound(self._samples(path), round(self.rate or sample_rate), sample_rate, start, duration)

    def num_audio_samples(self, path: str, sample_rate: int) -> int:
        from vidjax.data.media.frames import num_resampled

        return num_resampled(len(self._samples(path)), round(self.rate or sample_rate), sample_rate)

    def points(self, path: str) -> np.ndarray:
        self._require(path, self.array.ndim == 2 and self.array.shape[1] == 3, "points [M, 3]")
        return self.array.astype(np.float32)

    def kind(self, path: str) -> Kind:
        return "audio" if self.array.ndim == 1 else "points" if self.array.ndim == 2 else "video"

    def content(self, path: str) -> Iterator[bytes]:
        yield f"{self.array.shape}{self.array.dtype}".encode()
        yield from (part.tobytes() for part in np.array_split(self.array, 1 + self.array.nbytes // 2**26))

    def signature(self, path: str, name: str) -> str:
        sample = self.array.flat[:: max(1, self.array.size // 4099)]
        return digest(f"{self.array.shape}:{zlib.crc32(sample.tobytes())}")

    def _samples(self, path: str) -> np.ndarray:
        is_mono = self.array.dtype.kind == "f" and self.array.ndim == 1
        self._require(path, is_mono, "floating-point mono audio [samples]")
        return self.array

    def _require(self, path: str, fits: bool, expected: str) -> None:
        if not fits or not self.array.size:
            raise UserError(
                f"{path} is {self.array.dtype} {list(self.array.shape)}, but the model takes {expected}."
            )


def from_arrays(
    arrays: Iterable[Any],
    labels: Iterable[Any] | None = None,
    *,
    validation: tuple[Iterable[Any], Iterable[Any]] | None = None,
    rate: float | None = None,
) -> Dataset:
    """A dataset for `vidjax.train` and `Model.evaluate`. The arrays can differ in size, and are not copied.

    Args:
        arrays: uint8 videos [T, H, W, 3] or images [H, W, 3], audio [samples], or clouds [M, 3].
        labels: for each, a class name or number, or a list of names.
        validation: more arrays and their labels. Without them, a fifth of each class is held out.
        rate: frames or samples a second.
    """
    from vidjax.data.sources.rows import Row, assemble

    rows = []
    splits = {"train": (arrays, labels), "val": validation} if validation else {UNSPLIT: (arrays, labels)}
    for split, (items, names) in splits.items():
        items = list(items)
        names = [()] * len(items) if names is None else list(names)
        if len(names) != len(items):
            raise UserError(f"There are {len(items)} arrays but {len(names)} labels.")
        for index, (item, name) in enumerate(zip(items, names, strict=True)):
            if np.ndim(name) and not all(isinstance(part, str) for part in name):
                raise UserError(
                    f"Label {index} is a row of numbers. Give one class number, or a list of names."
                )
            path = f"validation array {index}" if split == "val" else f"array {index}"
            example = Example(path, tuple(map(str, np.ravel(name))), storage=InMemory(np.asarray(item), rate))
            rows.append(Row(path, split, example))
    return assemble("the arrays", rows)
