"""Turn a checkpoint into a saved model.

    vidjax convert --config vivit/kinetics400 --source google/vivit-b-16x2-kinetics400 --output models/k400

The checkpoint gives whatever you do not set. For another project's weights the config gives the clip shape;
one of your own runs keeps its own. The format is recognised from the content.
"""

import argparse

from vidjax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    parser.add_argument(
        "--source", required=True, metavar="CHECKPOINT", help="a file, a folder or a Hugging Face Hub name"
    )
    parser.add_argument(
        "--checkpoint",
        metavar="NAME",
        help="of a run: last (default), best, or a step; of a file with several sets of weights: one's name",
    )
    options.add_trust(parser)
    parser.add_argument("--output", required=True, metavar="MODEL", help="a new folder")
    parser.add_argument(
        "--classes", metavar="FILE", help="names for the checkpoint's outputs, one a line, in order"
    )


def run(arguments: argparse.Namespace) -> None:
    from vidjax.workflows.convert import convert

    arguments.overrides = options.read_overrides(arguments)
    if arguments.checkpoint:
        arguments.overrides["init.checkpoint"] = arguments.checkpoint
    convert(options.read_config(arguments), arguments.source, arguments.output, arguments.classes)
