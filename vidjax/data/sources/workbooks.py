"""Excel workbooks, as rows of text."""

import datetime
import io
import warnings
import zipfile
from typing import Any
from xml.etree.ElementTree import ParseError

from vidjax.data.sources.text import read_annotation_bytes
from vidjax.errors import UserError
from vidjax.storage import Path

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")

type Cells = tuple[str, list[str]]  # Where a row is, for messages, and its stripped cells.


def read_sheets(path: Path) -> dict[str, list[Cells]]:
    """The rows that are not blank, padded to one width, of each visible sheet that has any."""
    content = read_annotation_bytes(path)
    written = _load(path, content, data_only=False)
    has_formulas = any(cell.data_type == "f" for rows in written.values() for row in rows for cell in row)
    computed = _load(path, content, data_only=True) if has_formulas else written
    sheets: dict[str, list[Cells]] = {}
    for title, rows in computed.items():
        width = max(map(len, rows), default=0)
        for number, (row, written_row) in enumerate(zip(rows, written[title], strict=True), start=1):
            cells = list(map(_text, row, written_row))
            if any(cells):
                padding = [""] * (width - len(cells))
                sheets.setdefault(title, []).append((f"{path}, sheet {title}, row {number}", cells + padding))
    return sheets


def only_sheet(path: Path) -> list[Cells]:
    """For a workbook with no header, where nothing else says which sheet is meant."""
    sheets = read_sheets(path)
    if len(sheets) > 1:
        raise several_sheets(path, list(sheets))
    return next(iter(sheets.values()), [])


def several_sheets(path: Path, titles: list[str]) -> UserError:
    return UserError(f"{path} has several sheets that could be meant: {', '.join(titles)}. Keep one.")


def _load(path: Path, content: bytes, *, data_only: bool) -> dict[str, list[tuple[Any, ...]]]:
    import openpyxl

    sheets = {}
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles that would be lost on saving.
            workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=data_only)
            for sheet in workbook.worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # Some programs store a wrong size, which would cut rows off.
                    sheets[sheet.title] = list(sheet.iter_rows())
    except (zipfile.BadZipFile, ParseError, KeyError, ValueError, OSError) as error:
        raise UserError(f"{path} is not a readable Excel workbook: {error}") from error
    return sheets


def _text(cell: Any, written: Any) -> str:
    value = cell.value
    if value is None:
        # A formula that was never calculated must not pass for an empty cell.
        is_uncalculated = written.data_type == "f" and cell.data_type == "n"
        return "#NOT CALCULATED" if is_uncalculated else ""
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        hours, minutes = divmod(int(minutes), 60)
        # Excel stores a typed 1:02 as hours and minutes. It is read as it is shown, as from a CSV file.
        shows_seconds = "s" in cell.number_format.lower()
        return f"{hours}:{minutes:02}:{seconds:06.3f}" if shows_seconds else f"{hours}:{minutes:02}"
    return str(value).strip()
