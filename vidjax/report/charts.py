"""The report's curves and scatter plots, each an SVG in base 64."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# The rows of a run's metrics.jsonl.
Log = Sequence[Mapping[str, Any]]

_MAX_POINTS = 500
_MAX_MARKED_POINTS = 20
_FIRST = ("loss", "val_top1", "val_map", "val_miou", "val_mae", "accuracy", "val_loss")
_LEFT_OUT = ("step", "val_score", "val_num_examples", "val_num_skipped")


def run_colour(number: int) -> str:
    """Ten strong colours, and then their lighter twins."""
    hue = number % 10
    is_light = (number // 10) % 2
    return to_hex(mpl.colormaps["tab20"](2 * hue + is_light))


def curves(logs: Sequence[Log]) -> dict[str, str]:
    """For each logged value, a chart with a line for each run's log."""
    logged = dict.fromkeys(name for log in logs for row in log for name in row if name not in _LEFT_OUT)
    names = [name for name in _FIRST if name in logged]
    names += [name for name in logged if name not in _FIRST]
    return {name: _curve(name, logs) for name in names}


def scatter_plot(pairs: Sequence[Sequence[float]], colour: str) -> str:
    """Of (true, predicted) pairs. Both axes have one range, so that right answers lie on the diagonal."""
    true, predicted = np.transpose(pairs)
    figure, axes = _new_chart(height=4.2)
    axes.scatter(true, predicted, s=16, color=colour, alpha=0.6, linewidths=0)
    limits = [*axes.get_xlim(), *axes.get_ylim()]
    span = (min(limits), max(limits))
    axes.plot(span, span, color="grey", linewidth=0.8, linestyle="--")
    axes.set(xlim=span, ylim=span, xlabel="true", ylabel="predicted")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.yaxis.set_major_locator(MaxNLocator(5))
    return _encode(figure)


def _curve(name: str, logs: Sequence[Log]) -> str:
    figure, axes = _new_chart(height=2.6)
    for number, log in enumerate(logs):
        points = np.array([(row["step"], row[name]) for row in log if name in row])
        if not len(points):
            continue
        # A long log is drawn as the means of equal stretches.
        stretches = np.array_split(points, min(len(points), _MAX_POINTS))
        steps, values = np.transpose([stretch.mean(axis=0) for stretch in stretches])
        marker = "." if len(points) < _MAX_MARKED_POINTS else ""
        axes.plot(steps, values, color=run_colour(number), linewidth=1.3, marker=marker)
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    return _encode(figure)


def _new_chart(*, height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.2, height), layout="constrained")  # The margins follow the tick labels.
    axes = figure.subplots()
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _encode(figure: Figure) -> str:
    svg = io.BytesIO()
    # Text is drawn as outlines, since the browser's font could be wider than the one that set the margins.
    with mpl.rc_context({"svg.fonttype": "path"}):
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return base64.b64encode(svg.getvalue()).decode()
