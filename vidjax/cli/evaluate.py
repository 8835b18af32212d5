"""Score a model on labelled data, each example exactly once.

    vidjax evaluate runs/a --data my_videos --output results

Prints the metrics as JSON. Classes are matched by name. A broken file is named and counted, never replaced.
"""

import argparse
import json
import logging

from vidjax.cli import options

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_data(parser)
    options.add_hosts(parser)
    parser.add_argument(
        "--split",
        default="val",
        help="val (default), train, test or all; with no splits, val is all that it did not train on",
    )
    parser.add_argument("--output", metavar="DIR", help="writes DIR/metrics.json and DIR/predictions.csv")


def run(arguments: argparse.Namespace) -> None:
    options.join_hosts(arguments)

    from vidjax.console import progress_bar
    from vidjax.storage import (
        as_path,
    )
    from vidjax.training.hosts import is_lead_host

    model = options.read_model(arguments)
    output = as_path(arguments.output) if arguments.output and is_lead_host() else None
    if output:
        output.mkdir(parents=True, exist_ok=True)  # Fails now, not after the work.
    with progress_bar() as progress:
        bar = progress.add_task("evaluate", total=None, status="")
        result = model.evaluate(
            options.read_data(arguments),
            arguments.split,
            lambda total: progress.update(bar, total=total, advance=1),
        )
    if output:
        result.write(output)
    if is_lead_host():
        for message in result.skipped:
            logger.warning(f"Not scored: {message}")
        print(json.dumps(result.metrics))
