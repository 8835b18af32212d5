"""Hands each row of a run's log to its callbacks and trackers. None of them can stop training."""

import contextlib
import importlib.util
import json
import logging
import queue
import threading
from collections.abc import Callable, Mapping, Sequence
from types import TracebackType
from typing import Any

from vidjax.checkpoints.run import Run
from vidjax.errors import UserError
from vidjax.storage import absolute, write_whole
from vidjax.training.experiment import Experiment
from vidjax.training.stopping import Stopped
from vidjax.training.trackers.base import Outcome, Tracker
from vidjax.training.trackers.mlflow_runs import MLflow
from vidjax.training.trackers.weights_and_biases import WeightsAndBiases

logger = logging.getLogger(__name__)

type Callback = Callable[[int, dict[str, float]], object]

# How long the end of a run waits for a tracker to send what is left. A stopped job has little time.
_SECONDS_TO_FINISH: dict[Outcome, float] = {"finished": 120, "failed": 30, "stopped": 10}


def chosen_trackers(experiment: Experiment) -> dict[type[Tracker], str]:
    """The trackers that the config asks for, each with its project. Refuses one that is not installed."""
    projects: dict[type[Tracker], str | None] = {
        WeightsAndBiases: experiment.wandb,
        MLflow: experiment.mlflow,
    }
    chosen = {tracker: project for tracker, project in projects.items() if project is not None}
    for tracker, project in chosen.items():
        if importlib.util.find_spec(tracker.name) is None:
            raise UserError(
                f"{tracker.name}={project!r} needs an extra: pip install 'vidjax[{tracker.name}]'. "
                f"Or set {tracker.name}=None."
            )
    return chosen


class Listeners(contextlib.ExitStack):
    """Callbacks are called at once. Each tracker has a thread, so a slow server does not hold up a step."""

    def __init__(
        self,
        run: Run,
        config: Mapping[str, Any],
        trackers: Mapping[type[Tracker], str],
        callbacks: Sequence[Callback],
    ):
        super().__init__()
        self._listeners = [(_Guard(f"The callback {_name_of(each)}"), each) for each in callbacks]
        for tracker, project in trackers.items():
            thread = self.enter_context(_TrackerThread(tracker, project, run, config))
            self._listeners.append((_Guard(tracker.name), thread.put))

    def __call__(self, step: int, metrics: Mapping[str, float]) -> None:
        for guard, listener in self._listeners:
            with guard:
                listener(step, dict(metrics))  # A copy each, since a callback may change it.


class _Guard(contextlib.AbstractContextManager[None]):
    """Swallows exceptions, and warns of the first."""

    def __init__(self, name: str):
        self._name = name
        self._has_warned = False

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        if not isinstance(error, Exception):
            return False
        if not self._has_warned:
            logger.warning(
                f"{self._name} failed with {type(error).__name__}: {error}\n"
                "Training goes on, and metrics.jsonl has every row. Its later failures are not shown."
            )
        self._has_warned = True
        return True


class _TrackerThread(contextlib.AbstractContextManager["_TrackerThread"]):
    def __init__(self, tracker: type[Tracker], project: str, run: Run, config: Mapping[str, Any]):
        self._name = tracker.name
        self._rows: queue.SimpleQueue[tuple[int, dict[str, float]] | None] = queue.SimpleQueue()
        self._outcome: Outcome = "failed"
        # A daemon, so that a server that never answers cannot keep the process alive.
        self._thread = threading.Thread(target=self._send, args=(tracker, project, run, config), daemon=True)
        self._has_started = False

    def put(self, step: int, metrics: dict[str, float]) -> None:
        """The first row starts the tracker, so a command that trains nothing leaves no trace there."""
        if not self._has_started:
            self._has_started = True
            self._thread.start()
        if self._thread.is_alive():
            self._rows.put((step, metrics))

    def _send(self, tracker_class: type[Tracker], project: str, run: Run, config: Mapping[str, Any]) -> None:
        guard = _Guard(f"Logging to {self._name}")
        with guard:
            tracker = _open(tracker_class, project, run, config)
            while row := self._rows.get():
                with guard:
                    tracker.log(*row)
            tracker.finish(self._outcome)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if not self._has_started:
            return
        if error is None:
            self._outcome = "finished"
        elif isinstance(error, Stopped):
            self._outcome = "stopped"
        self._rows.put(None)
        seconds = _SECONDS_TO_FINISH[self._outcome]
        self._thread.join(seconds)
        if self._thread.is_alive():
            logger.warning(
                f"{self._name} did not answer in {seconds:g} seconds, so it may lack the last rows."
            )


def _open(tracker_class: type[Tracker], project: str, run: Run, config: Mapping[str, Any]) -> Tracker:
    """The tracker's run that this run began in `project`, or else a new one."""
    file = run.path / f"{tracker_class.name}.json"
    run_ids = json.loads(file.read_bytes()) if file.exists() else {}
    run_name = absolute(run.path).name
    tracker = tracker_class(project, run_name=run_name, run_id=run_ids.get(project), config=config)
    write_whole(file, json.dumps(run_ids | {project: tracker.run_id}, indent=1))
    return tracker


def _name_of(callback: Callback) -> str:
    return getattr(callback, "__name__", type(callback).__name__)
