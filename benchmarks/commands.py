"""The commands as users run them, from start to exit, on files of ten seconds at 340x256."""

import argparse
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import ENVIRONMENT, Job, Row, ratio, timed

# A ViViT-Ti on 8 frames of 96 pixels, scored on 4 x 3 views.
_MODEL = {"init": None, "backbone.size": "Ti", "inputs.num_frames": 8, "inputs.stride": 4}


def jobs(options: argparse.Namespace) -> Iterator[Job]:
    bench = Bench(options)
    many = 20 if options.quick else 200
    for job, count in (
        ("predict", 1),
        ("predict", many),
        ("embed", 1),
        ("embed", many),
        ("evaluate", many // 4),
    ):
        yield f"{job} {count} file{'s' * (count > 1)}", functools.partial(bench.against_script, job, count)
    yield "train on files", bench.training_rate
    yield "start-up", bench.start_up


class Bench:
    def __init__(self, options: argparse.Namespace):
        self.options, self._scratch = options, tempfile.TemporaryDirectory()
        self.folder = Path(self._scratch.name)
        self.environment = os.environ | ENVIRONMENT | {"JAX_COMPILATION_CACHE_DIR": str(self.folder / "xla")}

    def against_script(self, job: str, count: int) -> list[Row]:
        files, ours, theirs = self._files(count), self.folder / "ours.npz", self.folder / "theirs.npz"
        by_job: dict[str, list[object]] = {
            "predict": [files],
            "embed": [files, "--output", ours],
            "evaluate": ["--data", files, "--split=all"],
        }
        arguments = by_job[job]
        script = [
            self.options.peer_python,
            "-m",
            "benchmarks.peers.script",
            job,
            self._exported,
            files,
            theirs,
        ]
        self._vidjax(
            "embed" if job == "embed" else "predict",
            self._run,
            self._files(1),
            *arguments[1:] * (job == "embed"),
        )
        programs = len(self._programs())
        rounds = [
            (timed(lambda: self._vidjax(job, self._run, *arguments)), timed(lambda: self._call(*script)))
            for _ in range(self.options.rounds if count == 1 else 1)
        ]
        if job == "embed":  # The libraries round colours differently, by about one level in 255.
            assert np.corrcoef(*(np.load(file)["features"].ravel() for file in (ours, theirs)))[0, 1] > 0.99
        seconds, peer = zip(*rounds, strict=True)
        return [
            {
                "vidjax (s)": f"{statistics.median(seconds):.1f}",
                "against transformers + torchcodec": ratio(peer, seconds),
                "programs compiled": str(len(self._programs()) - programs),
            }
        ]

    def training_rate(self) -> list[Row]:
        """ViViT-Ti on 16 frames of 224 pixels: the loop, against its step on a batch in memory."""
        import jax

        from vidjax.checkpoints.run import Run
        from vidjax.config import load_config
        from vidjax.data import Example
        from vidjax.parallel import sharding
        from vidjax.training.experiment import Experiment

        steps, batch_size = (4 if self.options.quick else 12), 2 if jax.default_backend() == "cpu" else 64
        fields = {
            **_MODEL,
            "inputs.num_frames": 16,
            "inputs.crop_size": 128 if self.options.quick else 224,
            "batch_size": batch_size,
        }
        self._train("rate", fields | {"num_steps": 1 + steps, "log_every": 1})
        real = statistics.median(row["clips_per_second"] for row in Run(self.folder / "rate").metrics()[1:])
        experiment, mesh = (
            Experiment.from_config(load_config("vivit/finetune", fields)),
            sharding.make_mesh(1),
        )
        learner = experiment.learner(experiment.starting_point(("a", "b"))[0], 8)
        state, step, seconds = learner.initial_state(mesh), learner.jit_step(mesh), []
        batch = sharding.to_global(
            jax.tree.map(lambda array: np.ones(array.shape, array.dtype), learner.batch_shapes(batch_size)),
            mesh,
        )
        for _ in range(1 + steps):
            began = time.perf_counter()
            state, _ = jax.block_until_ready(step(state, batch))
            seconds.append(time.perf_counter() - began)
        synthetic, rng = batch_size / statistics.median(seconds[1:]), np.random.default_rng(0)
        paths = sorted(self._files(8).rglob("*.mp4"))
        loading = len(paths) / timed(
            lambda: [learner.inputs.sample(Example(str(path)), rng) for path in paths]
        )
        return [
            {
                "clips/s": f"{real:.2f}",
                "of the step alone": f"{real / synthetic:.0%}",
                "clips/s that one core loads": f"{loading:.0f}",
            }
        ]

    def start_up(self) -> list[Row]:
        def median(function: Callable[[], object]) -> str:
            function()
            return f"{statistics.median(timed(function) for _ in range(3)):.2f}"

        # As after a crash before the first checkpoint, and then after one.
        run, programs = self._run, len(self._programs())
        restart = timed(lambda: self._train("restarted", _MODEL | {"num_steps": 2}))
        compiled = len(self._programs()) - programs
        return [
            {
                "--help (s)": median(lambda: self._vidjax("--help")),
                "a second predict (s)": median(lambda: self._vidjax("predict", run, self._files(1))),
                "a restarted run of two steps (s)": f"{restart:.1f}",
                "programs that it compiles": str(compiled),
            }
        ]

    @functools.cached_property
    def _run(self) -> Path:
        self._train("run", _MODEL | {"num_steps": 2})
        return self.folder / "run"

    @functools.cached_property
    def _exported(self) -> Path:
        self._vidjax("export", self._run, "--format", "transformers", "--output", self.folder / "exported")
        return self.folder / "exported"

    def _train(self, name: str, fields: dict[str, object]) -> None:
        flags = (f"--config.{field}={value}" for field, value in (fields | {"eval_every": 0}).items())
        self._vidjax(
            "train",
            "--config",
            "vivit/finetune",
            *flags,
            "--data",
            self._files(8),
            "--workdir",
            self.folder / name,
        )

    def _files(self, count: int) -> Path:
        """Copies, so that nothing that is known about one file serves another."""
        from benchmarks.footage import footage_files

        folder, sources = self.folder / f"{count} files", footage_files()
        for index in range(0 if folder.exists() else count):
            (folder / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
            (folder / "ab"[index % 2] / f"{index:03}.mp4").write_bytes(
                sources[index % len(sources)].read_bytes()
            )
        return folder

    def _programs(self) -> list[Path]:
        """The train steps and forward passes in the compilation cache."""
        return [
            path
            for path in (self.folder / "xla").glob("*-cache")
            if path.name.startswith(("jit_train_step", "jit_forward"))
        ]

    def _vidjax(self, *arguments: object) -> None:
        self._call(sys.executable, "-m", "vidjax", *arguments)

    def _call(self, *arguments: object) -> None:
        result = subprocess.run(
            list(map(str, arguments)), env=self.environment, capture_output=True, text=True, check=False
        )
        if result.returncode:
            raise SystemExit(f"{arguments} failed:\n{result.stderr}")
