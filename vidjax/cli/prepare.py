"""Re-encode a dataset into shards that load faster.

    vidjax prepare kinetics400/train.csv k400_prepared --config vivit/kinetics400

With --config, only the size and the frames that the config reads are kept, in the order that it reads them.
OUT then serves as DATA. If it is interrupted, the same command finishes it. Files that cannot be read are
named and left out, and the exit status is then 1.
"""

import argparse
import sys
from typing import TYPE_CHECKING

from vidjax.cli import options
from vidjax.errors import UserError

if TYPE_CHECKING:
    from vidjax.data import VideoClips


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser, positional=True)
    options.add_workers(parser)
    parser.add_argument("output", metavar="OUT", help="a new folder")
    parser.add_argument(
        "--config",
        metavar="NAME_OR_FILE[:VARIANT,...]",
        help="keeps only what this config reads; --config.a.b=VALUE sets a field",
    )
    parser.add_argument("--short-side", type=int, help="larger videos shrink to this (default: 256)")
    parser.add_argument("--quality", type=int, help="as x264's CRF: lower is better and larger (default: 20)")
    parser.add_argument("--fps", type=float, help="the rate of frame folders and JPEG records (default: 25)")


def run(arguments: argparse.Namespace) -> int:
    from vidjax.data.sources import open_dataset
    from vidjax.storage import as_path
    from vidjax.workflows.prepare import Settings, prepare

    given = {name: getattr(arguments, name) for name in ("short_side", "quality", "fps")}
    given = {name: value for name, value in given.items() if value is not None}
    settings = Settings(**given, clips=_read_clips(arguments))
    dataset = open_dataset(options.read_data(arguments), "video")
    broken = prepare(dataset, as_path(arguments.output), settings, options.read_workers(arguments))
    for message in broken:
        print(f"vidjax: {message}", file=sys.stderr)
    total = sum(map(len, dataset.splits.values()))
    num_prepared = total - len(broken)
    print(f"Prepared {num_prepared} of {total} examples. Next: vidjax train --data {arguments.output} ...")
    return int(bool(broken))


def _read_clips(arguments: argparse.Namespace) -> "VideoClips | None":
    if arguments.config is None:
        if arguments.overrides:
            raise UserError(f"--config.{next(iter(arguments.overrides))} needs a --config to change.")
        return None
    if arguments.short_side is not None or arguments.fps is not None:
        raise UserError("--config decides the size and the frame rate, so leave out --short-side and --fps.")

    from vidjax.data import VideoClips
    from vidjax.training.experiment import Experiment
    from vidjax.workflows.preview import inputs_of

    inputs = inputs_of(Experiment.from_config(options.read_config(arguments)))
    if not isinstance(inputs, VideoClips):
        raise UserError(f"Only videos are prepared, and {arguments.config} takes {type(inputs).__name__}.")
    return inputs
