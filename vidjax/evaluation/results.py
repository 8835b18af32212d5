"""Scores each example of a split exactly once, on any number of hosts."""

import csv
import dataclasses
import io
import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vidjax.data.examples import Example
from vidjax.errors import MediaError, UserError
from vidjax.evaluation.intervals import wilson_interval
from vidjax.evaluation.scoring import Scorer
from vidjax.evaluation.worst_masks import WorstMasks
from vidjax.model.blueprint import Weights
from vidjax.parallel.hosts import gather_json, gather_rows
from vidjax.storage import PathLike, as_path
from vidjax.storage.outputs import check_output, write_output
from vidjax.tasks import Segmentation, Task

_METRICS_FILE = "metrics.json"
_PREDICTIONS_FILE = "predictions.csv"
# The hosts exchange their outputs in parts, since an exchange holds several copies of what it carries.
_MAX_EXCHANGES = 32
_MIN_EXCHANGED_ROWS = 32


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Attributes:
    outputs: [N, K], with one row for each of `examples`.
    skipped: a message for each missing or broken file.
    skipping_is_normal: whether that is expected of this dataset, as of one that is fetched from YouTube.
        worst_masks: in segmentation, small predicted masks of the images with the most wrong pixels, worst
            first, by their index in `examples`.
    """

    task: Task
    examples: list[Example]
    outputs: np.ndarray
    skipped: list[str]
    metrics: dict[str, Any]
    skipping_is_normal: bool = False
    worst_masks: dict[int, np.ndarray] = dataclasses.field(default_factory=dict, repr=False)

    def targets(self) -> np.ndarray:
        """[N, K], with one row for each of `examples`."""
        first = self.task.target(self.examples[0])
        targets = np.empty((len(self.examples), *first.shape), first.dtype)
        for index, example in enumerate(self.examples):
            targets[index] = self.task.target(example)
        return targets

    def class_scores(self) -> dict[str, float]:
        """The main metric for each class that the split has."""
        return self.task.class_scores(self.outputs, self.targets())

    def write(self, folder: PathLike, inputs: Sequence[PathLike] = ()) -> None:
        """Writes predictions.csv and metrics.json, or neither. `inputs` are never replaced."""
        check_results_folder(folder, inputs)
        contents = {
            _PREDICTIONS_FILE: self._predictions_table(),
            _METRICS_FILE: json.dumps({**self.metrics, "skipped": self.skipped}, indent=1) + "\n",
        }
        for name, content in contents.items():
            write_output(as_path(folder) / name, content, command="evaluate", inputs=inputs)

    def _predictions_table(self) -> str:
        has_segments = any(example.is_segment for example in self.examples)
        span_columns = ["start", "end"] if has_segments else []
        lines: list[str] = []
        for example, outputs in zip(self.examples, self.outputs, strict=True):
            cells = {"path": example.path, **self.task.table_row(example, outputs)}
            if not lines:
                lines.append(_csv_line([*cells, *span_columns]))
            span = [example.start, example.end] if has_segments else []
            lines.append(_csv_line([*map(_as_text, cells.values()), *span]))
        return "".join(lines)


def check_results_folder(folder: PathLike, inputs: Sequence[PathLike] = ()) -> None:
    """Raises if `Evaluation.write` would refuse to write there."""
    for name in (_PREDICTIONS_FILE, _METRICS_FILE):
        check_output(as_path(folder) / name, command="evaluate", inputs=inputs)


def check_labels(task: Task, examples: Sequence[Example]) -> None:
    """Raises for the first label that the task cannot encode, before any time is spent."""
    for example in {example.label_key: example for example in reversed(examples)}.values():
        task.target(example)


def evaluate(
    scorer: Scorer,
    weights: Weights,
    task: Task,
    examples: Sequence[Example],
    *,
    references: Sequence[Example] = (),
    each_batch: Callable[[], None] = lambda: None,
    each_example: Callable[[], None] = lambda: None,
) -> Evaluation:
    """A broken file is never replaced: it is left out of the metrics, and counted beside them.

    `references` are training examples, for a task that scores by comparing with some of them.
    """
    if task.num_references and references:
        spread = np.random.default_rng(0).permutation(len(references))[: task.num_references]
        known = [references[index] for index in sorted(spread)]
        found = _collect(scorer, weights, task, known, each_batch, lambda: None)
        task = task.with_references(found.outputs, found.targets())
    check_labels(task, examples)
    result = _collect(scorer, weights, task, examples, each_batch, each_example)
    metrics: dict[str, Any] = dict(task.metrics(result.outputs, result.targets()))
    if "top1" in metrics:
        metrics["top1_interval"] = wilson_interval(metrics["top1"], len(result.examples))
    metrics |= {"num_examples": len(result.examples), "num_skipped": len(result.skipped)}
    return dataclasses.replace(result, metrics=metrics)


def _collect(
    scorer: Scorer,
    weights: Weights,
    task: Task,
    examples: Sequence[Example],
    each_batch: Callable[[], None],
    each_example: Callable[[], None],
) -> Evaluation:
    """The outputs of all hosts, with no metrics yet."""
    outputs = np.empty((len(examples), 0), np.float32)  # The first row tells the width.
    is_local = np.zeros(len(examples), bool)
    local_failures = []
    worst_masks = WorstMasks(task) if isinstance(task, Segmentation) else None
    for index, result in scorer(weights, examples, each_batch):
        try:
            if isinstance(result, MediaError):
                raise result
            merged = task.merge_views(result)
            row = task.summarise(examples[index], merged)
            if worst_masks:
                worst_masks.offer(index, examples[index], merged, row)
        except MediaError as error:
            local_failures.append((index, str(error)))
        else:
            if not outputs.size:
                outputs = np.empty((len(examples), row.size), np.float32)
            outputs[index] = row.ravel()
            is_local[index] = True
        each_example()
    failures = dict(sorted(item for host in gather_json(local_failures) for item in host))
    skipped = list(failures.values())
    if len(skipped) == len(examples):
        raise UserError("None of the files could be read:\n  " + "\n  ".join(skipped[:10]))
    scored = [index for index in range(len(examples)) if index not in failures]
    outputs = _gather_outputs(outputs, is_local, scored)
    masks = worst_masks.gather() if worst_masks else {}
    return Evaluation(
        task,
        [examples[index] for index in scored],
        outputs,
        skipped,
        metrics={},
        worst_masks={scored.index(index): mask for index, mask in masks.items()},
    )


def _gather_outputs(outputs: np.ndarray, is_local: np.ndarray, scored: Sequence[int]) -> np.ndarray:
    """Fills in the other hosts' rows, and closes the gaps that skipped examples left. It works in place."""
    size = max(_MIN_EXCHANGED_ROWS, math.ceil(len(scored) / _MAX_EXCHANGES))
    for start in range(0, len(scored), size):
        indices = scored[start : start + size]
        _, rows = gather_rows({index: outputs[index] for index in indices if is_local[index]})
        if not np.isfinite(rows).all():
            raise UserError(
                "The model's outputs are not finite, so it cannot be scored. Its training has diverged."
            )
        if not outputs.size:  # This host has scored nothing.
            outputs = np.empty((len(scored), rows.shape[1]), np.float32)
        outputs[start : start + len(rows)] = rows
    return outputs[: len(scored)]


def _csv_line(cells: Sequence[object]) -> str:
    line = io.StringIO()
    # The writer quotes a carriage return or a line feed only if its own line ending holds that character.
    csv.writer(line, lineterminator="\r\n").writerow(cells)
    return line.getvalue().removesuffix("\r\n") + "\n"


def _as_text(cell: str | float) -> str:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    if not isinstance(cell, str):
        return f"{cell:.12g}"
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
