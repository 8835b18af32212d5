"""The training loop."""

import contextlib
import logging
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from vidjax.checkpoints.early_stopping import is_out_of_patience
from vidjax.checkpoints.run import SCORE, Run
from vidjax.checkpoints.store import CheckpointStore, best_step
from vidjax.data.loading.batches import BatchLoader
from vidjax.data.loading.stream import BrokenFiles
from vidjax.data.loading.transfer import DeviceBatches
from vidjax.data.sources.location import DataLike
from vidjax.data.workers import Workers
from vidjax.errors import UserError
from vidjax.evaluation.findings import Findings
from vidjax.evaluation.results import evaluate
from vidjax.evaluation.scoring import Scorer, validation_advice
from vidjax.evaluation.thumbnails import Thumbnails
from vidjax.hardware import peak_flops
from vidjax.parallel import sharding
from vidjax.parallel.hosts import is_lead_host
from vidjax.parallel.out_of_memory import explaining_exhaustion
from vidjax.storage import PathLike, exclusively
from vidjax.training import costs
from vidjax.training.experiment import Experiment
from vidjax.training.job import Job, prepare
from vidjax.training.memory_advice import training_advice
from vidjax.training.monitor import Monitor
from vidjax.training.profiling import Profiler
from vidjax.training.roster import name_key
from vidjax.training.step import Metrics, TrainState
from vidjax.training.stopping import Stopped, StopRequests
from vidjax.training.trackers.listeners import Callback, Listeners, chosen_trackers

logger = logging.getLogger(__name__)

# The last validation is far below the best if its score is worse by half, or an accuracy by this much.
_LARGE_FALL = 0.1


def train(
    config: ConfigDict,
    data: DataLike,
    workdir: PathLike,
    *,
    callbacks: Sequence[Callback] = (),
    profile_steps: range = range(0),
) -> None:
    """Trains in `workdir`, or continues the run there. Raises `Stopped` after SIGTERM or Ctrl-C."""
    experiment = Experiment.from_config(config)
    trackers = chosen_trackers(experiment)
    run = Run(workdir)
    run.check_usable()
    busy = f"Another process is training in {run.path}. Stop it, or choose another --workdir."
    with exclusively(run.path, busy) if is_lead_host() else contextlib.nullcontext():
        job = prepare(experiment, data, run)
        with (
            Listeners(run, job.record["config"], trackers, callbacks) as listeners,
            explaining_exhaustion(lambda: training_advice(job.experiment, job.description, job.mesh)),
        ):
            _Loop(job, listeners, profile_steps).run()


class _Loop:
    def __init__(self, job: Job, listeners: Listeners, profile_steps: range):
        self.listeners = listeners
        self.profiler = Profiler(job.run.path / "profile", profile_steps)
        self.job = job
        self.experiment = job.experiment
        self.store = CheckpointStore(job.run.checkpoints)
        self.workers = Workers(self.experiment.num_workers)
        self.stop = StopRequests(job.mesh)
        self.broken = BrokenFiles(job.stream.max_broken_files)
        self._num_recorded_broken = 0
        self.eval_every = self.experiment.evaluation_interval(job.num_steps) if job.validation else 0
        self._check_early_stopping()
        self.evaluation_weights = job.learner.jit_evaluation_weights(job.mesh)
        self.scorer = Scorer(
            job.description,
            job.mesh,
            job.learner.dtype,
            workers=self.workers,
            memory_advice=f"That was in validation. {validation_advice(job.mesh.size)}",
        )
        self.thumbnails = Thumbnails(job.learner.inputs)
        self.saved_step, self.state = self._restore_or_initialise()
        validations = [row for row in job.run.metrics() if SCORE in row and row["step"] <= self.saved_step]
        self.store.scores = {row["step"]: row[SCORE] for row in validations}
        # What the messages show. It differs from the score where lower is better.
        self.main_metrics = {row["step"]: row[f"val_{job.learner.task.main_metric}"] for row in validations}
        self.monitor: Monitor

    def run(self) -> None:
        job = self.job
        start = self.saved_step
        self._announce(start)
        with contextlib.ExitStack() as stack:
            stack.callback(self.workers.close)
            stack.callback(self.store.close)
            stack.callback(self._record_broken_files)
            if start and self._evaluates_at(start) and start not in self.store.scores:
                # The run was stopped between this checkpoint and its evaluation.
                with self._start_reporting(start):
                    self._validate(start)
            if self._stops_early_at(start):
                # The command may have brought a lower patience than the one on record.
                if is_lead_host() and job.run.final_step(job.run.read()) != start:
                    job.run.write(job.record)
            elif start < job.num_steps:
                self._train(start, stack)
                self.store.close()
        if self._stops_early_at(self.saved_step):
            logger.info(
                f"Stopped early at step {self.saved_step} of {job.num_steps}: "
                f"{self.experiment.early_stopping_patience} validation(s) in a row brought no new best. "
                "Commands use this step; --checkpoint best takes the best one."
            )
        self._announce_scores()
        uses = "predict {} FILE" if job.learner.task.names_outputs else "train --config.init.source={} ..."
        logger.info(f"Finished {self.saved_step} steps. Next: vidjax {uses.format(job.run.path)}")

    def _train(self, start: int, stack: contextlib.ExitStack) -> None:
        job = self.job
        batches = stack.enter_context(contextlib.closing(self._batches(start)))
        stack.enter_context(self.profiler)
        train_step = job.learner.jit_step(job.mesh)
        # A step is reported once the next one is under way, so that the device never waits for the host.
        unreported: list[tuple[int, Metrics, float | None]] = []
        for step in range(start + 1, job.num_steps + 1):
            self.profiler.before(step, self.state)
            wait: float | None
            batch, wait = batches.take(lambda: all(each["loss"].is_ready() for _, each, _ in unreported))
            self.state, metrics = train_step(self.state, batch)
            if step == start + 1:
                # Until a step has run there is nothing to save, and a failure should leave nothing behind.
                jax.block_until_ready(metrics)
                stack.enter_context(self.stop)
                stack.callback(self.store.close)  # While a second SIGTERM still cannot cut the save short.
                stack.enter_context(self._start_reporting(start))
                wait = None
            unreported.append((step, metrics, wait))
            while len(unreported) > 1:
                self._report(*unreported.pop(0))

            stop_signal = self.stop.poll()
            checkpoint_is_due = self._is_due(step, self.experiment.checkpoint_every)
            if stop_signal or checkpoint_is_due or self._evaluates_at(step):
                self._report(*unreported.pop())
                self.monitor.flush()
                self._record_broken_files()
                self.store.save(step, self.state.to_items())
                self.saved_step = step
            if stop_signal:
                raise Stopped(stop_signal)
            if self._evaluates_at(step):
                self._validate(step)
            if self._stops_early_at(step):
                return

    def _check_early_stopping(self) -> None:
        patience = self.experiment.early_stopping_patience
        if patience is None:
            return
        if not self.eval_every:
            cause = "eval_every=0" if self.job.validation else "there are no validation examples to score"
            raise UserError(
                f"early_stopping_patience={patience} needs validation, but {cause}. Validate, or set "
                "early_stopping_patience=None."
            )
        earliest_stop = (patience + 1) * self.eval_every
        if earliest_stop >= self.job.num_steps:
            logger.warning(
                f"With a validation every {self.eval_every} steps, early_stopping_patience={patience} cannot "
                f"end a run of {self.job.num_steps} steps early. Lower it, or eval_every."
            )

    def _stops_early_at(self, step: int) -> bool:
        """Every host has the same scores, so they all stop together."""
        patience = self.experiment.early_stopping_patience
        return step < self.job.num_steps and is_out_of_patience(self.store.scores, step, patience)

    def _restore_or_initialise(self) -> tuple[int, TrainState]:
        job = self.job
        shapes = job.learner.sharded_shapes(job.mesh)
        if restored := self.store.restore_newest(job.run.steps(), shapes.to_items()):
            step, items = restored
            return step, shapes.with_items(items)
        pretrained = job.pretrained
        job.pretrained = {}  # Frees the host's copy, once it is on the devices.
        return 0, job.learner.initial_state(job.mesh, pretrained)

    def _batches(self, start: int) -> DeviceBatches:
        job = self.job
        experiment = self.experiment
        loader = BatchLoader(
            job.stream,
            steps=range(start, job.num_steps),
            batch_size=experiment.batch_size,
            rows=sharding.host_rows(job.mesh, experiment.batch_size),
            workers=self.workers,
        )
        return DeviceBatches(loader, job.mesh, self.broken)

    def _start_reporting(self, start: int) -> Monitor:
        job = self.job
        if is_lead_host():
            job.run.write(job.record)
        peak = peak_flops(jax.devices()[0].device_kind)
        peak_speed = peak * job.mesh.size / costs.training_flops(job.learner) if peak else None
        self.monitor = Monitor(
            job.run,
            start=start,
            num_steps=job.num_steps,
            batch_size=self.experiment.batch_size,
            peak_speed=peak_speed,
            writes=is_lead_host(),
            listener=self.listeners,
        )
        return self.monitor

    def _report(self, step: int, metrics: Metrics, input_wait: float | None) -> None:
        values: dict[str, Any] = {name: float(value) for name, value in jax.device_get(metrics).items()}
        if not all(map(math.isfinite, values.values())):
            kept = "Nothing was saved"
            if self.saved_step:
                kept = f"The checkpoint of step {self.saved_step} is intact"
            raise UserError(
                f"Training diverged: the loss or gradient is not finite at step {step} (loss "
                f"{values['loss']}). {kept}. Try a lower learning_rate, in a new --workdir."
            )
        if self.broken.messages:
            values["num_broken_files"] = len(self.broken.messages)
        self.monitor.step_done(step, values, input_wait, log=self._is_due(step, self.experiment.log_every))

    def _validate(self, step: int) -> None:
        job = self.job
        task = self.job.learner.task
        num_on_this_host = len(job.validation[jax.process_index() :: jax.process_count()])
        with self.monitor.side_task("validate", num_on_this_host) as advance:
            result = evaluate(
                self.scorer,
                self.evaluation_weights(self.state),
                task,
                job.validation,
                references=job.train,
                each_batch=self.stop.raise_if_requested,
                each_example=advance,
            )
        result.metrics.update(job.dataset.count_seen(result.examples, job.description.history))
        score = task.score(result.metrics)
        self.store.scores[step] = score
        self.main_metrics[step] = result.metrics[task.main_metric]
        scalars = {f"val_{name}": value for name, value in result.metrics.items() if not np.ndim(value)}
        self.monitor.write(step, {SCORE: score, **scalars})
        self.monitor.flush()
        if is_lead_host():
            Findings.of(result, self.thumbnails, f"Validation at step {step}").write(job.run.findings_file)
        for message in result.skipped:
            logger.warning(f"Not scored: {message}")
        logger.info(
            f"step {step}: validation {task.main_metric} {self.main_metrics[step]:.4f} on "
            f"{len(result.examples)} examples"
        )

    def _record_broken_files(self) -> None:
        """Resuming accepts other content in these files alone, since they are to be repaired."""
        job = self.job
        messages = self.broken.messages
        if len(messages) > self._num_recorded_broken and job.run.exists():
            broken = {name_key(item): messages[item.path] for item in job.train if item.path in messages}
            job.run.add_broken_files(jax.process_index(), broken)
            self._num_recorded_broken = len(messages)

    def _is_due(self, step: int, interval: int) -> bool:
        return step % interval == 0 or step == self.job.num_steps

    def _evaluates_at(self, step: int) -> bool:
        return self.eval_every > 0 and self._is_due(step, self.eval_every)

    def _announce_scores(self) -> None:
        scores = self.store.scores
        best = best_step(scores, scores)
        if best is None:
            return
        last = max(scores)
        last_value = self.main_metrics[last]
        best_value = self.main_metrics[best]
        logger.info(
            f"Validation {self.job.learner.task.main_metric}: last {last_value:.4f} at step {last}, best "
            f"{best_value:.4f} at step {best}."
        )
        fall = scores[best] - scores[last]
        is_accuracy = 0 <= scores[best] <= 1  # An error has the units of its data, and a negative score.
        if fall > abs(scores[best]) / 2 or (is_accuracy and fall >= _LARGE_FALL):
            comparison = "far below" if last_value < best_value else "far above"
            logger.warning(
                f"The last validation is {comparison} the best ({last_value:.4f} against {best_value:.4f}). "
                "Commands use the last checkpoint; --checkpoint best takes the other, whose score on this "
                "split is too high since this split picked it."
            )

    def _announce(self, start: int) -> None:
        job = self.job
        outputs = "numeric column(s)" if job.dataset.has_values else "classes"
        logger.info(
            f"{len(job.train)} training and {len(job.validation)} validation examples in "
            f"{len(job.description.class_names)} {outputs}; {job.learner.blueprint.num_parameters:,} "
            f"parameters; {job.num_steps} steps of {self.experiment.batch_size} in {job.learner.dtype} on "
            f"{job.mesh.size} x {jax.devices()[0].device_kind} (fsdp {job.mesh.shape['fsdp']})."
        )
        if job.learner.lora_rank is not None:
            trainable, _ = job.learner.freezing.split(job.learner.shapes.weights)
            num_trainable = sum(array.size for array in trainable.values())
            logger.info(f"LoRA trains {num_trainable:,} parameters, in the adapters and the new parts.")
        if start:
            logger.info(f"Resuming from step {start}.")
