"""Class files that are tables: which column holds the names, and which the numbers."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from vidjax.data.sources.cells import EMPTY, single_value, whole_number
from vidjax.data.sources.tables import Record, Table
from vidjax.errors import UserError, listing

_SUBJECT = "class|label|category|action|activity|gesture|event|object|species|tag|target|verb|noun"
# Without underscores, best first.
_NAME_COLUMNS = (
    rf"({_SUBJECT}|display)?names?",
    rf"({_SUBJECT})+s?|classes|categories|activities",
    r"key|title|text|description",
)
_NUMBER_COLUMNS = (
    rf"({_SUBJECT})(id|index|idx|ind|number|num|no|value|code)|id",
    rf"{_SUBJECT}",
    r"index|idx|number|num|no|nr|value|code",
)
_STATISTIC = re.compile(r"count|total|freq|weight|size|ratio|samples|examples|videos|clips|images|^n$|^num_")


class ClassEntry(NamedTuple):
    where: str
    number: int
    name: str


def is_class_column(column: str) -> bool:
    return any(re.fullmatch(name, column.replace("_", "")) for name in (*_NAME_COLUMNS, *_NUMBER_COLUMNS))


def entries_of_table(table: Table) -> list[ClassEntry]:
    """Values decide as much as headings: `label` holds numbers in one file, and names in the next."""
    records = list(table.records)
    if not records:
        return []
    columns = list(records[0][1])
    numeric = [column for column in columns if _is_mostly_numbers(records, column)]
    text = [column for column in columns if column not in numeric and any(row[column] for _, row in records)]

    names = _best(_NAME_COLUMNS, text) or _best(_NAME_COLUMNS[:1], numeric) or text
    names = names or _best(_NAME_COLUMNS, numeric)
    if len(names) != 1:
        raise UserError(
            f"{table.path}: it is not clear which column holds the names of the classes "
            f"({listing(columns)}). Call that one `name`."
        )
    (name_column,) = names
    numeric = [column for column in numeric if column != name_column]
    number_column = _number_column(table, records, numeric)

    entries = []
    for position, (where, cells) in enumerate(records):
        name = single_value(where, name_column, cells[name_column])
        number = position if number_column is None else parse_class_number(where, number_column, cells)
        entries.append(ClassEntry(where, number, name))
    return entries


def parse_class_number(where: str, column: str, cells: dict[str, str]) -> int:
    number = whole_number(str(cells[column]))
    if number is None:
        raise UserError(f"{where}: {column or 'the index'} is {cells[column]!r}, not a whole number.")
    return number


def _number_column(table: Table, records: Sequence[Record], numeric: Sequence[str]) -> str | None:
    """None if the rows' order numbers the classes."""
    unknown = [column for column in numeric if not _STATISTIC.search(column)]
    # A data frame's index has no heading, and counts only if nothing else does.
    headed = [column for column in unknown if column and not column.startswith("unnamed_")]
    candidates = _best(_NUMBER_COLUMNS, numeric) or headed or unknown
    numberings = {tuple(whole_number(str(cells[column])) for _, cells in records) for column in candidates}
    if len(numberings) > 1:
        raise UserError(
            f"{table.path}: it is not clear which column numbers the classes ({listing(candidates)}). Call "
            "that one, and no other, `id`."
        )
    return candidates[0] if candidates else None


def _is_mostly_numbers(records: Sequence[Record], column: str) -> bool:
    """A column of numbers with a mistake in it must be refused, and never taken for text."""
    values = [str(cells[column]) for _, cells in records if str(cells[column]) not in EMPTY]
    num_numbers = sum(whole_number(value) is not None for value in values)
    if _best(_NUMBER_COLUMNS[::2], [column]):
        return num_numbers > 0
    return num_numbers > len(values) / 2


def _best(patterns: Sequence[str], columns: Sequence[str]) -> list[str]:
    for pattern in patterns:
        if found := [column for column in columns if re.fullmatch(pattern, column.replace("_", ""))]:
            return found
    return []
