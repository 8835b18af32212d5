"""Turn a checkpoint into a saved model.

    vidjax convert --config vivit/kinetics400 --source google/vivit-b-16x2-kinetics400 --output models/k400

The config gives the variant and the clip shape, and the checkpoint gives the rest. Its format is recognised
from its content. The source can also be one of your own runs.
"""

import argparse

from vidjax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    parser.add_argument(
        "--source", required=True, metavar="CHECKPOINT", help="a file, a folder or a Hugging Face Hub name"
    )
    parser.add_argument("--output", required=True, metavar="MODEL", help="a new folder")
    parser.add_argument(
        "--classes", metavar="FILE", help="names for the checkpoint's outputs, one a line, in order"
    )


def run(arguments: argparse.Namespace) -> None:
    from vidjax.workflows.convert import convert

    convert(options.read_config(arguments), arguments.source, arguments.output, arguments.classes)
