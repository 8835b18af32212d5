"""Tables with named columns: CSV in its many spellings, Excel, JSON, JSON lines and Parquet."""

import csv
import dataclasses
import io
import itertools
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from vidjax.data.kinds import ANY_SUFFIX, suffix_of
from vidjax.data.sources.cells import parse_span, parse_split
from vidjax.data.sources.text import is_comment, numbered_lines, read_annotation_bytes, read_json, read_text
from vidjax.data.sources.workbooks import WORKBOOK_SUFFIXES, Cells, read_sheets, several_sheets
from vidjax.errors import UserError
from vidjax.storage import Path

__all__ = ["Record", "Table", "column_name", "parse_span", "parse_split", "read_table", "split_rows"]

# The file and line, and the stripped cells by column. JSON and Parquet cells can also be lists or objects.
type Record = tuple[str, dict[str, Any]]
type IsHeader = Callable[[list[str]], bool]

OBJECT_SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet")
MAX_TITLE_ROWS = 30


@dataclasses.dataclass(frozen=True)
class Table:
    """`columns` are normalised by `column_name`, and `headings` gives each as it is written."""

    path: Path
    columns: list[str]
    records: Iterator[Record]
    headings: dict[str, str] = dataclasses.field(default_factory=dict)


def column_name(text: str) -> str:
    """The same for "File Name", "file_name" and "# file-name"."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFC", text).lower()).strip("_")


def read_table(
    path: Path, is_header: IsHeader, encoding: str | None = None, *, delimiters: str = ",;\t|"
) -> Table | None:
    """The table whose header `is_header` accepts, below any title rows. None if there is no such row."""
    suffix = path.suffix.lower()
    if suffix in OBJECT_SUFFIXES:
        return table_of_objects(path, _objects(path, encoding), is_header)
    if suffix in WORKBOOK_SUFFIXES:
        sheets = {
            title: table
            for title, rows in read_sheets(path).items()
            if (table := _below_header(path, iter(rows), is_header))
        }
        if len(sheets) > 1:
            raise several_sheets(path, list(sheets))
        return next(iter(sheets.values()), None)
    text = read_text(path, encoding)
    tables = [_below_header(path, split_rows(path, text, delimiter), is_header) for delimiter in delimiters]
    # With the wrong delimiter, a whole line is one cell.
    return max(filter(None, tables), key=lambda table: len(table.columns), default=None)


def table_of_objects(path: Path, objects: Iterable[Record], is_header: IsHeader) -> Table | None:
    """A key that some objects leave out is an empty cell there."""
    objects = list(objects)
    keys = dict.fromkeys(key for _, cells in objects for key in cells)
    column_of = {key: column_name(key) for key in keys}
    headings = {column: key for key, column in column_of.items()}
    if not is_header(list(headings)):
        return None

    def records() -> Iterator[Record]:
        blank = dict.fromkeys(headings, "")
        for where, cells in objects:
            renamed = {column_of[key]: _cell(value) for key, value in cells.items()}
            if len(renamed) < len(cells):
                raise UserError(f"{where}: two columns have the same name: {', '.join(cells)}.")
            yield where, blank | renamed

    return Table(path, list(headings), records(), headings)


def split_rows(path: Path, text: str, delimiter: str) -> Iterator[Cells]:
    """The rows that are not blank."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    name = str(path)
    line = 1
    try:
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            if any(cells):
                yield f"{name}:{line}", cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{name}:{line}: {error}. Is a quote left open?") from error


def _below_header(path: Path, rows: Iterator[Cells], is_header: IsHeader) -> Table | None:
    try:
        head = list(itertools.islice(rows, MAX_TITLE_ROWS))
    except UserError:  # Quotes can be wrong for one delimiter and right for another.
        return None
    widths: dict[int, int] = {}  # Of each row that could be the header.
    for index, (_, cells) in enumerate(head):
        is_commented = is_comment(cells[0])
        if any(suffix_of(cell) in ANY_SUFFIX for cell in cells):  # An example, whose label may be "video".
            if widths and not is_commented:
                break
            continue
        following = next((row for _, row in head[index + 1 :] if not is_comment(row[0])), cells)
        if is_commented and len(following) < len(cells):
            continue  # AudioSet's header is a comment, but this one heads nothing.
        columns = [column_name(cell) for cell in cells]
        if any(columns) and is_header(columns):
            widths[index] = sum(map(bool, columns))
    if not widths:
        return None
    index = max(widths, key=widths.__getitem__)  # A title such as "Video" is narrower than the header.
    where, cells = head[index]
    columns = [column_name(cell) for cell in cells]
    records = _records(where, columns, itertools.chain(head[index + 1 :], rows))
    return Table(path, columns, records, dict(zip(columns, cells, strict=True)))


def _records(header_place: str, columns: list[str], rows: Iterator[Cells]) -> Iterator[Record]:
    named = [column for column in columns if column]
    if len(set(named)) < len(named):
        raise UserError(f"{header_place}: two columns have the same name: {', '.join(named)}.")
    width = columns.index(named[-1]) + 1
    columns = columns[:width]
    for where, cells in rows:
        if is_comment(cells[0]) and (len(cells) != width or not any(cells[1:])):
            continue
        if len(cells) < width or any(cells[width:]):
            raise UserError(
                f"{where}: this row has {len(cells)} field(s) and the header has {width}, so its values may "
                "be in the wrong columns. Put quotes around a value that holds the separator, and give an "
                "empty value its separator."
            )
        # Files that were joined repeat their header.
        if column_name(cells[width - 1]) == columns[-1] and list(map(column_name, cells[:width])) == columns:
            continue
        yield where, dict(zip(columns, cells, strict=False))


def _objects(path: Path, encoding: str | None) -> Iterator[Record]:
    """Nothing for a JSON file that is not a list of objects."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        for number, cells in enumerate(_parquet_rows(path), start=1):
            yield f"{path}, row {number}", cells
    elif suffix == ".json":
        entries = read_json(path, encoding)
        if isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries):
            for number, cells in enumerate(entries, start=1):
                yield f"{path}, entry {number}", cells
    else:
        for where, line in numbered_lines(path, encoding):
            try:
                cells = json.loads(line)
            except json.JSONDecodeError as error:
                raise UserError(f"{where}: not valid JSON ({error.msg}).") from error
            if not isinstance(cells, dict):
                raise UserError(f"{where}: each line must be a JSON object.")
            yield where, cells


def _parquet_rows(path: Path) -> list[dict[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        return pyarrow.parquet.read_table(io.BytesIO(read_annotation_bytes(path))).to_pylist()
    except pyarrow.ArrowException as error:
        raise UserError(f"{path} is not a readable Parquet file: {error}") from error


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        return [_cell(item) for item in value]
    if isinstance(value, dict | bytes):
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(value).strip()
