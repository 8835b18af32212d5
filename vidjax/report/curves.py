"""A chart for each logged quantity, with training and validation together."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from vidjax.checkpoints.run import SCORE
from vidjax.evaluation.intervals import wilson_interval
from vidjax.report.charts import Axis, Plot
from vidjax.report.metrics import MAIN_METRICS, is_fraction, metric_name
from vidjax.report.summary import RunSummary

_MAX_POINTS = 250
_MAX_RUNS_WITH_BANDS = 3  # The intervals of more runs would hide each other.
_LEADING = (*MAIN_METRICS, "score", "neighbour_top1", "loss", "pixel_accuracy", "contrastive_accuracy")
_COUNTS = ("val_num_examples", "val_num_skipped", "val_num_trained_on", "val_num_pretrained_on")
# Contrastive training and its nearest-neighbour validation log different quantities under the same names.
_CONTRASTIVE_NAMES = {
    "accuracy": "contrastive_accuracy",
    "val_top1": "neighbour_top1",
    "val_loss": "neighbour_loss",
}


@dataclasses.dataclass(frozen=True)
class Line:
    """Attributes:
    points: [N, 2], each a step and a value.
    is_mean: whether it is the mean of several runs.
    is_faint: whether it is one of those runs.
    band: the outline [2N, 2] of an interval around it.
    best: the point of the run's best validation.
    """

    name: str
    colour: str
    is_validation: bool
    points: np.ndarray
    is_mean: bool = False
    is_faint: bool = False
    band: np.ndarray | None = None
    best: tuple[int, float] | None = None

    @property
    def band_title(self) -> str | None:
        if self.band is None:
            return None
        return "mean ± standard deviation" if self.is_mean else "95% interval"


@dataclasses.dataclass(frozen=True)
class Chart:
    metric: str
    plot: Plot
    lines: list[Line]

    @property
    def is_leading(self) -> bool:
        return self.metric in _LEADING


def charts(experiments: Sequence[Sequence[RunSummary]]) -> list[Chart]:
    """The main metrics and the loss come first. An experiment's runs differ only in seed or fold."""
    runs = [run for experiment in experiments for run in experiment]
    lines: dict[str, list[Line]] = defaultdict(list)
    for experiment in experiments:
        repeats: dict[tuple[str, bool], list[Line]] = defaultdict(list)
        with_band = len(experiment) == 1 and len(runs) <= _MAX_RUNS_WITH_BANDS
        for run in experiment:
            for key, metric in _logged_metrics(run).items():
                line = _line(run, key, with_band=with_band)
                repeats[metric, line.is_validation].append(line)
        for (metric, _), each_run in repeats.items():
            lines[metric] += _with_mean(each_run, metric)

    steps = Axis.of_steps(max(run.step for run in runs))
    order = [metric for metric in dict.fromkeys([*_LEADING, *lines]) if metric in lines]
    return [Chart(metric, Plot(steps, _value_axis(lines[metric], metric)), lines[metric]) for metric in order]


def _logged_metrics(run: RunSummary) -> dict[str, str]:
    """For each key of the log that gets a line, the metric whose chart it is on."""
    keys = dict.fromkeys(key for row in run.log for key, value in row.items() if math.isfinite(value))
    metrics = {key: key.removeprefix("val_") for key in keys if key not in ("step", *_COUNTS)}
    if SCORE in keys and any(f"val_{name}" in keys for name in MAIN_METRICS):
        del metrics[SCORE]  # It repeats the main metric.
    renamed: Mapping[str, str] = {}
    if run.is_contrastive:
        renamed = _CONTRASTIVE_NAMES
    elif "val_pixel_accuracy" in keys:
        renamed = {"accuracy": "pixel_accuracy"}
    elif "val_top1" in keys or run.class_name("task").endswith("Classification"):
        renamed = {"accuracy": "top1"}
    return {key: renamed.get(key, metric) for key, metric in metrics.items()}


def _line(run: RunSummary, key: str, *, with_band: bool) -> Line:
    rows = [row for row in run.log if key in row and math.isfinite(row[key])]
    points = _thinned(np.array([(row["step"], row[key]) for row in rows], np.float64))
    band = None
    if with_band and key == "val_top1":
        intervals = [(row["step"], *wilson_interval(row[key], row["val_num_examples"])) for row in rows]
        band = _outline(*_thinned(np.array(intervals)).T)
    best = None
    if run.best_row and key == f"val_{metric_name(run.best_row)}":
        best = (run.best_row["step"], run.best_row[key])
    return Line(run.name, run.colour, key.startswith("val_"), points, band=band, best=best)


def _with_mean(lines: list[Line], metric: str) -> list[Line]:
    """Adds the mean and standard deviation, over the steps that every run spans."""
    first_step = max(line.points[0, 0] for line in lines)
    last_step = min(line.points[-1, 0] for line in lines)
    if len(lines) == 1 or first_step > last_step:
        return lines
    # Folds differ in size, so their runs may log at different steps.
    steps = np.unique(lines[0].points[:, 0].clip(first_step, last_step))
    values = np.array([np.interp(steps, *line.points.T) for line in lines])  # [runs, steps]
    mean = values.mean(axis=0)
    band = None
    if lines[0].is_validation:  # The spread of training is mostly that of its batches.
        deviation = values.std(axis=0, ddof=1)
        lowest = 0 if values.min() >= 0 else -math.inf
        highest = 1 if is_fraction(metric) else math.inf
        band = _outline(steps, np.maximum(mean - deviation, lowest), np.minimum(mean + deviation, highest))
    name = f"mean of {len(lines)} runs"
    points = np.stack([steps, mean], 1)
    mean_line = Line(name, lines[0].colour, lines[0].is_validation, points, is_mean=True, band=band)
    return [*(dataclasses.replace(line, is_faint=True) for line in lines), mean_line]


def _thinned(rows: np.ndarray) -> np.ndarray:
    """A long log is drawn as the means of equal stretches."""
    if len(rows) <= _MAX_POINTS:
        return rows
    return np.array([stretch.mean(axis=0) for stretch in np.array_split(rows, _MAX_POINTS)])


def _outline(steps: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Forwards along the lower edge, and back along the upper one."""
    return np.concatenate([np.stack([steps, lower], 1), np.stack([steps, upper], 1)[::-1]])


def _value_axis(lines: Sequence[Line], metric: str) -> Axis:
    drawn = [line.points for line in lines]
    drawn += [line.band for line in lines if line.band is not None]
    drawn += [np.array([line.best]) for line in lines if line.best]
    return Axis.of_values(np.concatenate(drawn)[:, 1], as_percent=is_fraction(metric))
