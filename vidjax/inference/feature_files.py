"""Streams embeddings into an .npz file, holding one at a time."""

import pathlib
import shutil
import tempfile
import zipfile
from collections.abc import Iterable

import numpy as np

from vidjax.errors import UserError
from vidjax.inference.features import Embedding


def write_embeddings(path: pathlib.Path, embeddings: Iterable[Embedding]) -> None:
    """An array's header holds its length, so the rows first go to a temporary file beside `path`."""
    columns: dict[str, list[object]] = {"paths": [], "start": [], "end": [], "frame_times": []}
    shape: tuple[int, ...] = ()
    with tempfile.TemporaryFile(dir=path.parent) as rows:
        for embedding in embeddings:
            rows.write(embedding.features.astype("<f4").tobytes())
            shape = embedding.features.shape
            values = (embedding.path, embedding.start, embedding.end, embedding.frame_times)
            for column, value in zip(columns.values(), values, strict=True):
                if value is not None:
                    column.append(value)
        if not columns["paths"]:
            raise UserError("None of the files could be read, so nothing was written.")

        with path.open("wb") as file:
            np.savez(file, **{name: np.array(column) for name, column in columns.items() if column})  # type: ignore[arg-type]
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(columns["paths"]), *shape)}
        with (
            zipfile.ZipFile(path, "a") as archive,
            archive.open("features.npy", "w", force_zip64=True) as entry,
        ):
            np.lib.format.write_array_header_1_0(entry, header)
            rows.seek(0)
            shutil.copyfileobj(rows, entry)
