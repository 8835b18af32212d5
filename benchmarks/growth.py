"""Time and memory at ten times the frames, inputs, files or classes."""

import argparse
import functools
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Job, Row, Side, serve, timed

# For each row: what `Growth` measures, its arguments, and the smaller size.
_ROWS: dict[str, tuple[str, dict[str, str], int]] = {
    "frames, vivit 1": ("gradient", {"model": "vivit"}, 8),
    "frames, morphmlp": ("gradient", {"model": "morphmlp"}, 8),
    "frames, r3d": ("gradient", {"model": "r3d"}, 8),
    "inputs, perceiver": ("gradient", {"model": "perceiver"}, 196_608),
    "files in a table": ("listing", {}, 10_000),
    "classes in an evaluation": ("scoring", {}, 400),
}


def jobs(options: argparse.Namespace) -> Iterator[Job]:
    for name, row in _ROWS.items():
        if not (options.quick and row[0] == "gradient" and "perceiver" not in name):
            yield f"growth: {name}", functools.partial(_compare, *row)


def _compare(method: str, arguments: dict[str, str], size: int) -> list[Row]:
    with Side(sys.executable, "benchmarks.growth") as side:
        small, large = (side.call(method, size=count, **arguments) for count in (size, 10 * size))
    factors = {name: f"{large[name] / small[name]:.1f}x" for name in small}
    return [
        {
            "from": f"{size:,}",
            "to": f"{10 * size:,}",
            **factors,
            "at the larger": f"{large['time']:.2g} s, {large['memory'] / 1e9:.2g} GB",
        }
    ]


class Growth:
    def gradient(self, model: str, size: int) -> dict[str, float]:
        """Of a backbone, with XLA's count of its working memory. The Perceiver is two cross-attends alone."""
        import jax

        from cvrl_jax import R3D
        from morphmlp_jax import MorphMLP
        from perceiver_jax import Patches, Perceiver
        from vidjax.model.blueprint import Blueprint
        from vidjax.model.calls import Call
        from vidjax.training.costs import count_flops
        from vivit_jax import ViViT

        shape = (size // 256**2, 256, 256, 3) if model == "perceiver" else (size, 112, 112, 3)
        backbone = {
            "vivit": Call(ViViT, {"size": "S", "depth": 3}),
            "morphmlp": Call(MorphMLP, {"depths": (1, 1, 1, 1)}),
            "r3d": Call(R3D, {"depth": 14}),
            "perceiver": Call(
                Perceiver, {"modality": Call(Patches), "num_cross_attends": 2, "num_towers": 0}
            ),
        }[model]
        blueprint, rng = (
            Blueprint(lambda rngs: backbone.build(input_shape=shape, rngs=rngs)),
            np.random.default_rng(0),
        )
        weights = {
            name: rng.uniform(0, 0.02, array.shape).astype("f") for name, array in blueprint.shapes.items()
        }
        arguments = jax.device_put((weights, rng.standard_normal((1, *shape), "f")))

        def total(weights: Any, clip: jax.Array) -> jax.Array:
            return blueprint.assemble(weights, jax.random.key(0))(clip).sum()

        gradient = jax.jit(jax.grad(total)).lower(*arguments).compile()
        memory: Any = gradient.memory_analysis()
        # The Perceiver's work for each input is in the softmax, not in products.
        arithmetic = size if model == "perceiver" else count_flops(total, *arguments)
        seconds = min(timed(lambda: jax.block_until_ready(gradient(*arguments))) for _ in range(2))
        return {
            "arithmetic": arithmetic,
            "time": seconds,
            "memory": memory.temp_size_in_bytes,
        }

    def listing(self, size: int) -> dict[str, float]:
        """Reading a table of videos, and holding out a fifth."""
        from vidjax.data.sources import open_dataset

        with tempfile.TemporaryDirectory() as folder:
            for index in range(size):
                Path(folder, f"{index}.mp4").touch()
            table = Path(folder, "videos.csv")
            table.write_text(
                "path,label\n" + "".join(f"{index}.mp4,class {index % 400}\n" for index in range(size))
            )
            return _on_host(size, lambda: open_dataset(table, "video").train_and_validation())

    def scoring(self, size: int) -> dict[str, float]:
        """The metrics and predictions.csv of 2,000 examples."""
        from vidjax.data import Example
        from vidjax.evaluation.results import Evaluation
        from vidjax.storage import (
            as_path,
        )
        from vidjax.tasks import Classification

        task = Classification(class_names=Classification.numbered_classes(size))
        examples = [Example(f"{index}.mp4", (str(index % size),)) for index in range(2000)]
        outputs = np.random.default_rng(0).standard_normal((len(examples), size), "f")

        def score() -> None:
            metrics = task.metrics(outputs, np.stack([task.target(example) for example in examples]))
            with tempfile.TemporaryDirectory() as folder:
                Evaluation(task, examples, outputs, [], metrics).write(as_path(folder))

        return _on_host(size, score)


def _on_host(size: int, work: Callable[[], object]) -> dict[str, float]:
    work()  # What it imports must not count.
    tracemalloc.start()
    work()
    memory = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {"arithmetic": size, "time": timed(work), "memory": memory}


if __name__ == "__main__":
    serve(Growth())
