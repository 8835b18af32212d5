"""OFF meshes, whose faces may be any polygons."""

import itertools
import re

import numpy as np

# COFF and NOFF add colours and normals to each vertex. ModelNet glues the counts to the keyword.
_KEYWORD = re.compile(r"\s*(ST)?C?N?OFF")


def read_off(text: str) -> tuple[np.ndarray, np.ndarray]:
    """Vertices [V, 3], and triangles [F, 3] that index them. A fault raises `ValueError`."""
    text = re.sub(r"#.*", "", text)
    keyword = _KEYWORD.match(text)
    if keyword is None:
        raise ValueError("it does not start with OFF")
    rows = [row for line in text[keyword.end() :].splitlines() if (row := line.split())]
    if not rows or len(rows[0]) < 2 or not all(count.isdecimal() for count in rows[0]):
        raise ValueError("the numbers of vertices and faces must follow OFF")
    num_vertices, num_faces = map(int, rows[0][:2])
    if len(rows) - 1 < num_vertices + num_faces:
        raise ValueError(f"it promises {num_vertices} vertices and {num_faces} faces, but is cut short")
    vertex_rows = rows[1 : 1 + num_vertices]
    face_rows = rows[1 + num_vertices : 1 + num_vertices + num_faces]
    if any(len(row) < 3 for row in vertex_rows):
        raise ValueError("a vertex has fewer than three coordinates")
    vertices = np.array([row[:3] for row in vertex_rows], np.float64).reshape(-1, 3)

    triangles = []
    for number, row in enumerate(face_rows, start=1):
        num_corners = int(row[0])
        corners = list(map(int, row[1 : 1 + num_corners]))  # A colour may follow them.
        if len(corners) != num_corners or not corners or min(corners) < 0 or max(corners) >= num_vertices:
            raise ValueError(f"face {number} does not list {num_corners} of the {num_vertices} vertices")
        if num_corners == 3:
            triangles.append(corners)
        elif num_corners > 3:
            triangles += _triangulate(corners, vertices)
    return vertices, np.array(triangles, np.int64).reshape(-1, 3)


def _triangulate(corners: list[int], vertices: np.ndarray) -> list[list[int]]:
    """By ear clipping. A fan would cover the notches of a concave polygon."""
    flat = dict(zip(corners, _flatten(vertices[corners].tolist()), strict=True))
    triangles = []
    while len(corners) > 3:
        # A polygon with no area has no ear, and then any corner will do.
        tip = next((index for index in range(len(corners)) if _is_ear(corners, index, flat)), 0)
        triangles.append([corners[tip - 1], corners[tip], corners[(tip + 1) % len(corners)]])
        corners = corners[:tip] + corners[tip + 1 :]
    return [*triangles, corners]


def _flatten(points: list[list[float]]) -> list[complex]:
    """The corners in the coordinate plane that shows the most area, running anticlockwise."""
    views = [
        [complex(point[first], point[second]) for point in points]
        for first, second in ((0, 1), (1, 0), (0, 2), (2, 0), (1, 2), (2, 1))
    ]
    return max(views, key=lambda view: sum(_turn(view[0], *edge) for edge in itertools.pairwise(view)))


def _is_ear(corners: list[int], tip: int, flat: dict[int, complex]) -> bool:
    """Whether a corner is convex, with no other corner in the triangle that it makes with its neighbours."""
    a, b, c = (flat[corners[index % len(corners)]] for index in (tip - 1, tip, tip + 1))
    others = (flat[corner] for corner in corners if flat[corner] not in (a, b, c))
    return _turn(a, b, c) > 0 and not any(
        min(_turn(a, b, point), _turn(b, c, point), _turn(c, a, point)) >= 0 for point in others
    )


def _turn(a: complex, b: complex, c: complex) -> float:
    """Twice the triangle's area, and negative if it runs clockwise."""
    return ((b - a).conjugate() * (c - a)).imag
