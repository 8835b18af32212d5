"""The mean and spread of runs that differ only in their seed or their fold."""

import dataclasses
import json
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence

from vidjax.checkpoints.run import SCORE, Run
from vidjax.report.metrics import metric_name, metric_value

type SeedAndFold = tuple[int, int | None]


@dataclasses.dataclass(frozen=True)
class Spread:
    """`scores` has each run's main metric at its last step. `varied` is what the runs differ in."""

    metric: str
    varied: str
    scores: dict[str, float]
    stops_early: bool = False

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores.values())

    @property
    def standard_deviation(self) -> float:
        """That of a sample, with n - 1."""
        return statistics.stdev(self.scores.values())

    def __str__(self) -> str:
        scores = self.scores.values()
        caveat = (
            " These runs stop early on the same validation, so it is optimistic." if self.stops_early else ""
        )
        return (
            f"Validation {self.metric} over {len(scores)} {self.varied}: mean {self.mean:.4f}, standard "
            f"deviation {self.standard_deviation:.4f}, from {min(scores):.4f} to {max(scores):.4f} "
            f"({', '.join(self.scores)}).{caveat}"
        )


def spreads(runs: Mapping[str, Run]) -> list[Spread]:
    """One for each experiment that was repeated. A run counts once its last step has been validated."""
    # By experiment, metric and early stopping, and then by seed and fold: a run's name and its result.
    repeats: dict[tuple[str, str, bool], dict[SeedAndFold, tuple[str, float]]] = defaultdict(dict)
    for name, run in runs.items():
        record = run.read()
        final_step = run.final_step(record)
        final_rows = [row for row in run.metrics() if SCORE in row and row["step"] == final_step]
        if not final_rows:
            continue
        row = final_rows[-1]
        config = dict(record["config"])
        options = dict(record["data"].get("options", {}))
        seed = config.pop("seed")
        fold = options.pop("fold", None)
        experiment = json.dumps([config, options, record["data"]["location"]], sort_keys=True)
        results = repeats[experiment, metric_name(row), config.get("early_stopping_patience") is not None]
        results.setdefault((seed, fold), (name, metric_value(row)))
    return [
        Spread(metric, _varied(list(results)), dict(results.values()), stops_early)
        for (_, metric, stops_early), results in repeats.items()
        if len(results) > 1
    ]


def _varied(seeds_and_folds: Sequence[SeedAndFold]) -> str:
    if len({fold for _, fold in seeds_and_folds}) == 1:
        return "seeds"
    if len({seed for seed, _ in seeds_and_folds}) == 1:
        return "folds"
    return "pairs of a fold and a seed"
