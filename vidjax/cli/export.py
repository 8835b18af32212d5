"""Write a model for use without vidjax.

    vidjax export runs/a --format stablehlo --output model.stablehlo
    vidjax export runs/a --format transformers --output my_vivit

StableHLO takes any number of uint8 views and gives their logits; `jax.export.deserialize` opens it. A name
that ends in .mlir gets the text form. The transformers folder is for ViViT's Model 1.
"""

import argparse

from vidjax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser, to_run=False)
    parser.add_argument(
        "--format", required=True, choices=("stablehlo", "transformers"), help="what to write"
    )
    parser.add_argument(
        "--output", required=True, metavar="PATH", help="a new file, or a new folder for transformers"
    )


def run(arguments: argparse.Namespace) -> None:
    options.read_model(arguments).export(arguments.output, arguments.format)
    print(f"Wrote {arguments.output}.")
