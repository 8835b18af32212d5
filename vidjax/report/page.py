"""One self-contained HTML page about some runs. It has no script, and loads nothing."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from vidjax.checkpoints.run import SCORE, Run, built_fields
from vidjax.data.names import natural_order
from vidjax.errors import UserError
from vidjax.evaluation.findings import Findings
from vidjax.report.charts import Log, curves, run_colour, scatter_plot
from vidjax.report.confusion import Confusion
from vidjax.report.spread import metric_name, metric_value, spreads
from vidjax.storage import absolute


def find_runs(paths: Sequence[str]) -> list[Run]:
    """A folder of runs, such as a sweep's, stands for each of them."""
    by_path = {}
    for path in paths:
        for run in _runs_at(Run(path)):
            by_path[str(absolute(run.path))] = run
    return list(by_path.values())


def render(runs: Sequence[Run], findings: Sequence[Findings | None]) -> str:
    names = _short_names(runs)
    logs = [run.metrics() for run in runs]
    sections = []
    for number, (run, log, found) in enumerate(zip(runs, logs, findings, strict=True)):
        record = run.read()
        colour = run_colour(number)
        section: dict[str, Any] = {"name": names[number], "colour": colour, "config": _fields(record)}
        section["final_step"] = run.final_step(record)
        sections.append(section | _progress(log, record) | _results(found, colour))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vidjax.report", ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        runs=sections,
        differing=_differing_fields([section["config"] for section in sections]),
        spreads=spreads(dict(zip(names, runs, strict=True))),
        curves=curves(logs),
    )


def _runs_at(run: Run) -> list[Run]:
    if run.exists():
        return [run]
    folder = run.path
    names = [child.name for child in folder.iterdir()] if folder.is_dir() else []
    children = [folder / name for name in sorted(names, key=natural_order)]
    inside = [Run(child) for child in children if child.is_dir() and Run(child).exists()]
    if not inside:
        problem = "is neither a run directory nor a folder of runs" if folder.exists() else "does not exist"
        raise UserError(f"{folder} {problem}. Give the --workdir of `vidjax train`.")
    return inside


def _short_names(runs: Sequence[Run]) -> list[str]:
    """Each run's path below the folder that holds them all."""
    paths = [str(absolute(run.path)) for run in runs]
    common = os.path.commonprefix(paths).rpartition("/")[0]  # noqa: RUF071 - `commonpath` spoils URLs.
    return [path.removeprefix(common).lstrip("/") for path in paths]


def _fields(record: Mapping[str, Any]) -> dict[str, Any]:
    options = {f"data.{name}": value for name, value in record["data"].get("options", {}).items()}
    # Format version 1 recorded the config as it was asked for, whatever a checkpoint made of it.
    config = built_fields(record["config"], record["model"])
    return {**config, "data": record["data"]["location"], **options}


def _differing_fields(configs: Sequence[Mapping[str, Any]]) -> list[str]:
    differing = []
    for name in dict.fromkeys(name for config in configs for name in config):
        values = {repr(config.get(name)) for config in configs}
        if len(values) > 1:
            differing.append(name)
    return differing


def _progress(log: Log, record: Mapping[str, Any]) -> dict[str, Any]:
    """The run's row in the first table."""
    losses = [row["loss"] for row in log if "loss" in row]
    progress = {
        "step": max((row["step"] for row in log), default=0),
        "num_steps": record["num_steps"],
        "loss": losses[-1] if losses else None,
        "validation": None,
    }
    if validations := [row for row in log if SCORE in row]:
        last = validations[-1]
        best = max(validations, key=lambda row: row[SCORE])
        progress["validation"] = {
            "metric": metric_name(last),
            "last": metric_value(last),
            "best": metric_value(best),
            "best_step": best["step"],
            "num_examples": last.get("val_num_examples"),
        }
    return progress


def _results(findings: Findings | None, colour: str) -> dict[str, Any]:
    if findings is None:
        return {"findings": None}
    return {
        "findings": findings,
        "confusion": Confusion.of(findings.confusion) if findings.confusion else None,
        "plots": {column: scatter_plot(pairs, colour) for column, pairs in findings.scatter.items()},
    }
