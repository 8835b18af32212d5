"""Text files as people save them."""

import functools
import json
import logging
import re
from typing import Any

from vidjax.errors import UserError
from vidjax.storage import Path, status_of

logger = logging.getLogger(__name__)

MAX_ANNOTATION_BYTES = 2**30  # AudioSet's two million rows take a tenth of this.

type Line = tuple[str, str]  # The file and line number, for messages, and the stripped text.


class NotAnnotationsError(UserError):
    """A file that is no kind of annotation file, as opposed to one with a fault in it."""


def read_annotation_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise UserError(f"{path} does not exist.")
    if status_of(path).size > MAX_ANNOTATION_BYTES:
        raise NotAnnotationsError(
            f"{path} is past the limit of {MAX_ANNOTATION_BYTES >> 30} GiB for an annotation file."
        )
    return path.read_bytes()


def read_text(path: Path, encoding: str | None = None) -> str:
    """Without an `encoding`: UTF-8, the one that a byte-order mark gives, or else Windows-1252."""
    content = read_annotation_bytes(path)
    if encoding:
        try:
            text = content.decode(encoding).removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise UserError(f"{path}:{line}: this is not {encoding} text (--data-encoding).") from error
    else:
        from bs4 import UnicodeDammit  # Slow to import, and a prediction reads no annotations.

        decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
        text = decoded.unicode_markup or ""
        chosen = decoded.original_encoding or "utf-8"
        if "\0" not in text and not chosen.startswith("utf"):
            _announce_encoding(str(path), chosen)
    if "\0" in text:
        raise NotAnnotationsError(
            f"{path} is not a text file. Save a spreadsheet as CSV or .xlsx, or give --data-encoding."
        )
    return text


@functools.cache  # A file is read more than once while its layout is recognised.
def _announce_encoding(path: str, encoding: str) -> None:
    logger.warning(
        f"{path} is not Unicode, and is read as {encoding}. If its names come out garbled, give "
        "--data-encoding, such as gbk or shift_jis."
    )


def numbered_lines(path: Path, encoding: str | None = None) -> list[Line]:
    """The lines that are not blank."""
    lines = re.split(r"\r\n|\r|\n", read_text(path, encoding))
    name = str(path)
    return [(f"{name}:{number}", line.strip()) for number, line in enumerate(lines, start=1) if line.strip()]


def read_json(path: Path, encoding: str | None = None, **options: Any) -> Any:
    """`options` are those of `json.loads`."""
    try:
        return json.loads(read_text(path, encoding), **options)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}:{error.lineno}: not valid JSON ({error.msg}).") from error


def is_comment(text: str) -> bool:
    """`#1.mp4` is a name."""
    return text.startswith("#") and (not text.strip("#") or text.lstrip("#")[0].isspace())
