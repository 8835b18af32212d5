"""MLflow. Its own environment variables choose the server or the local database."""

import re
import time
from collections.abc import Mapping
from typing import Any

from vidjax.training.trackers.base import Outcome, Tracker

_STATUSES: dict[Outcome, str] = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
# A metric can be named after a table's column, and MLflow refuses these characters in a name.
_REFUSED_IN_NAMES = re.compile(r"[^\w\-. /]")


class MLflow(Tracker):
    name = "mlflow"

    def __init__(self, project: str, *, run_name: str, run_id: str | None, config: Mapping[str, Any]):
        import mlflow

        # A client of our own leaves the script's active run and experiment as they are.
        self._client = mlflow.MlflowClient()
        if run_id is None:
            experiment = self._client.get_experiment_by_name(project)
            experiment_id = (
                experiment.experiment_id if experiment else self._client.create_experiment(project)
            )
            run_id = self._client.create_run(experiment_id, run_name=run_name).info.run_id
        else:
            self._client.update_run(run_id, status="RUNNING")
        self.run_id = run_id
        self._log_config({field: str(value) for field, value in config.items()})

    def _log_config(self, config: Mapping[str, str]) -> None:
        """A parameter cannot be changed, so a resumed run's new value becomes a tag."""
        from mlflow.entities import Param, RunTag

        logged = self._client.get_run(self.run_id).data.params
        new = [Param(field, value) for field, value in config.items() if field not in logged]
        changed = [
            RunTag(f"resumed.{field}", value)
            for field, value in config.items()
            if logged.get(field, value) != value
        ]
        self._client.log_batch(self.run_id, params=new, tags=changed)

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        milliseconds = round(time.time() * 1000)
        row = [
            Metric(_REFUSED_IN_NAMES.sub("_", name), float(value), milliseconds, step)
            for name, value in metrics.items()
        ]
        self._client.log_batch(self.run_id, metrics=row)

    def finish(self, outcome: Outcome) -> None:
        self._client.set_terminated(self.run_id, _STATUSES[outcome])
