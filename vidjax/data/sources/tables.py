"""Tables with named columns: CSV in its many spellings, JSON lines and Parquet."""

import csv
import dataclasses
import io
import itertools
import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from vidjax.data.names import SPLIT_SPELLINGS, split_name
from vidjax.data.sources.text import numbered_lines, read_text
from vidjax.errors import UserError
from vidjax.storage import (
    Path,
)

# The file and line, and the stripped cells by column. JSON and Parquet cells can also be numbers or lists.
Record = tuple[str, dict[str, Any]]

_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 30


@dataclasses.dataclass(frozen=True)
class Table:
    path: Path
    columns: list[str]
    records: Iterator[Record]


def column_name(text: str) -> str:
    """The same for "File Name", "file_name" and "# file-name"."""
    return re.sub(r"[\W_]+", "_", text.lower()).strip("_")


def read_table(path: Path, is_header: Callable[[list[str]], bool]) -> Table | None:
    """The table whose header `is_header` accepts, below any title rows. None if there is no such row."""
    if path.suffix.lower() in (".jsonl", ".ndjson", ".parquet"):
        records = [
            (where, {column_name(key): _cell(value) for key, value in cells.items()})
            for where, cells in _objects(path)
        ]
        columns = list(dict.fromkeys(column for _, cells in records for column in cells))
        blank = dict.fromkeys(columns, "")
        return (
            Table(path, columns, ((where, blank | cells) for where, cells in records))
            if is_header(columns)
            else None
        )
    text, found = read_text(path), []
    for delimiter in _DELIMITERS:
        rows = split_rows(path, text, delimiter)
        try:
            for _, cells in itertools.islice(rows, _MAX_TITLE_ROWS):
                if is_header(columns := [column_name(cell) for cell in cells]):
                    found.append(Table(path, columns, _records(columns, rows)))
                    break
        except UserError:  # Quotes can be wrong for one delimiter and right for another.
            continue
    # With the wrong delimiter, a whole line is one cell.
    return max(found, key=lambda table: len(table.columns), default=None)


def split_rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """(file and line, stripped cells) for each row that is not blank."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    name, line = str(path), 1
    try:
        for cells in reader:
            where, line, cells = f"{name}:{line}", reader.line_num + 1, [cell.strip() for cell in cells]
            if any(cells):
                yield where, cells
    except csv.Error as error:
        raise UserError(f"{name}:{line}: {error}. Is a quote left open?") from error


def _records(columns: list[str], rows: Iterator[tuple[str, list[str]]]) -> Iterator[Record]:
    named = [column for column in columns if column]
    width = len(columns) - columns[::-1].index(named[-1])
    for where, cells in rows:
        if re.match(r"#( |$)", cells[0]) and not any(cells[1:]):
            continue  # A comment.
        if len(set(named)) < len(named):
            raise UserError(
                f"{where.rpartition(':')[0]}: two columns have the same name: {', '.join(named)}."
            )
        if len(cells) < width or any(cells[width:]):
            raise UserError(
                f"{where}: this row has {len(cells)} field(s) and the header has {width}, so its values may "
                "be in the wrong columns. Put quotes around a value that holds the separator, and give an "
                "empty value its separator."
            )
        if (
            column_name(cells[width - 1]) != columns[width - 1]
            or list(map(column_name, cells[:width])) != columns[:width]
        ):
            yield (
                where,
                dict(zip(columns, cells, strict=False)),
            )  # Files that were joined repeat their header.


def _objects(path: Path) -> Iterator[Record]:
    if path.suffix.lower() == ".parquet":
        import pyarrow
        import pyarrow.parquet

        try:
            rows = pyarrow.parquet.read_table(io.BytesIO(path.read_bytes())).to_pylist()
        except pyarrow.ArrowException as error:
            raise UserError(f"{path} is not a readable Parquet file: {error}") from error
        yield from ((f"{path}, row {number}", cells) for number, cells in enumerate(rows, start=1))
        return
    for where, line in numbered_lines(path):
        try:
            cells = json.loads(line)
        except json.JSONDecodeError as error:
            raise UserError(f"{where}: not valid JSON ({error.msg}).") from error
        if not isinstance(cells, dict):
            raise UserError(f"{where}: each line must be a JSON object.")
        yield where, cells


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        return [_cell(item) for item in value]
    return "" if value is None or (isinstance(value, float) and math.isnan(value)) else str(value).strip()


def parse_seconds(where: str, column: str, text: str) -> float | None:
    """`12.5`, `12,5`, `01:02.5` or `00:01:02.5`. None for an empty cell."""
    if not text:
        return None
    if grouped := re.fullmatch(r"(\d{1,3}([ \xa0\u202f.,])\d{3})(?!\2)([.,]\d+)", text):  # As in 1,200.5.
        text = grouped[1].replace(grouped[2], "") + grouped[3]
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise UserError(
            f"{where}: {column} is {text!r}, where the comma could mark decimals or thousands. Write it with "
            "a point."
        )
    if not re.fullmatch(r"\+?(\d+:){0,2}(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?", text):
        raise UserError(
            f"{where}: {column} is {text!r}, which is not a time. Give seconds, or hours:minutes:seconds."
        )
    return sum(
        float(part) * 60**power for power, part in enumerate(reversed(text.replace(",", ".").split(":")))
    )


def parse_split(where: str, text: str) -> str:
    if split_name(text) not in SPLIT_SPELLINGS:
        raise UserError(f"{where}: the split is {text!r}, but it must be train, val or test.")
    return split_name(text)


def parse_span(
    where: str, cells: dict[str, Any], start_column: str | None, end_column: str | None
) -> tuple[float | None, float | None]:
    start, end = (
        parse_seconds(where, column, cells[column]) if column else None
        for column in (start_column, end_column)
    )
    if end is not None and end <= (start or 0):
        raise UserError(
            f"{where}: the segment ends at {end:g} s, which is not after its start at {start or 0:g} s."
        )
    return start, end
