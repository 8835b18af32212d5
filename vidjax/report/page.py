"""One self-contained HTML page about some runs. It has no script, and loads nothing."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from vidjax.checkpoints.run import Run
from vidjax.data.names import natural_order
from vidjax.errors import UserError
from vidjax.evaluation.findings import Findings
from vidjax.report import charts, curves, metrics
from vidjax.report.spread import Spread, spreads
from vidjax.report.summary import RunSummary
from vidjax.storage import absolute

# Each stands out on a light page and on a dark one.
_COLOURS = ("#2f7de1", "#e8772e", "#1fa37a", "#d6487e", "#8a63d2", "#b8960c", "#17a2c4", "#8b8f98")
_GOLDEN_ANGLE = 137.5
_MAX_THUMBNAIL_BYTES = 4_000_000  # Of the whole page, shared equally between its runs.


def find_runs(paths: Sequence[str]) -> list[Run]:
    """A folder of runs, such as a sweep's, stands for each of them."""
    by_path = {}
    for path in paths:
        for run in _runs_at(Run(path)):
            by_path[str(absolute(run.path))] = run
    return list(by_path.values())


def render(runs: Sequence[Run], findings: Sequence[Findings | None], *, scored_on: str | None = None) -> str:
    """`scored_on` names the data of the findings, if they are not of each run's last validation."""
    names = _short_names(runs)
    repeated = spreads(dict(zip(names, runs, strict=True)))
    experiments = _experiments(names, repeated)
    colours = {name: _colour(number) for number, members in enumerate(experiments) for name in members}
    summaries = {
        name: RunSummary.of(run, found, name=name, colour=colours[name])
        for name, run, found in zip(names, runs, findings, strict=True)
    }
    budget = _MAX_THUMBNAIL_BYTES // len(runs)
    return _template().render(
        runs=list(summaries.values()),
        scored_on=scored_on,
        spreads=repeated,
        experiments=experiments,
        colours=colours,
        charts=curves.charts([[summaries[name] for name in members] for members in experiments]),
        differing=_differing_fields([summary.config for summary in summaries.values()]),
        mistakes_that_fit=lambda mistakes: _mistakes_within(mistakes, budget),
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vidjax.report", ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["as_metric"] = metrics.format_value
    environment.filters["metric_title"] = metrics.metric_title
    environment.tests["fraction"] = metrics.is_fraction
    environment.globals["SIDE"] = charts.SIDE
    return environment.get_template("page.html")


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


def _experiments(names: Sequence[str], repeated: Sequence[Spread]) -> list[tuple[str, ...]]:
    """The runs' names, with those together that differ only in seed or fold."""
    repeats = {name: tuple(spread.scores) for spread in repeated for name in spread.scores}
    return list(dict.fromkeys(repeats.get(name, (name,)) for name in names))


def _colour(number: int) -> str:
    if number < len(_COLOURS):
        return _COLOURS[number]
    return f"hsl({number * _GOLDEN_ANGLE % 360:.0f} 55% {40 + number % 3 * 10}%)"


def _differing_fields(configs: Sequence[Mapping[str, Any]]) -> list[str]:
    differing = []
    for name in dict.fromkeys(name for config in configs for name in config):
        values = {repr(config.get(name)) for config in configs}
        if len(values) > 1:
            differing.append(name)
    return differing


def _mistakes_within(mistakes: Sequence[Mapping[str, Any]], budget: int) -> Sequence[Mapping[str, Any]]:
    """The worst mistakes whose images fit into `budget` bytes, and always the very worst."""
    used = 0
    for count, mistake in enumerate(mistakes):
        used += sum(len(mistake.get(key) or "") for key in ("thumbnail", "true_mask", "predicted_mask"))
        if used > budget:
            return mistakes[: max(count, 1)]
    return mistakes
