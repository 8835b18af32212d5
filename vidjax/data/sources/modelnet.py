"""ModelNet40 as HDF5 files, or as text files with lists of ids. Its meshes are plain class folders."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example
from vidjax.data.kinds import Kind, suffix_of
from vidjax.data.names import UNSPLIT, digest, split_in
from vidjax.data.sources.class_tables import read_class_table
from vidjax.data.sources.location import Data
from vidjax.data.sources.rows import Row, assemble, class_table
from vidjax.data.sources.text import numbered_lines
from vidjax.data.sources.walking import join, names_in
from vidjax.data.storage import Storage
from vidjax.errors import MediaError, UserError
from vidjax.storage import (
    Path,
    open_for_reading,
    status_of,
)

_HDF5 = (".h5", ".hdf5")


@dataclasses.dataclass(frozen=True, slots=True)
class Hdf5Row(Storage):
    file: str
    row: int

    def points(self, path: str) -> np.ndarray:
        with _open(self.file) as arrays:
            return np.asarray(arrays["data"][self.row, :, :3], np.float32)

    def kind(self, path: str) -> Kind:
        return "points"

    def place(self, path: str) -> tuple[str, str]:
        return self.file, str(self.row)

    def content(self, path: str) -> Iterator[bytes]:
        yield self.points(path).tobytes()

    def signature(self, path: str, name: str) -> str:
        return digest(f"{name}:{status_of(self.file).size}")


def read_modelnet(path: Path, data: Data) -> Dataset | None:
    """None if `path` is in neither layout."""
    folder = path if path.is_dir() else path.parent
    names = names_in(folder)
    files = [name for name in (names if path.is_dir() else [path.name]) if suffix_of(name) in _HDF5]
    lists = [name for name in names if path.is_dir() and name.startswith("modelnet") and split_in(name)]
    if not files and not lists:
        return None
    # The text release has lists for its 10 classes beside those for all 40.
    prefix = "" if files else max(name.partition("_")[0] for name in lists) + "_"
    names_file = folder / f"{prefix}shape_names.txt"
    table = class_table(data) or (
        read_class_table(names_file, data.encoding) if names_file.exists() else None
    )
    rows = (
        _hdf5_rows(folder, files)
        if files
        else _text_rows(folder, [name for name in lists if name.startswith(prefix)])
    )
    return assemble(path, rows, table, data.label_offset)


def _hdf5_rows(folder: Path, names: list[str]) -> Iterator[Row]:
    for name in names:
        file = join(folder, name)
        with _open(file) as arrays:
            shape: tuple[int, ...] = arrays["data"].shape if "data" in arrays else ()
            labels = np.ravel(arrays["label"]).tolist() if "label" in arrays else None
        if len(shape) != 3 or shape[2] < 3 or (labels is not None and len(labels) != shape[0]):
            raise UserError(
                f"{file} must hold `data` of shape [clouds, points, 3], and one `label` for each cloud."
            )
        for row in range(shape[0]):
            path = f"{file}#{row}"
            yield Row(
                path,
                split_in(name) or UNSPLIT,
                Example(path, (str(labels[row]),) if labels else (), storage=Hdf5Row(file, row)),
            )


def _text_rows(folder: Path, lists: list[str]) -> Iterator[Row]:
    for name in lists:
        for where, identifier in numbered_lines(folder / name):
            label = identifier.rpartition("_")[0]  # As in tv_stand_0007.
            if not label:
                raise UserError(f"{where}: expected an id such as chair_0001.")
            yield Row(
                where, split_in(name) or UNSPLIT, Example(join(folder, label, f"{identifier}.txt"), (label,))
            )


@contextlib.contextmanager
def _open(file: str) -> Iterator[Any]:
    import h5py

    try:
        with open_for_reading(file, read_ahead=2**16) as stream, h5py.File(stream) as arrays:
            yield arrays
    except OSError as error:
        raise MediaError(f"{file}: not a readable HDF5 file ({error})") from error
