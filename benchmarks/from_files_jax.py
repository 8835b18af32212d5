"""vidjax's side of `benchmarks.from_files`: the loop of `vidjax train`, and `Model.evaluate`."""

import contextlib
import functools
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import jax
from ml_collections import ConfigDict

from benchmarks.harness import serve, timed
from vidjax.config import bind, load_config
from vidjax.data.loading import pipeline
from vidjax.data.loading.batches import BatchLoader, LoadedBatch
from vidjax.data.tensorflow_import import import_tensorflow
from vidjax.hardware import compute_dtype
from vidjax.inference.model import Model
from vidjax.tasks import Classification, MultiLabelClassification
from vidjax.training import costs, loop, optimisers
from vidjax.training.experiment import Experiment
from vidjax.training.step import Learner

HAS_TENSORFLOW = importlib.util.find_spec("tensorflow") is not None
_CLIP_FIELDS = (
    *("num_frames", "stride", "fps", "crop_size", "view_size", "resize_ratio"),
    *("scale_jitter", "crop_area", "crop_aspect", "num_clips", "num_crops"),
)


def schedule_in_threads(loader: BatchLoader) -> Generator[LoadedBatch, None, None]:
    """Stands in for `pipeline.schedule` where TensorFlow is missing, and runs as far ahead."""
    size = loader.tasks_per_batch
    num_ahead = loader.tasks_ahead + pipeline.PREFETCHED_BATCHES * size
    tasks = iter(range(loader.num_batches * size))
    scheduled: deque[Future[None]] = deque()
    with ThreadPoolExecutor(loader.num_threads) as pool, contextlib.ExitStack() as stack:
        stack.callback(loader.cancel)
        for number in range(loader.num_batches):
            for _ in range(size):
                while len(scheduled) < num_ahead and (task := next(tasks, None)) is not None:
                    scheduled.append(pool.submit(loader.run, task))
                scheduled.popleft().result()
            yield loader.take(number)


def _once(function: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the first call's result again, whatever the arguments."""
    results: list[Any] = []

    def first_result(*arguments: Any) -> Any:
        if not results:
            results.append(function(*arguments))
        return results[0]

    return first_result


class JaxSide:
    def start(self, scratch: str) -> str:
        self.scratch = Path(scratch)
        self.cache = self.scratch / "cache"
        os.environ["XDG_CACHE_HOME"] = str(self.cache)
        if HAS_TENSORFLOW:
            import_tensorflow()
        schedule = pipeline.schedule if HAS_TENSORFLOW else schedule_in_threads
        mock.patch.object(pipeline, "schedule", functools.partial(self._note_start, schedule)).start()
        # Every run here trains the same model. Like the peer, it traces and compiles only in the first.
        mock.patch.object(Learner, "jit_step", _once(Learner.jit_step)).start()
        mock.patch.object(costs, "training_flops", _once(costs.training_flops)).start()
        return jax.default_backend()

    def configure(self, config: str, evaluated_config: str, fields: dict[str, Any]) -> dict[str, Any]:
        """Returns the recipe that the peer is to follow."""
        self.config_name = config
        self.fields = fields
        self.experiment = experiment = Experiment.from_config(_load(config, fields))
        self.evaluated = Experiment.from_config(_load(evaluated_config, fields))
        return {
            "train": _clip_settings(experiment),
            "evaluate": _clip_settings(self.evaluated),
            "batch_size": experiment.batch_size,
            "num_steps": experiment.num_steps,
            "repeats": experiment.repeats,
            "clip_norm": experiment.clip_norm,
        }

    def warm_up(self, folder: str) -> dict[str, Any]:
        description, _ = self.evaluated.starting_point(("a", "b"))
        self.model = Model("model", description, description.blueprint.complete({}), None, "auto")
        first_seconds = {
            "train": self.train(folder, num_steps=2)["seconds"],
            "evaluate": self.evaluate(folder)["seconds"],
        }
        scheduler = "tf.data" if HAS_TENSORFLOW else "a thread pool in place of tf.data"
        return {
            "num_parameters": self.experiment.starting_point(("a", "b"))[0].blueprint.num_parameters,
            "first_seconds": first_seconds,
            "used": f"{jax.numpy.dtype(compute_dtype('auto'))}, {scheduler}",
            "device": jax.devices()[0].device_kind,
            "versions": f"jax {jax.__version__}",
        }

    def train(self, folder: str, num_steps: int | None = None) -> dict[str, Any]:
        config = _load(self.config_name, self.fields | {"num_steps": num_steps or self.fields["num_steps"]})
        shutil.rmtree(self.cache, ignore_errors=True)
        log: dict[str, float] = {}
        with tempfile.TemporaryDirectory(dir=self.scratch) as workdir:
            began = time.perf_counter()
            loop.train(config, folder, workdir, callbacks=[lambda _, metrics: log.update(metrics)])
            ended = time.perf_counter()
        return {
            "num_clips": config.num_steps * config.batch_size,
            "seconds": ended - self.loading_began,
            "set_up_seconds": self.loading_began - began,
            "input_wait": log["input_wait"],
        }

    def evaluate(self, folder: str) -> dict[str, Any]:
        shutil.rmtree(self.cache, ignore_errors=True)
        began = time.perf_counter()
        result = self.model.evaluate(folder, "train")
        return {
            "num_clips": len(result.examples) * self.model.description.inputs.num_views,
            "seconds": time.perf_counter() - began,
        }

    def prepare(self, folder: str) -> dict[str, Any]:
        output = str(self.scratch / "prepared")
        flags = [f"--config.{name}={value}" for name, value in {"init": None, **self.fields}.items()]
        command = [sys.executable, "-m", "vidjax", "prepare", folder, output, "--config", self.config_name]
        return {"folder": output, "seconds": timed(lambda: subprocess.run([*command, *flags], check=True))}

    def _note_start(self, schedule: Callable[[BatchLoader], Any], loader: BatchLoader) -> Any:
        self.loading_began = time.perf_counter()
        return schedule(loader)


def _load(name: str, fields: dict[str, Any]) -> ConfigDict:
    """From scratch, with one row in the log and one checkpoint, both at the end."""
    once = dict.fromkeys(("log_every", "checkpoint_every"), fields["num_steps"])
    config = load_config(name, {"init": None, "eval_every": 0, "learning_rate": 1e-4, **once, **fields})
    if config.task.factory is MultiLabelClassification:
        config.task = bind(Classification)
    if config.optimiser.factory is optimisers.lamb:  # PyTorch has no fused LAMB.
        config.optimiser = bind(optimisers.adamw)
    return config


def _clip_settings(experiment: Experiment) -> dict[str, Any]:
    inputs = vars(experiment.inputs.build())
    return {name: inputs[name] for name in _CLIP_FIELDS}


if __name__ == "__main__":
    serve(JaxSide())
