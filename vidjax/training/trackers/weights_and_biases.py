"""Weights & Biases. Its own environment variables choose the account, and whether it is offline."""

from collections.abc import Mapping
from typing import Any

from vidjax.training.trackers.base import Outcome, Tracker


class WeightsAndBiases(Tracker):
    name = "wandb"

    def __init__(self, project: str, *, run_name: str, run_id: str | None, config: Mapping[str, Any]):
        import wandb

        entity, _, project = project.rpartition("/")
        self._run = wandb.init(
            entity=entity or None,
            project=project,
            name=run_name,
            id=run_id,
            resume="allow",
            reinit="create_new",  # The script may have a run of its own, and a sweep has several.
            settings=wandb.Settings(console="off", quiet=True),
        )
        self.run_id = self._run.id
        self._run.config.update(dict(config), allow_val_change=True)
        # The service drops a row whose own step is not above the last, so ours is logged as a metric.
        self._run.define_metric("*", step_metric="step")

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        self._run.log({"step": step, **metrics})

    def finish(self, outcome: Outcome) -> None:
        if outcome == "stopped":
            self._run.mark_preempting()
        self._run.finish(exit_code=int(outcome != "finished"))
