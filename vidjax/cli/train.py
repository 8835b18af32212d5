"""Train a model, or continue a run.

    vidjax train --config vivit/finetune --data my_videos --workdir runs/a --config.batch_size=16

The same command resumes from the last checkpoint. Ctrl-C and SIGTERM save one first.
"""

import argparse
import sys

from vidjax.cli import options
from vidjax.training import early_exit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    options.add_data(parser)
    parser.add_argument("--workdir", required=True, metavar="RUN", help="the folder for checkpoints and logs")
    parser.add_argument(
        "--sweep",
        metavar="NAME",
        help="trains each run of a sweep in a folder inside RUN: folds, seeds, or one of the config's",
    )
    parser.add_argument(
        "--profile",
        type=_steps,
        default=range(0),
        metavar="FIRST:LAST",
        help="captures a profile of these steps in RUN/profile",
    )
    options.add_trust(parser)
    options.add_hosts(parser)


def _steps(text: str) -> range:
    first, _, last = text.partition(":")
    if not (first.isdecimal() and last.isdecimal() and 1 < int(first) <= int(last)):
        raise argparse.ArgumentTypeError(
            "give two steps, as in 10:15. Step 1 is mostly compilation, so start after it"
        )
    return range(int(first), int(last) + 1)


def run(arguments: argparse.Namespace) -> int:
    with early_exit.on_stop_signals():
        return _train(arguments)


def _train(arguments: argparse.Namespace) -> int:
    from vidjax.parallel import launchers

    options.join_hosts(arguments)
    if not arguments.detect_cluster and arguments.num_processes is None:
        launchers.check_unjoined_task(arguments.workdir)
    arguments.overrides = options.read_overrides(arguments)
    config = options.read_config(arguments)
    data = options.read_data(arguments)

    from vidjax.training.loop import train
    from vidjax.training.stopping import Stopped
    from vidjax.workflows.sweeps import train_sweep

    try:
        if arguments.sweep:
            train_sweep(arguments.config, arguments.sweep, arguments.overrides, data, arguments.workdir)
        else:
            train(config, data, arguments.workdir, profile_steps=arguments.profile)
    except Stopped as stop:
        print(f"Stopped by {stop} and saved. Run the same command to continue.", file=sys.stderr)
        return stop.exit_status
    return 0
