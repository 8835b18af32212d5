"""Text files as people save them."""

import re

from vidjax.errors import UserError
from vidjax.storage import (
    Path,
    status_of,
)

MAX_ANNOTATION_BYTES = 2**30  # AudioSet's two million rows take a tenth of this.


class NotAnnotationsError(UserError):
    """A file that is no kind of annotation file, as opposed to one with a fault in it."""


def read_text(path: Path) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark, or Windows-1252."""
    from bs4 import UnicodeDammit  # Slow to import, and a prediction reads no annotations.

    if not path.is_file():
        raise UserError(f"{path} does not exist.")
    if status_of(path).size > MAX_ANNOTATION_BYTES:
        raise NotAnnotationsError(
            f"{path} is past the limit of {MAX_ANNOTATION_BYTES >> 30} GiB for an annotation file."
        )
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise NotAnnotationsError(f"{path} is not a text file. Save a spreadsheet as CSV.")
    return text


def numbered_lines(path: Path) -> list[tuple[str, str]]:
    """(file and line, stripped text) for each line that is not blank."""
    lines = enumerate(re.split(r"\r\n|\r|\n", read_text(path)), start=1)
    name = str(path)
    return [(f"{name}:{number}", line.strip()) for number, line in lines if line.strip()]
