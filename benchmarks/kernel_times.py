"""Times a config's bfloat16 train step, with its augmentation, on the GPU, and lists where the time goes.

python -m benchmarks.kernel_times vivit/kinetics400 8 --set augment=None --largest 20
"""

import argparse
import json
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from benchmarks.gpu_steps import NUM_EXAMPLES
from benchmarks.harness import timed
from benchmarks.hlo_traffic import Program
from benchmarks.turns import sharing_the_machine
from vidjax.config import load_config
from vidjax.parallel import sharding
from vidjax.training.costs import training_flops
from vidjax.training.experiment import Experiment
from vidjax.training.planning import describe_without_data
from vidjax.training.step import Batch, Learner

_STEPS_PER_ROUND = 5
_NUM_ROUNDS = 5


def random_batch(learner: Learner, batch_size: int) -> Batch:
    rng = np.random.default_rng(0)
    shapes = learner.batch_shapes(batch_size)
    shape = shapes["inputs"].shape
    # Each example has its own contrast, or batch norm would blow up the little that tells them apart.
    brightest = rng.integers(50, 256, size=(batch_size, *[1] * (len(shape) - 1)))
    num_classes = shapes["targets"].shape[1]
    batch = {
        "inputs": rng.integers(brightest, size=shape, dtype=np.uint8),
        "targets": np.arange(num_classes) == rng.integers(max(1, num_classes), size=(batch_size, 1)),
        "recordings": np.arange(batch_size),
    }
    return {name: batch[name].astype(shape.dtype) for name, shape in shapes.items()}


def seconds_by_kernel(run: Callable[[], object]) -> Counter[tuple[str, str]]:
    """The GPU's time in each kernel, by the name of its instruction in the program and by its own."""
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            run()
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    seconds: Counter[tuple[str, str]] = Counter()
    for plane in profile.planes:
        for line in plane.lines if plane.name.startswith("/device:GPU") else ():
            for event in line.events if line.name.startswith("Stream") else ():
                seconds[dict(event.stats).get("hlo_op", ""), event.name] += event.duration_ns / 1e9
    return seconds


def _print_largest(seconds: Counter[tuple[str, str]], program: Program, count: int) -> None:
    """Kernels with the same origin and result are added up."""
    kernels = {kernel.name.replace(".", "_"): kernel for kernel in program.kernels()}
    totals: Counter[str] = Counter()
    for (instruction, name), duration in seconds.items():
        kernel = kernels.get(name) or kernels.get(instruction.replace(".", "_"))
        totals[f"{kernel.shape[:70]}  {kernel.origin[-70:]}" if kernel else name[:140]] += duration
    for group, total in totals.most_common(count):
        print(f"{1e3 * total / _STEPS_PER_ROUND:7.2f} ms  {group}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("config")
    parser.add_argument("batch_size", type=int)
    parser.add_argument("--set", nargs="+", default=[], metavar="FIELD=VALUE")
    parser.add_argument("--largest", type=int, default=0, metavar="N", help="list the N slowest kernels")
    options = parser.parse_args()
    fields = dict(text.split("=", 1) for text in options.set)

    with sharing_the_machine() as wait_for_turn:
        experiment = Experiment.from_config(load_config(options.config, {"precision": "bfloat16", **fields}))
        learner = experiment.learner(describe_without_data(experiment, None), NUM_EXAMPLES)
        mesh = sharding.make_mesh(fsdp=1)
        state = learner.initial_state(mesh)
        batch = sharding.to_global(random_batch(learner, options.batch_size), mesh)
        began = time.perf_counter()
        step = learner.jit_step(mesh).lower(state, batch).compile()
        compile_seconds = time.perf_counter() - began

        def run() -> None:
            nonlocal state
            for _ in range(_STEPS_PER_ROUND):
                state, metrics = step(state, batch)
            jax.block_until_ready(metrics)

        wait_for_turn()
        run()
        seconds = statistics.median(timed(run) for _ in range(_NUM_ROUNDS)) / _STEPS_PER_ROUND
        by_kernel = seconds_by_kernel(run)

    _print_largest(by_kernel, Program(step.as_text()), options.largest)
    row = {
        "ms a step": f"{1e3 * seconds:.1f}",
        "of those, in kernels": f"{1e3 * by_kernel.total() / _STEPS_PER_ROUND:.1f}",
        "TFLOP/s": f"{options.batch_size * training_flops(learner) / seconds / 1e12:.0f}",
        "compilation (s)": f"{compile_seconds:.0f}",
    }
    print(json.dumps(row))


if __name__ == "__main__":
    main()
