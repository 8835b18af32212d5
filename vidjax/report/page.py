"""One self-contained HTML page about some runs. It has no script, and loads nothing."""

import dataclasses
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from vidjax.checkpoints.run import SCORE, Run, built_fields
from vidjax.data.names import natural_order
from vidjax.errors import UserError
from vidjax.evaluation.findings import Findings
from vidjax.report.charts import curves, run_colour
from vidjax.report.spread import metric_name, spreads
from vidjax.storage import absolute

_MAX_LABELLED_CLASSES, _NUM_PAIRS = 20, 15


@dataclasses.dataclass(frozen=True)
class Confusion:
    """`shown` are the classes of the labelled table: all, or those that are confused most."""

    names: list[str]
    places: dict[str, int]
    counts: dict[tuple[str, str], int]
    totals: Counter[str]
    shown: list[str]
    pairs: list[tuple[str, str, int]]

    @classmethod
    def of(cls, cells: Sequence[tuple[str, str, int]]) -> "Confusion":
        names = sorted({name for cell in cells for name in cell[:2]}, key=natural_order)
        totals: Counter[str] = Counter()
        for label, _, count in cells:
            totals[label] += count
        pairs = sorted((cell for cell in cells if cell[0] != cell[1]), key=lambda cell: -cell[2])
        confused = list(dict.fromkeys(name for pair in pairs for name in pair[:2]))
        shown = names if len(names) <= _MAX_LABELLED_CLASSES else confused[:_MAX_LABELLED_CLASSES]
        return cls(
            names,
            {name: place for place, name in enumerate(names)},
            {(label, prediction): count for label, prediction, count in cells},
            totals,
            shown,
            pairs[:_NUM_PAIRS],
        )


def find_runs(paths: Sequence[str]) -> list[Run]:
    """A folder of runs, such as a sweep's, stands for each of them."""
    runs = []
    for run in map(Run, paths):
        names = [path.name for path in run.path.iterdir()] if run.path.is_dir() else []
        inside = [run.path / name for name in sorted(names, key=natural_order)]
        found = (
            [run] if run.exists() else [Run(path) for path in inside if path.is_dir() and Run(path).exists()]
        )
        if not found:
            problem = (
                "is neither a run directory nor a folder of runs" if run.path.exists() else "does not exist"
            )
            raise UserError(f"{run.path} {problem}. Give the --workdir of `vidjax train`.")
        runs += found
    return list({str(absolute(run.path)): run for run in runs}.values())


def render(runs: Sequence[Run], findings: Sequence[Findings | None]) -> str:
    records, logs = [run.read() for run in runs], [run.metrics() for run in runs]
    paths = [str(absolute(run.path)) for run in runs]
    common = os.path.commonprefix(paths).rpartition("/")[0]  # noqa: RUF071 - `commonpath` spoils URLs.
    run_names = [path.removeprefix(common).lstrip("/") for path in paths]
    fields = [_fields(record) for record in records]
    names = list(dict.fromkeys(name for config in fields for name in config))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vidjax.report", ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        runs=[
            {
                "name": name,
                "colour": run_colour(number),
                "config": config,
                "findings": found,
                "confusion": found and found.confusion and Confusion.of(found.confusion),
                **_progress(log, record),
            }
            for number, (name, config, found, log, record) in enumerate(
                zip(run_names, fields, findings, logs, records, strict=True)
            )
        ],
        fields=names,
        differing=[name for name in names if len({repr(config.get(name)) for config in fields}) > 1],
        spreads=spreads(dict(zip(run_names, runs, strict=True))),
        curves=curves(logs),
    )


def _fields(record: Mapping[str, Any]) -> dict[str, Any]:
    options = {f"data.{name}": value for name, value in record["data"].get("options", {}).items()}
    # Format version 1 recorded the config as it was asked for, whatever a checkpoint made of it.
    config = built_fields(record["config"], record["model"])
    return {**config, "data": record["data"]["location"], **options}


def _progress(log: Sequence[Mapping[str, Any]], record: Mapping[str, Any]) -> dict[str, Any]:
    scored = [row for row in log if SCORE in row]
    last = scored[-1] if scored else {}
    return {
        "step": max((row["step"] for row in log), default=0),
        "num_steps": record["num_steps"],
        "loss": next((row["loss"] for row in reversed(log) if "loss" in row), None),
        "metric": metric_name(last),
        "last": last.get(SCORE),
        "num_examples": last.get("val_num_examples"),
        "best": max(scored, key=lambda row: row[SCORE], default=None),
    }
