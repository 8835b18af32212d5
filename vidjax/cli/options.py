"""Arguments that several commands share."""

import argparse
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from vidjax.errors import UserError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from vidjax.data.sources.location import Data
    from vidjax.data.workers import Workers
    from vidjax.inference.model import Model

_OVERRIDE = "--config."


def split_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Takes `--config.a.b=value` and `--config.a.b value` out of the arguments."""
    rest = []
    overrides = {}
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


def add_data(
    parser: argparse.ArgumentParser, *, positional: bool = False, instead: str | None = None
) -> None:
    about = "a folder, an annotation file, a record pattern or tfds:NAME"
    if positional:
        parser.add_argument("data", metavar="DATA", help=about)
    else:
        parser.add_argument("--data", required=not instead, help=instead or about)
    group = parser.add_argument_group("for data that does not say it itself")
    group.add_argument(
        "--data-root",
        metavar="DIR",
        help="where the media is, if not beside the annotations; TFDS's data_dir",
    )
    group.add_argument(
        "--data-format",
        metavar="NAME",
        help="folders, images, frames, frames_offset or multi_label, where it is ambiguous",
    )
    group.add_argument(
        "--data-classes", metavar="FILE", help="names for numeric labels: a list, a table, JSON or YAML"
    )
    group.add_argument(
        "--data-label-column",
        metavar="NAME",
        help="the column or feature that holds the label, or several numeric columns, as in speed,angle",
    )
    group.add_argument(
        "--data-numeric",
        action="store_true",
        default=None,
        help="labels are numbers, not classes; a Regression task implies it",
    )
    group.add_argument("--data-label-offset", metavar="N", type=int, help="subtracted from numeric labels")
    group.add_argument(
        "--data-fold", metavar="K", type=int, help="validates on this fold; UCF101 and HMDB51 have their own"
    )
    group.add_argument("--data-folds", metavar="N", type=int, help="how many folds there are (default: 5)")
    group.add_argument(
        "--data-group-pattern",
        metavar="REGEX",
        help="files whose paths match it alike, as with 'subject(\\d+)', stay on one side of a split",
    )
    group.add_argument(
        "--data-pattern", metavar="TEXT", help="AudioSet's file names, as in 'Y{id}_{start}.wav'"
    )
    _add_table_options(parser)


def _add_table_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a table whose columns or encoding are not recognised")
    columns = {
        "path": "each file's path or id",
        "start": "where a segment starts",
        "end": "where a segment ends",
        "duration": "a segment's length",
        "split": "train, val or test",
        "group": "what stays on one side of a split, such as a subject or camera",
    }
    for role, meaning in columns.items():
        group.add_argument(f"--data-{role}-column", metavar="NAME", help=f"the column that holds {meaning}")
    group.add_argument("--data-ignore-columns", metavar="NAME,...", help="columns to leave out")
    group.add_argument(
        "--data-time-unit",
        metavar="UNIT",
        help="seconds (default), milliseconds, minutes or frames, for columns whose names give no unit",
    )
    group.add_argument(
        "--data-encoding", metavar="NAME", help="of annotation and class files, such as gbk or shift_jis"
    )


def read_data(arguments: argparse.Namespace) -> "Data":
    from vidjax.data.sources.location import Data

    given = {
        name.removeprefix("data_"): value
        for name, value in vars(arguments).items()
        if name.startswith("data_") and value is not None
    }
    return Data(arguments.data, **given)


def add_model(parser: argparse.ArgumentParser, *, to_run: bool = True) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a run directory, or a saved model's folder or Hub name"
    )
    parser.add_argument(
        "--checkpoint",
        default="last",
        help="of a run: last (default), best, or a step; add :raw for the weights behind an average",
    )
    parser.set_defaults(batch_size=None, precision="auto")
    if to_run:
        parser.add_argument(
            "--batch-size", type=int, help="views in one batch; it does not change the results"
        )
        parser.add_argument(
            "--precision",
            choices=("auto", "float32", "bfloat16"),
            help="auto (default) is bfloat16 on TPUs and recent GPUs",
        )
    add_trust(parser)


def read_model(arguments: argparse.Namespace) -> "Model":
    from vidjax.inference.model import load

    return load(
        arguments.model,
        checkpoint=arguments.checkpoint,
        batch_size=arguments.batch_size,
        precision=arguments.precision,
        trusted_modules=read_trust(arguments),
    )


def add_trust(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="MODULE",
        help="let the model import its classes from this module",
    )


def read_trust(arguments: argparse.Namespace) -> list[str]:
    if arguments.trust:
        sys.path.append("")  # As with `python -m`, a module in the current folder can be named.
    return arguments.trust


def read_overrides(arguments: argparse.Namespace) -> dict[str, object]:
    """The `--config.a.b` flags, and the field that --trust stands for."""
    overrides: dict[str, object] = dict(arguments.overrides)
    if trusted := read_trust(arguments):
        overrides["trust"] = tuple(trusted)
    return overrides


def add_files(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE_OR_FOLDER", help="folders are searched at any depth"
    )


def add_workers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workers", type=int, metavar="N", help="files read at once (default: one for each core)"
    )


def read_workers(arguments: argparse.Namespace) -> "Workers":
    from vidjax.data.workers import Workers

    if arguments.workers is not None and arguments.workers < 1:
        raise UserError(f"--workers must be positive, not {arguments.workers}.")
    return Workers(arguments.workers)


def add_hosts(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a job of several processes, each started with the same command")
    group.add_argument(
        "--detect-cluster", action="store_true", help="finds the others on a TPU pod, or under Slurm or MPI"
    )
    group.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    group.add_argument(
        "--num-processes", type=int, metavar="N", help="1 alone marks a task of a larger job as independent"
    )
    group.add_argument("--process-id", type=int, metavar="I", help="from 0 to N - 1")


def join_hosts(arguments: argparse.Namespace) -> None:
    """Must come before anything touches a device."""
    explicit = (arguments.coordinator, arguments.num_processes, arguments.process_id)
    is_alone = explicit in ((None, None, None), (None, 1, None))
    if arguments.detect_cluster or not is_alone:
        from vidjax.parallel.hosts import join

        join(*explicit, detect=arguments.detect_cluster)
        arguments.has_other_hosts = True
