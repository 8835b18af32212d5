"""Draw exactly what the model will see, with its labels.

    vidjax preview --config vivit/finetune --data my_videos --output preview.png

A PNG has a row for each clip and a column for each frame. A GIF plays the clips side by side.
"""

import argparse

from vidjax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    options.add_data(parser)
    parser.add_argument(
        "--output", default="preview.png", help="a .png, .jpg or .gif file (default: %(default)s)"
    )
    parser.add_argument(
        "--split",
        default="train",
        help="train (default) shows an augmented batch; another shows evaluation's views",
    )
    parser.add_argument(
        "--step", type=int, default=1, help="the training step whose batch is shown (default: 1)"
    )
    parser.add_argument("--count", type=int, default=8, help="clips to show (default: 8)")


def run(arguments: argparse.Namespace) -> None:
    from vidjax.workflows.preview import preview

    preview(
        options.read_config(arguments),
        options.read_data(arguments),
        arguments.output,
        split=arguments.split,
        step=arguments.step,
        count=arguments.count,
    )
    print(f"Wrote {arguments.output}.")
