"""The `vidjax` command. Each command's module imports what it needs only when it runs."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from vidjax.cli import configs, convert, embed, evaluate, predict, train
from vidjax.cli.options import split_overrides
from vidjax.errors import UserError

_COMMANDS = (train, evaluate, predict, embed, convert, configs)


def run(argv: Sequence[str]) -> int:
    """Runs one command and returns its exit status."""
    parser = argparse.ArgumentParser(prog="vidjax", description="Train video models in JAX, and use them.")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in _COMMANDS:
        about = module.__doc__ or ""
        command = commands.add_parser(
            module.__name__.rpartition(".")[2],
            help=about.partition("\n")[0],
            description=about,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    try:
        rest, overrides = split_overrides(argv)
        arguments = parser.parse_args(rest)
        if overrides and "config" not in arguments:
            parser.error(f"this command takes no --config.{next(iter(overrides))}")
        arguments.overrides = overrides

        from vidjax.console import show_messages

        show_messages()
        return arguments.run(arguments) or 0
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (UserError, OSError) as error:
        print(f"vidjax: {error}", file=sys.stderr)
        return 1


def main() -> None:
    # Python would hold Ctrl-C back until a compilation ends. Training takes it over once it has work to save.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vidjax" / "xla"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    sys.exit(run(sys.argv[1:]))
