"""List the shipped configs with their variants and sweeps, or show every field of one.

    vidjax configs
    vidjax configs --config vivit/finetune:S

Variants combine, from left to right: --config vivit/kinetics400:L,factorised_encoder
"""

import argparse

from vidjax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="NAME_OR_FILE[:VARIANT,...]", help="show this config's fields")


def run(arguments: argparse.Namespace) -> None:
    from ml_collections import ConfigDict

    from vidjax.config import flatten, read_config_file, shipped_configs, to_call

    if arguments.config:
        for field, value in sorted(flatten(to_call(options.read_config(arguments))).items()):
            print(f"{field} = {value!r}")
        return
    for name in shipped_configs():
        file = read_config_file(name)
        print(f"{name}: {file['__doc__'].splitlines()[0]}")
        for variant, overrides in file.get("VARIANTS", {}).items():
            changes = (
                f"{field}={value.factory.__name__ if isinstance(value, ConfigDict) else value}"
                for field, value in overrides.items()
            )
            print(f"    :{variant:<28}{', '.join(changes)}")
        for sweep, runs in file.get("SWEEPS", {}).items():
            print(f"    --sweep {sweep:<21}{' | '.join(text or 'base' for text in runs)}")
