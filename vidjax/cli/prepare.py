"""Re-encode a dataset into shards that load faster.

    vidjax prepare kinetics400/train.csv k400_prepared

OUT then serves as DATA. If it is interrupted, the same command finishes it. Files that cannot be read are
named and left out, and the exit status is then 1.
"""

import argparse
import sys

from vidjax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser, positional=True)
    options.add_workers(parser)
    parser.add_argument("output", metavar="OUT", help="a new folder")
    parser.add_argument("--short-side", type=int, help="larger videos shrink to this (default: 256)")
    parser.add_argument("--quality", type=int, help="x264's CRF: lower is better and larger (default: 20)")
    parser.add_argument("--fps", type=float, help="the rate of frame folders and JPEG records (default: 25)")


def run(arguments: argparse.Namespace) -> int:
    from vidjax.data.sources import open_dataset
    from vidjax.storage import as_path
    from vidjax.workflows.prepare import Settings, prepare

    given = {name: getattr(arguments, name) for name in ("short_side", "quality", "fps")}
    settings = Settings(**{name: value for name, value in given.items() if value is not None})
    dataset = open_dataset(options.read_data(arguments), "video")
    broken = prepare(dataset, as_path(arguments.output), settings, options.read_workers(arguments))
    for message in broken:
        print(f"vidjax: {message}", file=sys.stderr)
    total = sum(map(len, dataset.splits.values()))
    num_prepared = total - len(broken)
    print(f"Prepared {num_prepared} of {total} examples. Next: vidjax train --data {arguments.output} ...")
    return int(bool(broken))
