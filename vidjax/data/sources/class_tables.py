"""Files that name classes."""

import csv
import io
import re
import unicodedata

from vidjax.data.sources.cells import plain_spaces, whole_number
from vidjax.data.sources.class_columns import (
    ClassEntry,
    entries_of_table,
    is_class_column,
    parse_class_number,
)
from vidjax.data.sources.class_lines import class_lines, named_entries, numbered_entries
from vidjax.data.sources.class_mappings import entries_of_mapping
from vidjax.data.sources.tables import OBJECT_SUFFIXES, read_table
from vidjax.data.sources.text import Line, numbered_lines, read_json
from vidjax.data.sources.workbooks import WORKBOOK_SUFFIXES, only_sheet
from vidjax.errors import UserError
from vidjax.storage import Path

__all__ = ["numbered_rows", "read_class_table", "read_json"]

_NUMBER_CELL = re.compile(r'(^|[,;\t|])[ "]*\d+[ "]*([,;\t|]|$)')


def read_class_table(path: Path, encoding: str | None = None) -> dict[int, str]:
    """Names by number, in rising order. docs/tables.md lists the layouts."""
    names: dict[int, str] = {}
    seen = set()
    for where, number, written in _entries(path, encoding):
        name = unicodedata.normalize("NFC", plain_spaces(written))
        if not name or re.search(r"[\x00-\x1f]", name):
            raise UserError(f"{where}: class {number} needs a name in plain text, but has {name!r}.")
        if number < 0:
            raise UserError(f"{where}: {name!r} has the number {number}, but classes count from 0 or more.")
        if number in names or name in seen:
            raise UserError(f"{where}: the file lists {number if number in names else name!r} twice.")
        names[number] = name
        seen.add(name)
    if not names:
        raise UserError(f"{path} names no class.")
    return dict(sorted(names.items()))


def numbered_rows(path: Path, number_column: str, *columns: str) -> dict[int, dict[str, str]]:
    """The rows of a class file with known columns by their numbers, or nothing if the file is absent."""
    if not path.exists():
        return {}
    table = read_table(path, lambda header: {number_column, *columns} <= set(header))
    if table is None:
        raise UserError(f"{path} has no header with the columns {number_column} and {', '.join(columns)}.")
    rows = {}
    for where, cells in table.records:
        number = parse_class_number(where, number_column, cells)
        if number in rows:
            raise UserError(f"{where}: the file lists {number} twice.")
        rows[number] = cells
    return dict(sorted(rows.items()))


def _entries(path: Path, encoding: str | None) -> list[ClassEntry]:
    suffix = path.suffix.lower()
    if suffix in (".json", ".yaml", ".yml"):
        return entries_of_mapping(path, encoding)
    if suffix in OBJECT_SUFFIXES:
        table = read_table(path, bool, encoding)
        return entries_of_table(table) if table else []

    table = read_table(path, _is_known_header, encoding)
    if table and suffix in WORKBOOK_SUFFIXES:
        return entries_of_table(table)
    written = _sheet_lines(path) if suffix in WORKBOOK_SUFFIXES else numbered_lines(path, encoding)
    lines = class_lines(written)
    if lines and re.fullmatch(r"\{.*\}|\[\s*['\"].*\]", " ".join(text for _, text in lines)):
        return entries_of_mapping(path, encoding)  # A dictionary or list as Python prints it.
    if table:
        return entries_of_table(table)
    if entries := numbered_entries(lines):
        return entries
    # Any other header, if there are several columns below it and one holds numbers.
    has_number = [bool(_NUMBER_CELL.search(text)) for _, text in lines]
    if len(lines) > 1 and not has_number[0] and all(has_number[1:]):
        table = read_table(path, _is_any_header, encoding)
    if table:
        return entries_of_table(table)
    return named_entries(written, is_spreadsheet=suffix in (".csv", ".tsv", *WORKBOOK_SUFFIXES))


def _is_any_header(columns: list[str]) -> bool:
    is_wide = any(columns[1:])
    return is_wide and not any(whole_number(column.replace("_", ".")) is not None for column in columns)


def _is_known_header(columns: list[str]) -> bool:
    """One word is not enough: `event, happening` may be a class."""
    num_known = sum(not column or is_class_column(column) for column in columns[: _width(columns)])
    has_plain_word = bool({"id", "index", "name", "class_name", "class_id", "label", "class"} & set(columns))
    return _is_any_header(columns) and (num_known > 1 or has_plain_word)


def _width(columns: list[str]) -> int:
    return max(index for index, column in enumerate(columns, start=1) if column)


def _sheet_lines(path: Path) -> list[Line]:
    lines = []
    for where, cells in only_sheet(path):
        line = io.StringIO()
        csv.writer(line).writerow(filter(None, cells))
        lines.append((where, line.getvalue().strip()))
    return lines
