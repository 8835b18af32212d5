"""Estimate a run's size and memory, with no data and no accelerator.

    vidjax plan --config vivit/kinetics400:L --accelerator h100 --devices 8

If it will not fit, it says what to change, and the exit status is 1.
"""

import argparse
from typing import TYPE_CHECKING

from vidjax.cli import options
from vidjax.errors import UserError, suggest

if TYPE_CHECKING:
    from vidjax.training.planning import Planner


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


def run(arguments: argparse.Namespace) -> int:
    from vidjax.hardware import ACCELERATORS
    from vidjax.training import costs
    from vidjax.training.experiment import Experiment
    from vidjax.training.planning import USABLE_SHARE, Planner

    if arguments.accelerator.lower() not in ACCELERATORS:
        raise UserError(
            f"--accelerator {arguments.accelerator} is unknown. "
            f"{suggest(arguments.accelerator, ACCELERATORS)}"
        )
    if min(arguments.devices, arguments.memory or 1) <= 0:
        raise UserError("--devices and --memory must be positive.")
    accelerator = ACCELERATORS[arguments.accelerator.lower()]
    if arguments.memory:
        accelerator = accelerator._replace(memory=arguments.memory * 1e9)
    experiment = Experiment.from_config(options.read_config(arguments))
    planner = Planner(experiment, accelerator, arguments.devices, arguments.classes)
    learner, layout, memory = planner.learner, planner.layout, planner.memory(planner.layout)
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
    print("memory on each device, estimated")
    for use, size in {**memory, "total": sum(memory.values())}.items():
        print(f"  {use:<14}{size / 1e9:>8.2f} GB")
    print(
        f"  {'usable':<14}{planner.budget / 1e9:>8.2f} GB ({USABLE_SHARE:.0%} of "
        f"{accelerator.memory / 1e9:g})"
    )
    print("It fits." if planner.fits(layout) else f"It does not fit. {_advice(planner)}")
    return int(not planner.fits(layout))


def _advice(planner: "Planner") -> str:
    remedy = next(planner.remedies(), None)
    if remedy is None and planner.learner.task.needs_whole_batch:
        return "This task cannot accumulate, and remat is not enough: use more devices or a smaller batch."
    if remedy is None:
        return "Even one example at a time is too much: use more devices, a smaller clip or a smaller model."
    flags = [
        f"--config.{name}={value}"
        for name, value in remedy._asdict().items()
        if value != getattr(planner.layout, name)
    ]
    total = sum(planner.memory(remedy).values())
    return f"With {' '.join(flags)} it takes {total / 1e9:.2f} GB, for the same batch."
