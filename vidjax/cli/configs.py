"""List the shipped configs with their variants and sweeps, or show every field of one.

    vidjax configs
    vidjax configs --config vivit/finetune:S

Variants combine, from left to right: --config vivit/kinetics400:L,factorised_encoder
"""

import argparse
import shutil
import textwrap
from collections.abc import Mapping
from typing import Any

from vidjax.cli import options

_INDENT = "    "
_DESCRIPTION_COLUMN = 34
_MIN_GAP = 2
_MIN_WIDTH = 80


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="NAME_OR_FILE[:VARIANT,...]", help="show this config's fields")


def run(arguments: argparse.Namespace) -> None:
    from vidjax.config import flatten, read_config_file, shipped_configs, to_call

    if arguments.config:
        for field, value in sorted(flatten(to_call(options.read_config(arguments))).items()):
            print(f"{field} = {value!r}")
        return
    width = max(_MIN_WIDTH, shutil.get_terminal_size(fallback=(120, 24)).columns)
    entries = [_entry(name, read_config_file(name), width) for name in shipped_configs()]
    print("\n\n".join(entries))


def _entry(name: str, file: Mapping[str, Any], width: int) -> str:
    summary = file["__doc__"].splitlines()[0]
    lines = _wrap(summary, f"{name}: ", "  ", width)
    for variant, overrides in file.get("VARIANTS", {}).items():
        changes = ", ".join(f"{field}={_as_text(value)}" for field, value in overrides.items())
        lines += _row(f":{variant}", changes, width)
    for sweep, runs in file.get("SWEEPS", {}).items():
        lines += _row(f"--sweep {sweep}", " | ".join(text or "base" for text in runs), width)
    return "\n".join(lines)


def _row(name: str, description: str, width: int) -> list[str]:
    """Two columns. A name that is too long for the first gets a line of its own."""
    name = _INDENT + name
    margin = " " * _DESCRIPTION_COLUMN
    if not description or len(name) + _MIN_GAP > _DESCRIPTION_COLUMN:
        return [name, *_wrap(description, margin, margin, width)]
    return _wrap(description, name.ljust(_DESCRIPTION_COLUMN), margin, width)


def _wrap(text: str, first_prefix: str, later_prefix: str, width: int) -> list[str]:
    return textwrap.wrap(
        text,
        width,
        initial_indent=first_prefix,
        subsequent_indent=later_prefix,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _as_text(value: object) -> str:
    from ml_collections import ConfigDict

    return value.factory.__name__ if isinstance(value, ConfigDict) else str(value)
