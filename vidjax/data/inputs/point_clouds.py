"""Point clouds as a model's input."""

import dataclasses

import numpy as np

from vidjax.data.examples import Example
from vidjax.data.inputs.base import Inputs
from vidjax.errors import MediaError, UserError

_IMAGE_SIDE = 128


@dataclasses.dataclass(frozen=True, kw_only=True)
class PointClouds(Inputs):
    """Clouds [num_points, 3], centred on their mean and scaled to just fit the cube from -1 to 1.

    Points that are not finite are left out, as scanners mark misses so. A cloud with too few repeats them.

    Attributes:
        point_jitter: in training, each point is scaled by 1 plus or minus this.
        stretch: in training, each axis is scaled by 1 plus or minus this.
        num_samplings: different subsets of the points, in evaluation and prediction.
    """

    num_points: int = 2048
    point_jitter: float = 0.01
    stretch: float = 0.0
    num_samplings: int = 1

    kind = "points"
    host_dtype = np.float32

    def __post_init__(self) -> None:
        self._check_positive("num_points", "num_samplings")
        if not (0 <= self.point_jitter < 1 and 0 <= self.stretch < 1):
            raise UserError("inputs.point_jitter and inputs.stretch must be at least 0 and below 1.")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.num_points, 3

    @property
    def num_views(self) -> int:
        return self.num_samplings

    def sample(self, example: Example, rng: np.random.Generator) -> np.ndarray:
        points = self._choose(self._read(example), rng)
        points *= 1 + self.point_jitter * rng.uniform(-1, 1, (len(points), 1))
        return _fit(points * (1 + self.stretch * rng.uniform(-1, 1, 3)))

    def views(self, example: Example) -> np.ndarray:
        points = self._read(example)
        return np.stack(
            [_fit(self._choose(points, np.random.default_rng(view))) for view in range(self.num_samplings)]
        )

    def draw(self, values: np.ndarray) -> np.ndarray:
        """Seen along z, x and y, with nearer points brighter."""
        return _seen_along_each_axis(values, 0.7 + 0.3 * values)[..., None].repeat(3, axis=-1)

    def spread(self, values: np.ndarray, grid: np.ndarray) -> np.ndarray:
        return _seen_along_each_axis(values, np.broadcast_to(grid.reshape(-1, 1), values.shape))

    def _read(self, example: Example) -> np.ndarray:
        points = example.storage.points(example.path)
        points = points[np.isfinite(points).all(axis=1)]
        if not len(points) or not np.ptp(points, axis=0).any():
            raise MediaError(f"{example.path}: it has no two distinct, finite points")
        return points

    def _choose(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """At random even in evaluation, since a file's first points may be one corner of a scan."""
        rows = np.resize(
            rng.choice(len(points), min(len(points), self.num_points), replace=False), self.num_points
        )
        return points[rows] - points[rows].mean(axis=0, dtype=np.float64)


def _seen_along_each_axis(points: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """[3, side, side]: the highest level in each pixel. `levels` [M, 3] has one for each axis of sight."""
    images = np.zeros((3, _IMAGE_SIDE, _IMAGE_SIDE))
    cells = np.round((np.clip(points, -1, 1) + 1) / 2 * (_IMAGE_SIDE - 1)).astype(int)
    for image, (across, up, depth) in zip(images, ((0, 1, 2), (2, 1, 0), (0, 2, 1)), strict=True):
        np.maximum.at(image, (-1 - cells[:, up], cells[:, across]), levels[:, depth])
    return images


def _fit(points: np.ndarray) -> np.ndarray:
    points = points - points.mean(axis=0)
    return (points / (np.abs(points).max() or 1)).astype(np.float32)
