"""Score a model on labelled data, each example exactly once.

    vidjax evaluate runs/a --data my_videos --output results

Prints the metrics as JSON. Classes and numeric columns are matched by name. A broken file is named and
counted, never replaced. The exit status is then 1, unless the dataset is known to lose files, like Kinetics.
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
    parser.add_argument("--num-clips", type=int, metavar="N", help="views along time (default: the model's)")
    parser.add_argument(
        "--num-crops", type=int, metavar="N", help="crops of each clip (default: the model's)"
    )
    parser.add_argument("--output", metavar="DIR", help="writes DIR/metrics.json and DIR/predictions.csv")


def run(arguments: argparse.Namespace) -> int:
    options.join_hosts(arguments)

    from vidjax.console import progress_bar
    from vidjax.evaluation.results import check_results_folder
    from vidjax.parallel.hosts import is_lead_host

    data = options.read_data(arguments)
    inputs = [path for path in (data.location, data.classes) if path]
    output = arguments.output if is_lead_host() else None
    if output:
        check_results_folder(output, inputs)  # Fails now, not after the work.
    model = options.read_model(arguments)
    with progress_bar() as progress:
        bar = progress.add_task("evaluate", total=None, status="")
        result = model.evaluate(
            data,
            arguments.split,
            lambda total: progress.update(bar, total=total, advance=1),
            num_clips=arguments.num_clips,
            num_crops=arguments.num_crops,
        )
    if output:
        result.write(output, inputs)
    is_incomplete = bool(result.skipped) and not result.skipping_is_normal
    if is_lead_host():
        for message in result.skipped:
            logger.warning(f"Not scored: {message}")
        print(json.dumps(result.metrics))
        if is_incomplete:
            num_listed = len(result.skipped) + len(result.examples)
            logger.warning(
                f"This is not the score of the whole split: {len(result.skipped)} of its {num_listed} "
                "examples could not be read. Repair them, or take them out of the data."
            )
    return 1 if is_incomplete else 0
