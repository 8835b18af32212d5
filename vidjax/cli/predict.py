"""Name the class of each file.

    vidjax predict runs/a clip.mp4 more_clips/

Prints the path, the class and its probability. Broken files are named on stderr, and the exit status
is then 1.
"""

import argparse
import itertools
import json
import sys

from vidjax.cli import options
from vidjax.errors import MediaError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_files(parser)
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object a line, with the five likeliest classes"
    )


def run(arguments: argparse.Namespace) -> int:
    status = 0
    for result in options.read_model(arguments).predict_each(arguments.files):
        if isinstance(result, MediaError):
            print(f"vidjax: {result}", file=sys.stderr)
            status = 1
        elif arguments.json:
            top = dict(itertools.islice(result.scores.items(), 5))
            print(
                json.dumps(
                    {"path": result.path, "prediction": result.prediction, "score": result.score, "top": top}
                ),
                flush=True,
            )
        else:
            print(f"{result.path}\t{result.prediction}\t{result.score:.4f}", flush=True)
    return status
