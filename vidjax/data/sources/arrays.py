"""Examples that are arrays in memory."""

import dataclasses
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example, unnamed_columns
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
        labels: for each, a class name or number, or a list of names. For regression: a number or a row of
            numbers for each, or a dictionary with a sequence of numbers for each named column.
        validation: more arrays and their labels. Without them, a fifth of each class is held out.
        rate: frames or samples a second.
    """
    from vidjax.data.sources.rows import Row, assemble

    rows = []
    splits = {"train": (arrays, labels), "val": validation} if validation else {UNSPLIT: (arrays, labels)}
    for split, (items, given_labels) in splits.items():
        items = list(items)
        each_label = [()] * len(items) if given_labels is None else _by_example(given_labels)
        if len(each_label) != len(items):
            raise UserError(f"There are {len(items)} arrays but {len(each_label)} labels.")
        for index, (item, label) in enumerate(zip(items, each_label, strict=True)):
            path = f"validation array {index}" if split == "val" else f"array {index}"
            example = Example(path, storage=InMemory(np.asarray(item), rate))
            rows.append(Row(path, split, _labelled(example, label)))
    return assemble("the arrays", rows)


def _by_example(labels: Iterable[Any]) -> list[Any]:
    """A dictionary of columns becomes a dictionary for each example."""
    if not isinstance(labels, Mapping):
        each_label = list(labels)
        if each_label and all(_is_row_of_numbers(row) and _is_one_hot(row) for row in each_label):
            raise UserError(
                "Label 0 is a row of numbers that looks one-hot. Give one class number, or a list of names. "
                "For regression, give a dictionary of columns."
            )
        return each_label
    columns = {str(name): list(column) for name, column in labels.items()}
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise UserError(f"The columns of labels differ in length: {lengths}.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _labelled(example: Example, label: Any) -> Example:
    """A single number is a class's, until a regression task reads it."""
    from vidjax.data.sources.values import checked_values

    if _is_row_of_numbers(label):
        label = dict(zip(unnamed_columns(len(label)), label, strict=True))
    if not isinstance(label, Mapping):
        return dataclasses.replace(example, labels=tuple(map(str, np.ravel(label))))
    try:
        values = checked_values(example.path, list(label), list(label.values()))
    except (TypeError, ValueError) as error:
        raise UserError(f"{example.path}: each of its labels must be one number ({error}).") from error
    return dataclasses.replace(example, values=values)


def _is_row_of_numbers(label: Any) -> bool:
    return np.ndim(label) > 0 and not all(isinstance(part, str) for part in label)


def _is_one_hot(row: Any) -> bool:
    """With any number of ones, as multi-label data has."""
    return len(row) > 1 and bool(np.isin(row, (0, 1)).all())
