"""The `vidjax` command. Each command's module imports what it needs only when it runs."""

import argparse
import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from vidjax.cli import (
    check,
    configs,
    convert,
    embed,
    evaluate,
    export,
    plan,
    predict,
    prepare,
    preview,
    report,
    train,
)
from vidjax.cli.options import split_overrides
from vidjax.errors import UserError
from vidjax.storage import cache_folder

_COMMANDS = (train, evaluate, predict, embed, report, convert, export, check, prepare, preview, plan, configs)
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def make_parser() -> argparse.ArgumentParser:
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
    return parser


def run(argv: Sequence[str]) -> int:
    """Runs one command and returns its exit status."""
    parser = make_parser()
    arguments = argparse.Namespace(has_other_hosts=False)
    try:
        rest, overrides = split_overrides(argv)
        parser.parse_args(rest, arguments)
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
        print(f"vidjax: {error}", file=sys.stderr, flush=True)
        if arguments.has_other_hosts:
            os._exit(1)  # An orderly exit would wait minutes for the others, which are waiting for this one.
        return 1


def _restart_with_huge_pages() -> None:
    """On a CPU, XLA maps its working memory anew for each step. Large pages make that cheap.

    The C library reads this setting only when a process starts.
    """
    started = sys.orig_argv[1:3]  # Only the command itself is restarted, never a program that calls `main`.
    is_command = started == ["-m", "vidjax"] or any(Path(script).name == "vidjax" for script in started[:1])
    if is_command and sys.platform == "linux" and "GLIBC_TUNABLES" not in os.environ:
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | _HUGE_PAGES)


def _hide_repeated_failures() -> None:
    """A failed read or write of a checkpoint raises one error, but also leaves a traceback for each array.

    Orbax logs some at once. The tasks that it abandons report the others whenever they are collected.
    """
    for library in ("absl", "asyncio"):
        logging.getLogger(library).setLevel(logging.CRITICAL)

    def report(event: "sys.UnraisableHookArgs") -> None:
        error = event.exc_value
        is_abandoned_read = error is not None and isinstance(error.__cause__, GeneratorExit)
        if not is_abandoned_read and str(error) != "Event loop is closed":
            sys.__unraisablehook__(event)

    sys.unraisablehook = report


def main() -> None:
    _restart_with_huge_pages()
    _hide_repeated_failures()
    gc.set_threshold(50_000)  # Importing and tracing make millions of objects, and few of them are garbage.
    # Python would hold Ctrl-C back until a compilation ends. Training takes it over once it has work to save.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "xla"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    sys.exit(run(sys.argv[1:]))
