"""Scores each example of a split exactly once, on any number of hosts."""

import csv
import dataclasses
import io
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vidjax.blueprint import Weights
from vidjax.data.examples import Example
from vidjax.errors import MediaError, UserError
from vidjax.storage import (
    Path,
    write_whole,
)
from vidjax.tasks import Task
from vidjax.training.hosts import gather_json, gather_rows
from vidjax.training.scoring import Scorer


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """`outputs` [N, K] has one row for each of `examples`. `skipped` has a message for each broken file."""

    task: Task
    examples: list[Example]
    outputs: np.ndarray
    skipped: list[str]
    metrics: dict[str, Any]

    def class_scores(self) -> dict[str, float]:
        """The main metric for each class that the split has."""
        return self.task.class_scores(self.outputs, _targets(self.task, self.examples))

    def write(self, folder: Path) -> None:
        table = io.StringIO()
        writer = csv.writer(table, lineterminator="\n")
        spans = ("start", "end") if any(example.is_segment for example in self.examples) else ()
        writer.writerow(["path", "label", "prediction", "score", *spans])
        for example, outputs in zip(self.examples, self.outputs, strict=True):
            label, prediction, score = self.task.judge(example, outputs)
            names = (example.path, label, prediction)
            writer.writerow(
                [*map(_as_text, names), f"{score:.7g}", *(getattr(example, field) for field in spans)]
            )
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / "predictions.csv", table.getvalue())
        write_whole(
            folder / "metrics.json", json.dumps({**self.metrics, "skipped": self.skipped}, indent=1) + "\n"
        )


def check_labels(task: Task, examples: Sequence[Example]) -> None:
    """Raises for the first label that the task cannot encode, before any time is spent."""
    for example in {example.labels: example for example in reversed(examples)}.values():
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
        known, outputs, _ = _collect(scorer, weights, task, known, each_batch, lambda: None)
        task = task.with_references(outputs, _targets(task, known))
    check_labels(task, examples)
    scored, outputs, skipped = _collect(scorer, weights, task, examples, each_batch, each_example)
    metrics = task.metrics(outputs, _targets(task, scored))
    return Evaluation(
        task, scored, outputs, skipped, {**metrics, "num_examples": len(scored), "num_skipped": len(skipped)}
    )


def _collect(
    scorer: Scorer,
    weights: Weights,
    task: Task,
    examples: Sequence[Example],
    each_batch: Callable[[], None],
    each_example: Callable[[], None],
) -> tuple[list[Example], np.ndarray, list[str]]:
    """From all hosts: the examples that could be read, a row for each, and a message for each other."""
    merged, failures = {}, []
    for index, result in scorer(weights, examples, each_batch):
        try:
            if isinstance(result, MediaError):
                raise result
            merged[index] = task.summarise(examples[index], task.merge_views(result))
        except MediaError as error:
            failures.append((index, str(error)))
        each_example()
    skipped = [message for _, message in sorted(item for host in gather_json(failures) for item in host)]
    if len(skipped) == len(examples):
        raise UserError("None of the files could be read:\n  " + "\n  ".join(skipped[:10]))
    indices, outputs = gather_rows(merged)
    if not np.isfinite(outputs).all():
        raise UserError(
            "The model's outputs are not finite, so it cannot be scored. Its training has diverged."
        )
    return [examples[index] for index in indices], outputs, skipped


def _targets(task: Task, examples: Sequence[Example]) -> np.ndarray:
    return np.stack([task.target(example) for example in examples])


def _as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
