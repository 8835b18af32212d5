"""Reads the points of a mesh, an array or a text file."""

import functools
import io
import warnings

import numpy as np

from vidjax.data.kinds import suffix_of
from vidjax.data.media.off_files import read_off
from vidjax.errors import MediaError
from vidjax.storage import (
    as_path,
    status_of,
)

MAX_BYTES = 2**30
# A mesh is sampled once, evenly over its surface and always alike. Training then draws from these.
SURFACE_POINTS = 8192


def read_points(path: str) -> np.ndarray:
    """float32 [M, 3]. Further columns, such as normals, are left out."""
    status = status_of(path)
    if status.size > MAX_BYTES:
        raise MediaError(f"{path}: past the limit of {MAX_BYTES >> 30} GiB for a point cloud or mesh")
    # Parsing text costs far more than a training step, so small files are remembered.
    return (_parse_cached if status.size < 2**22 else _parse)(path, status.size, status.version)


def _parse(path: str, *version: object) -> np.ndarray:
    data = as_path(path).read_bytes()
    suffix = suffix_of(path)
    try:
        if suffix == ".npy":
            points = np.load(io.BytesIO(data), allow_pickle=False)
        elif suffix in (".off", ".ply", ".obj", ".stl"):
            points = _surface_points(data, suffix)
        else:
            rows = [
                row
                for row in data.decode("utf-8-sig").replace(",", " ").replace(";", " ").splitlines()
                if row.strip()
            ]
            has_header = bool(rows) and (
                len(rows[0].split()) == 1 or rows[0].lstrip('/#" ')[:1].lower() == "x"
            )
            with warnings.catch_warnings(action="ignore"):  # About an empty file, which is reported below.
                points = np.loadtxt(rows[has_header:], ndmin=2)
        points = np.asarray(points, np.float64)
    except Exception as error:  # trimesh raises whatever its parser stumbles on.
        raise MediaError(f"{path}: not a readable point cloud or mesh ({error})") from error
    if points.ndim != 2 or points.shape[1] not in (3, 4, 6, 7, 9, 10) or not len(points):
        raise MediaError(
            f"{path}: expected rows of x, y and z, and perhaps normals or colours, not an array of shape "
            f"{points.shape}"
        )
    # Surveyed coordinates are too large for float32 until they are moved near the origin.
    finite = points[np.isfinite(points[:, :3]).all(axis=1), :3]
    return (points[:, :3] - (finite[0] if len(finite) and np.abs(finite[0]).max() > 1e3 else 0)).astype(
        np.float32
    )


_parse_cached = functools.lru_cache(maxsize=4096)(_parse)


def _surface_points(data: bytes, suffix: str) -> np.ndarray:
    import trimesh

    if suffix == ".off":
        vertices, triangles = read_off(data.decode("utf-8-sig", errors="replace"))
        loaded: trimesh.Geometry = trimesh.Trimesh(vertices, triangles, process=False)
    else:
        loaded = trimesh.load(io.BytesIO(data), suffix[1:], process=False, skip_materials=True)
    shape = loaded.to_geometry() if isinstance(loaded, trimesh.Scene) else loaded
    if isinstance(shape, trimesh.Trimesh) and len(shape.faces):
        if not shape.area > 0:
            raise ValueError("its faces have no finite area")
        return trimesh.sample.sample_surface(shape, SURFACE_POINTS, seed=0)[0]
    return shape.vertices  # type: ignore[attr-defined]
