"""What XLA's CUDA compiler makes of a bfloat16 train step for an H100. These are counts, and need no GPU.

To see where one config's traffic goes, in an environment with the `compile` extra:

    JAX_PLATFORMS=cpu python -m benchmarks.gpu_steps vivit/kinetics400 8 --set augment=None --largest 20
"""

import argparse
import functools
import json
import os
import subprocess
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from benchmarks.harness import Job, Row
from benchmarks.hlo_traffic import Kernel, Program

# Each config, with the batch that one GPU takes.
STEPS = {
    "vivit/kinetics400": 8,
    "vivit/kinetics400:factorised_encoder": 8,
    "vivit/kinetics400:fast": 8,
    "perceiver/imagenet": 8,
    "morphmlp/kinetics400": 16,
    "cvrl/pretrain_kinetics400": 16,
}
NUM_EXAMPLES = 240_000  # Only the schedule's constants depend on it.


def jobs(options: argparse.Namespace) -> Iterator[Job]:
    for config, batch_size in list(STEPS.items())[: 1 if options.quick else None]:
        yield f"h100 counts: {config}", functools.partial(_row, options.compiler_python, config, batch_size)


def _row(python: str, config: str, batch_size: int) -> list[Row]:
    command = [python, "-m", "benchmarks.gpu_steps", config, str(batch_size)]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    return [json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)]


def compile_step(config: str, batch_size: int, fields: Mapping[str, object]) -> tuple[str, float, int]:
    """The program's text, the step's FLOPs, and the bytes that it holds."""
    from vidjax.config import load_config
    from vidjax.hardware import ACCELERATORS
    from vidjax.training.costs import training_flops
    from vidjax.training.experiment import Experiment
    from vidjax.training.planning import describe_without_data
    from vidjax.workflows.absent_devices import GPU_COMPILER_OPTIONS, absent_mesh

    experiment = Experiment.from_config(load_config(config, {"precision": "bfloat16", **fields}))
    with absent_mesh(ACCELERATORS["h100"]) as mesh:
        learner = experiment.learner(describe_without_data(experiment, None), NUM_EXAMPLES)
        lowered = learner.jit_step(mesh).lower(learner.sharded_shapes(mesh), learner.batch_shapes(batch_size))
        # Without a device, XLA cannot tune its Triton matmuls, so they are left to cuBLAS.
        compiled = lowered.compile(GPU_COMPILER_OPTIONS | {"xla_gpu_enable_triton_gemm": False})
    memory = compiled.memory_analysis()
    held_bytes = memory.temp_size_in_bytes + memory.argument_size_in_bytes
    return compiled.as_text(), batch_size * training_flops(learner), held_bytes


def gigabytes(kernels: list[Kernel], *, in_matmuls: bool) -> float:
    return sum(each.launches * each.num_bytes for each in kernels if each.is_matmul == in_matmuls) / 1e9


def _print_largest(kernels: list[Kernel], count: int) -> None:
    """Outside matmuls. Kernels with the same origin and result are added up."""
    totals: Counter[tuple[str, str]] = Counter()
    launches: Counter[tuple[str, str]] = Counter()
    for kernel in kernels:
        if not kernel.is_matmul:
            group = (kernel.shape, kernel.origin or kernel.name.partition(".")[0])
            totals[group] += round(kernel.launches * kernel.num_bytes)
            launches[group] += round(kernel.launches)
    for (shape, origin), total in totals.most_common(count):
        print(f"{total / 1e9:6.2f} GB {launches[shape, origin]:5} x {shape[:90]}  {origin[-90:]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("config")
    parser.add_argument("batch_size", type=int)
    parser.add_argument("--set", nargs="+", default=[], metavar="FIELD=VALUE")
    parser.add_argument("--largest", type=int, default=0, metavar="N", help="list the N largest movers")
    parser.add_argument("--hlo", type=Path, help="write the program's text here")
    options = parser.parse_args()
    fields = dict(text.split("=", 1) for text in options.set)
    text, flops, held_bytes = compile_step(options.config, options.batch_size, fields)
    if options.hlo:
        options.hlo.write_text(text)
    program = Program(text)
    kernels = list(program.kernels())
    _print_largest(kernels, options.largest)
    row = {
        "batch": str(options.batch_size),
        "TFLOPs": f"{flops / 1e12:.1f}",
        "kernels": f"{sum(kernel.launches for kernel in kernels):,.0f}",
        "branches": f"{program.num_branches():.0f}",
        "GB moved by matmuls": f"{gigabytes(kernels, in_matmuls=True):.1f}",
        "GB moved by all else": f"{gigabytes(kernels, in_matmuls=False):.1f}",
        "GB held": f"{held_bytes / 1e9:.1f}",
    }
    print(json.dumps(row))


if __name__ == "__main__":
    main()
