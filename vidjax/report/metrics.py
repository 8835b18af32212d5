"""What the page calls each logged value, and how it writes its numbers."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

# The rows of a run's metrics.jsonl.
type Log = Sequence[Mapping[str, Any]]

MAIN_METRICS = ("top1", "map", "miou", "mae")

# The values from 0 to 1, which are shown as percentages.
_FRACTION_TITLES = {
    "top1": "Top-1 accuracy",
    "top5": "Top-5 accuracy",
    "verb_top1": "Verb accuracy",
    "noun_top1": "Noun accuracy",
    "accuracy": "Accuracy",
    "contrastive_accuracy": "Contrastive accuracy",
    "neighbour_top1": "Nearest-neighbour accuracy",
    "mean_class_accuracy": "Mean class accuracy",
    "pixel_accuracy": "Pixel accuracy",
    "map": "Mean average precision",
    "miou": "Mean IoU",
    "input_wait": "Time spent waiting for input",
    "mfu": "Model FLOPs utilisation",
}
_NUMBER_TITLES = {
    "loss": "Loss",
    "neighbour_loss": "Nearest-neighbour loss",
    "mae": "Mean absolute error",
    "rmse": "Root mean squared error",
    "spearman": "Rank correlation",
    "entropy": "Entropy",
    "learning_rate": "Learning rate",
    "gradient_norm": "Gradient norm",
    "clips_per_second": "Clips per second",
    "num_broken_files": "Broken files",
    "score": "Score",
}


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A value of a metric, with the range that the page draws around it, if there is one."""

    metric: str
    value: float
    interval: Sequence[float] | None = None


def is_fraction(metric: str) -> bool:
    return metric in _FRACTION_TITLES


def metric_title(metric: str) -> str:
    """A regression column's metric is named like "mae/speed". A user's own metric keeps its name."""
    name, _, column = metric.partition("/")
    title = _FRACTION_TITLES.get(name) or _NUMBER_TITLES.get(name)
    if title is None:
        return metric
    return f"{title}: {column}" if column else title


def format_value(value: float, metric: str) -> str:
    return f"{value:.1%}" if is_fraction(metric) else f"{value:.5g}"


def metric_name(row: Mapping[str, Any]) -> str:
    """The main metric of a validation row of the log."""
    for name in MAIN_METRICS:
        if f"val_{name}" in row:
            return name
    return "score"


def metric_value(row: Mapping[str, Any]) -> float:
    """Its value. That of an error is not the row's score, which is higher for a better model."""
    return row[f"val_{metric_name(row)}"]
