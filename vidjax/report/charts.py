"""The report's curves."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

_MAX_POINTS = 500
_FIRST = ("loss", "val_top1", "val_map", "val_miou", "accuracy", "val_loss")
_LEFT_OUT = ("step", "val_score", "val_num_examples", "val_num_skipped")


def run_colour(number: int) -> str:
    """Ten strong colours, and then their lighter twins."""
    return to_hex(mpl.colormaps["tab20"](2 * number % 20 + number // 10 % 2))


def curves(logs: Sequence[Sequence[Mapping[str, Any]]]) -> dict[str, str]:
    """For each logged value, an SVG in base 64 with a line for each run's log."""
    logged = {name: None for log in logs for row in log for name in row if name not in _LEFT_OUT}
    return {
        name: _chart(name, logs)
        for name in (*_FIRST, *(name for name in logged if name not in _FIRST))
        if name in logged
    }


def _chart(name: str, logs: Sequence[Sequence[Mapping[str, Any]]]) -> str:
    figure = Figure(figsize=(4.2, 2.6))
    figure.subplots_adjust(0.15, 0.17, 0.97, 0.95)
    axes = figure.subplots()
    for number, log in enumerate(logs):
        if points := [(row["step"], row[name]) for row in log if name in row]:
            # A long log is drawn as the means of equal stretches.
            means = [part.mean(0) for part in np.array_split(np.array(points), min(len(points), _MAX_POINTS))]
            axes.plot(
                *np.transpose(means), color=run_colour(number), linewidth=1.3, marker="." * (len(points) < 20)
            )
    axes.set_xlabel("step")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    svg = io.BytesIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return base64.b64encode(svg.getvalue()).decode()
