"""Mistakes that the user can fix. The command line prints these without a traceback."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator
from typing import get_args


class UserError(ValueError):
    """A wrong path, field, shape or file. The message names it and the fix."""


class MediaError(UserError):
    """A media file that cannot be read whole. The message names the file and the cause."""


class StorageError(UserError):
    """A bucket refuses or does not answer. That says nothing about the file, which is never called broken."""


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Turns a failure to read into a `MediaError` that names the file."""
    try:
        yield
    except OSError as error:
        raise MediaError(f"{path}: {error.strerror or error}") from error


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about a misspelt name: the nearest choice, or else all of them."""
    choices = list(choices)
    nearest = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {listing(choices, limit=40)}."


def listing(items: Iterable[object], limit: int = 5) -> str:
    """Joins the first few items and counts the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def check_choice(field: str, value: object, literal: object) -> None:
    """Refuses a value that the `Literal` type does not list."""
    if value not in get_args(literal):
        raise UserError(f"{field}={value!r} is unknown. {suggest(str(value), map(str, get_args(literal)))}")


def check_rates(**rates: float) -> None:
    for name, rate in rates.items():
        if not 0 <= rate < 1:
            raise UserError(f"{name} must be at least 0 and below 1, not {rate}.")
