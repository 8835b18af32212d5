"""What the page says about one run."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from vidjax.checkpoints.run import SCORE, Run, built_fields
from vidjax.checkpoints.store import best_step
from vidjax.evaluation.findings import Findings
from vidjax.evaluation.intervals import wilson_interval
from vidjax.report.charts import Scatter
from vidjax.report.confusion import Confusion
from vidjax.report.metrics import Estimate, Log, metric_name, metric_value


@dataclasses.dataclass(frozen=True)
class RunSummary:
    """Attributes:
    config: the dotted fields, with the data's location and options.
    final_step: the step at which the run stopped early, or else `num_steps`.
    """

    name: str
    colour: str
    config: dict[str, Any]
    log: Log
    num_steps: int
    final_step: int
    findings: Findings | None

    @classmethod
    def of(cls, run: Run, findings: Findings | None, *, name: str, colour: str) -> "RunSummary":
        record = run.read()
        # Format version 1 recorded the config as it was asked for, whatever a checkpoint made of it.
        config = built_fields(record["config"], record["model"])
        config["data"] = record["data"]["location"]
        config |= {f"data.{option}": value for option, value in record["data"].get("options", {}).items()}
        return cls(name, colour, config, run.metrics(), record["num_steps"], run.final_step(record), findings)

    def class_name(self, part: str) -> str:
        """Of the "inputs", the "backbone" or the "task"."""
        return self.config[f"{part}.factory"].rpartition(".")[2]

    @property
    def data_name(self) -> str:
        return self.config["data"].rstrip("/").rpartition("/")[2]

    @property
    def is_contrastive(self) -> bool:
        return self.class_name("task").endswith("Contrastive")

    @property
    def step(self) -> int:
        return max((row["step"] for row in self.log), default=0)

    @property
    def status(self) -> str:
        if self.step < self.final_step:
            return "unfinished"
        return "stopped early" if self.step < self.num_steps else "finished"

    @property
    def loss(self) -> float | None:
        return next((row["loss"] for row in reversed(self.log) if "loss" in row), None)

    @functools.cached_property
    def last_row(self) -> Mapping[str, Any] | None:
        """The log's last validation."""
        return next((row for row in reversed(self.log) if SCORE in row), None)

    @functools.cached_property
    def best_row(self) -> Mapping[str, Any] | None:
        """The validation of the step that `--checkpoint best` takes."""
        rows = {row["step"]: row for row in self.log if SCORE in row}
        step = best_step({step: row[SCORE] for step, row in rows.items()}, rows)
        return None if step is None else rows[step]

    @property
    def best(self) -> Estimate | None:
        """It has no interval, since it was picked for being high."""
        row = self.best_row
        return Estimate(metric_name(row), metric_value(row)) if row else None

    @property
    def last(self) -> Estimate | None:
        row = self.last_row
        if row is None:
            return None
        metric = metric_name(row)
        value = metric_value(row)
        if metric == "top1":
            return Estimate(metric, value, wilson_interval(value, row["val_num_examples"]))
        # Other intervals need each example's outputs, so only the findings of this same validation have one.
        found = self.found
        return found if found and (found.metric, found.value) == (metric, value) else Estimate(metric, value)

    @property
    def found(self) -> Estimate | None:
        """The main metric of the findings, which may be of other data than the validation's."""
        if self.findings is None:
            return None
        metric = self.findings.main_metric
        metrics = self.findings.metrics
        return Estimate(metric, metrics[metric], metrics.get(f"{metric}_interval"))

    @functools.cached_property
    def confusion(self) -> Confusion | None:
        return Confusion.of(self.findings.confusion) if self.findings and self.findings.confusion else None

    @property
    def scatters(self) -> dict[str, Scatter]:
        pairs_by_column = self.findings.scatter if self.findings else {}
        return {column: Scatter.of(pairs) for column, pairs in pairs_by_column.items()}

    @property
    def class_rows(self) -> list[tuple[str, Estimate, int | None]]:
        """Each class's name, score and number of examples, worst first. Only an accuracy has that number."""
        if self.findings is None:
            return []
        metric = self.findings.main_metric
        totals: Mapping[str, int] = self.confusion.totals if self.confusion and metric == "top1" else {}
        rows = []
        for name, score in sorted(self.findings.class_scores.items(), key=lambda item: item[1]):
            count = totals.get(name)
            rows.append(
                (name, Estimate(metric, score, wilson_interval(score, count) if count else None), count)
            )
        return rows
