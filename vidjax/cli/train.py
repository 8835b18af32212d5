"""Train a model, or continue a run.

    vidjax train --config vivit/finetune --data my_videos --workdir runs/a --config.batch_size=16

The same command resumes from the last checkpoint. Ctrl-C and SIGTERM save one first.
"""

import argparse
import sys

from vidjax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    options.add_data(parser)
    parser.add_argument("--workdir", required=True, metavar="RUN", help="the folder for checkpoints and logs")


def run(arguments: argparse.Namespace) -> int:
    config = options.read_config(arguments)

    from vidjax.training.loop import train
    from vidjax.training.stopping import Stopped

    try:
        train(config, arguments.data, arguments.workdir)
    except Stopped as stop:
        print(f"Stopped by {stop} and saved. Run the same command to continue.", file=sys.stderr)
        return stop.exit_status
    return 0
