"""Estimate a run's size and memory, with no data and no accelerator.

    vidjax plan --config vivit/kinetics400:L --accelerator h100 --devices 8

If it will not fit, it says what to change, and the exit status is 1.
With --compile, the accelerator's real compiler builds the train step and the evaluation pass, and decides.
"""

import argparse
import sys
from typing import TYPE_CHECKING

from vidjax.cli import options
from vidjax.errors import UserError, suggest

if TYPE_CHECKING:
    from vidjax.training.planning import Layout, Planner


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    parser.add_argument("--accelerator", default="h100", help="such as h100 (default), a100-40gb, v5e or cpu")
    parser.add_argument(
        "--memory", type=float, metavar="GB", help="of each device, in place of the accelerator's own"
    )
    parser.add_argument("--devices", type=int, default=1, help="over all hosts (default: 1)")
    parser.add_argument(
        "--classes", type=int, help="the head's outputs (default: 400, or the task's own number)"
    )
    parser.add_argument(
        "--compile",
        action="store_true",
        help="compile for the accelerator, which need not be here; needs the `compile` extra, or `tpu`",
    )


def run(arguments: argparse.Namespace) -> int:
    import jax

    from vidjax.hardware import ACCELERATORS
    from vidjax.training import costs
    from vidjax.training.experiment import Experiment
    from vidjax.training.planning import Planner, describe_without_data

    jax.config.update("jax_platforms", "cpu")  # Planning neither needs nor claims an accelerator.

    if arguments.accelerator.lower() not in ACCELERATORS:
        raise UserError(
            f"--accelerator {arguments.accelerator} is unknown. "
            f"{suggest(arguments.accelerator, ACCELERATORS)}"
        )
    if min(arguments.devices, arguments.memory or 1) <= 0:
        raise UserError("--devices and --memory must be positive.")
    if arguments.compile and arguments.accelerator.lower() == "cpu":
        raise UserError("--compile is for GPUs and TPUs. To try a config on a CPU, train it.")
    accelerator = ACCELERATORS[arguments.accelerator.lower()]
    if arguments.memory:
        accelerator = accelerator._replace(memory=arguments.memory * 1e9)
    experiment = Experiment.from_config(options.read_config(arguments))
    description = describe_without_data(experiment, arguments.classes)
    planner = Planner(experiment, description, accelerator, arguments.devices)
    learner = planner.learner
    layout = planner.layout
    memory = planner.memory(planner.layout)
    print(
        f"parameters        {learner.blueprint.num_parameters:,} ({len(learner.task.output_names)} outputs)"
    )
    print(f"input             {learner.inputs.shape}, {learner.dtype}")
    print(
        f"forward           {costs.forward_flops(learner) / 1e9:,.1f} GFLOPs an example (a multiply-add is "
        "two)"
    )
    print(
        f"train step        {costs.training_flops(learner) * experiment.batch_size / 1e12:,.2f} TFLOPs at "
        f"batch {experiment.batch_size}"
    )
    print(
        f"mesh              data {arguments.devices // layout.fsdp} x fsdp {layout.fsdp}, of "
        f"{arguments.accelerator}"
    )
    _print_memory("estimated", {**memory, "total": planner.total(layout)})
    if arguments.compile:
        return _judge_by_compiler(planner)
    return _judge_by_estimate(planner)


def _judge_by_estimate(planner: "Planner") -> int:
    _print_usable(planner)
    if planner.fits(planner.layout):
        print("It fits.")
        return 0
    remedy = planner.remedy(planner.budget)
    advice = _advice(planner, remedy, planner.total(remedy)) if remedy else planner.last_resort()
    print(f"It does not fit. {advice}")
    return 1


def _judge_by_compiler(planner: "Planner") -> int:
    from vidjax.evaluation.scoring import validation_advice
    from vidjax.workflows.compiling import compiled_memory, compiled_remedy

    sys.stdout.flush()  # Compiling takes a minute or so.
    step = compiled_memory(planner, planner.layout, "train step")
    evaluation = compiled_memory(planner, planner.layout, "evaluation pass")
    _print_memory("compiled", {"train step": step.total, "evaluation": evaluation.total})
    _print_usable(planner)
    for program, memory in {"train step": step, "evaluation pass": evaluation}.items():
        if not memory.used_triton and planner.accelerator.gpu:
            print(
                f"The {program}'s figure is with cuBLAS matmuls: XLA needs a device to tile its Triton ones."
            )

    if step.total > planner.budget:
        found = compiled_remedy(planner, step.total)
        print(f"It does not fit. {_advice(planner, *found) if found else planner.last_resort()}")
        return 1
    if evaluation.total > planner.budget and planner.experiment.eval_every != 0:
        print(f"It does not fit, because of validation. {validation_advice(planner.num_devices)}")
        return 1
    print("It fits.")
    return 0


def _print_memory(source: str, sizes: dict[str, float]) -> None:
    print(f"memory on each device, {source}")
    for use, size in sizes.items():
        print(f"  {use:<14}{size / 1e9:>8.2f} GB")


def _print_usable(planner: "Planner") -> None:
    whole = planner.accelerator.memory
    print(
        f"  {'usable':<14}{planner.budget / 1e9:>8.2f} GB ({planner.budget / whole:.0%} of {whole / 1e9:g})"
    )


def _advice(planner: "Planner", remedy: "Layout", total: float) -> str:
    return f"With {planner.flags(remedy)} it takes {total / 1e9:.2f} GB, for the same batch."
