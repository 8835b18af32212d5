"""Arguments that several commands share."""

import argparse
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from vidjax.errors import UserError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from vidjax.inference import Model

_OVERRIDE = "--config."


def split_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Takes `--config.a.b=value` and `--config.a.b value` out of the arguments."""
    rest, overrides = [], {}
    remaining = iter(argv)
    for argument in remaining:
        if not argument.startswith(_OVERRIDE):
            rest.append(argument)
            continue
        field, has_value, value = argument.removeprefix(_OVERRIDE).partition("=")
        if not has_value and (value := next(remaining, "--")).startswith("--"):
            raise UserError(f"{argument} needs a value, as in {argument}=VALUE.")
        overrides[field] = value
    return rest, overrides


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        required=True,
        metavar="NAME_OR_FILE[:VARIANT,...]",
        help="a shipped config (see `vidjax configs`) or a Python file; --config.a.b=VALUE sets a field",
    )


def read_config(arguments: argparse.Namespace) -> "ConfigDict":
    from vidjax.config import load_config

    return load_config(arguments.config, arguments.overrides)


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        required=True,
        help="a folder with a subfolder for each class, or with train/ and val/ of those",
    )


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run directory or a saved model")
    parser.add_argument("--checkpoint", default="last", help="of a run: last (default), best, or a step")
    parser.add_argument("--batch-size", type=int, help="views in one batch; it does not change the results")
    parser.add_argument(
        "--precision",
        choices=("auto", "float32", "bfloat16"),
        default="auto",
        help="auto is bfloat16 on TPUs and recent GPUs",
    )
    parser.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="MODULE",
        help="let the model import its classes from this module",
    )


def read_model(arguments: argparse.Namespace) -> "Model":
    from vidjax.inference import load

    if arguments.trust:
        sys.path.append("")  # As with `python -m`, a module in the current folder can be named.
    return load(
        arguments.model,
        checkpoint=arguments.checkpoint,
        batch_size=arguments.batch_size,
        precision=arguments.precision,
        trusted_modules=arguments.trust,
    )


def add_files(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE_OR_FOLDER", help="folders are searched at any depth"
    )
