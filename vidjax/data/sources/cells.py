"""The values in a table's cells: numbers, times and splits."""

import decimal
import re
from typing import Any

from vidjax.data.names import SPLIT_SPELLINGS, split_name
from vidjax.errors import UserError

NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?")
# What data frames and spreadsheets write for an empty cell. "None" is left alone: it is a common class.
EMPTY = frozenset({"", "nan", "NaN", "NA", "<NA>", "N/A", "n/a", "#N/A", "NULL", "null", "-", "?"})

_WHOLE_NUMBER = re.compile(r"[+-]?\d{1,99}(\.\d*)?([eE](\+\d{1,2}|0+))?")
_GROUPED = re.compile(r"([+-]?\d{1,3}([ \xa0\u202f.,'])\d{3})(?!\2)([.,]\d+)")  # As in 1,200.5.
_COMMA_OF_EITHER_KIND = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:[.,]\d*)?)")


def plain_spaces(name: str) -> str:
    """Text pasted from a web page holds no-break spaces."""
    return name.replace("\xa0", " ")


def single_value(where: str, column: str, cell: Any) -> str:
    """JSON and Parquet cells can hold lists and objects."""
    if not isinstance(cell, str) or "\n" in cell:
        raise UserError(f"{where}: {column} must be one value, but it is {cell!r}. Give each its own row.")
    return cell


def whole_number(text: str) -> int | None:
    """7 for `7`, `07`, `7.0` and `7.0E+00`, as spreadsheets rewrite it. None for any other text."""
    if not _WHOLE_NUMBER.fullmatch(text):
        return None
    number = decimal.Decimal(text)
    return int(number) if number == int(number) else None


def parse_number(where: str, column: str, cell: Any, meaning: str = "a number") -> float | None:
    """`12.5`, `12,5` or `1,200.5`. None for an empty cell."""
    text = single_value(where, column, cell)
    if text in EMPTY:
        return None
    if grouped := _GROUPED.fullmatch(text):
        text = grouped[1].replace(grouped[2], "") + grouped[3]
    if _COMMA_OF_EITHER_KIND.fullmatch(text):
        raise UserError(
            f"{where}: {column} is {text!r}, where the comma could mark decimals or thousands. Write it with "
            "a point."
        )
    if not NUMBER.fullmatch(text):
        raise UserError(f"{where}: {column} is {text!r}, which is not {meaning}.")
    return float(text.replace(",", "."))


def parse_seconds(where: str, column: str, cell: Any, units_per_second: float = 1) -> float | None:
    """A number of units, or `01:02.5` or `00:01:02.5`. None for an empty cell."""
    if clock := _CLOCK.fullmatch(single_value(where, column, cell)):
        hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0"))
        return 3600 * hours + 60 * minutes + seconds
    number = parse_number(where, column, cell, "a time. Give a number, or hours:minutes:seconds")
    if number is not None and number < 0:
        raise UserError(f"{where}: {column} is {cell!r}, but a time cannot be negative.")
    return None if number is None else number / units_per_second


def parse_frame(where: str, column: str, cell: Any) -> int | None:
    number = parse_number(where, column, cell, "a frame number")
    if number is not None and (number < 0 or not number.is_integer()):
        raise UserError(f"{where}: {column} is {cell!r}, which is not a frame number.")
    return None if number is None else int(number)


def check_span(where: str, start: float | None, end: float | None) -> None:
    if end is not None and end <= (start or 0):
        raise UserError(
            f"{where}: the segment ends at {end:g} s, which is not after its start at {start or 0:g} s."
        )


def parse_span(
    where: str, cells: dict[str, Any], start_column: str | None, end_column: str | None
) -> tuple[float | None, float | None]:
    start = parse_seconds(where, start_column, cells[start_column]) if start_column else None
    end = parse_seconds(where, end_column, cells[end_column]) if end_column else None
    check_span(where, start, end)
    return start, end


def parse_split(where: str, cell: Any) -> str:
    split = split_name(single_value(where, "the split", cell))
    if split not in SPLIT_SPELLINGS:
        raise UserError(f"{where}: the split is {cell!r}, but it must be train, val or test.")
    return split
