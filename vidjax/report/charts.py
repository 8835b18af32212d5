"""The geometry of the charts. The browser lays out their labels as text, so none can be clipped."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

# The side of the SVG's own coordinates. The browser stretches them over the plot.
SIDE = 1000

_NUM_INTERVALS = 5
_LONG_LABEL = 6  # Characters. A horizontal axis has room for only a few labels that are longer.


@dataclasses.dataclass(frozen=True)
class Axis:
    """`ticks` has the label of each marked value."""

    low: float
    high: float
    ticks: dict[float, str]

    @classmethod
    def of_values(
        cls, values: np.ndarray, *, as_percent: bool = False, num_intervals: int = _NUM_INTERVALS
    ) -> "Axis":
        """From a round number to a round number."""
        low = float(values.min())
        high = float(values.max())
        if math.isclose(low, high, rel_tol=1e-7):  # A constant is drawn against zero.
            low = min(low, 0.0)
            high = 1.0 if as_percent or low == high == 0 else max(high, 0.0)
        spacing = _round_spacing((high - low) / num_intervals)
        multiples = range(math.floor(low / spacing), math.ceil(high / spacing) + 1)
        marked = [multiple * spacing for multiple in multiples]
        ticks = {value: f"{100 * value:.10g}%" if as_percent else f"{value:.10g}" for value in marked}
        return cls(marked[0], marked[-1], ticks)

    @classmethod
    def of_steps(cls, last_step: int) -> "Axis":
        last_step = max(last_step, 1)
        spacing = max(1, round(_round_spacing(last_step / _NUM_INTERVALS)))
        ticks: dict[float, str] = {step: _step_label(step) for step in range(0, last_step + 1, spacing)}
        return cls(0, last_step, ticks)

    @property
    def longest_label(self) -> int:
        return max(map(len, self.ticks.values()))

    def percent(self, value: float) -> float:
        """How far along the axis a value is."""
        return round(100 * (value - self.low) / (self.high - self.low), 2)


@dataclasses.dataclass(frozen=True)
class Plot:
    x: Axis
    y: Axis

    def coordinates(self, points: np.ndarray) -> list[str]:
        """Points [N, 2] as "x,y" in the SVG, whose y runs downwards."""
        scale = SIDE / 100
        return [
            f"{scale * self.x.percent(x):.0f},{SIDE - scale * self.y.percent(y):.0f}"
            for x, y in points.tolist()
        ]


@dataclasses.dataclass(frozen=True)
class Scatter:
    plot: Plot
    points: np.ndarray

    @classmethod
    def of(cls, pairs: Sequence[Sequence[float]]) -> "Scatter":
        """Of (true, predicted) pairs. Both axes have one range, so that right answers lie on the diagonal."""
        points = np.array(pairs, np.float64)
        axis = Axis.of_values(points)
        if axis.longest_label > _LONG_LABEL:
            axis = Axis.of_values(points, num_intervals=2)
        return cls(Plot(axis, axis), points)


def _round_spacing(at_least: float) -> float:
    """1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(at_least))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= at_least)


def _step_label(step: int) -> str:
    if step >= 1_000_000:
        return f"{step / 1_000_000:g}M"
    return f"{step / 1000:g}k" if step >= 1000 else str(step)
