"""Annotation tables that have a header."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator, Sequence

from vidjax.data.examples import MEDIA_FILE, Example
from vidjax.data.sources.cells import EMPTY, parse_split, single_value, whole_number
from vidjax.data.sources.columns import Columns, find_columns
from vidjax.data.sources.frame_segments import storage_for
from vidjax.data.sources.labels import Labels, read_labels
from vidjax.data.sources.location import Data
from vidjax.data.sources.rows import Row
from vidjax.data.sources.tables import MAX_TITLE_ROWS, Record, Table
from vidjax.data.sources.text import NotAnnotationsError
from vidjax.data.sources.values import named_label_columns, read_values
from vidjax.data.sources.written_paths import WrittenPaths
from vidjax.errors import UserError

logger = logging.getLogger(__name__)

_PLURAL_LABELS = ("labels", "classes", "tags")
_SAMPLE_ROWS = 1000


def table_rows(
    table: Table, split: str, paths: WrittenPaths, data: Data, *, is_trial: bool = False
) -> Iterator[Row]:
    """A trial reads only the first rows, to see whether a file is annotations, and logs nothing."""
    records = list(itertools.islice(table.records, _SAMPLE_ROWS if is_trial else None))
    named = named_label_columns(data, list(table.headings.values()))
    if len(named) > 1:  # Several columns can only be numbers.
        data = dataclasses.replace(data, label_column=None, numeric=True)
    columns = find_columns(table, records[:_SAMPLE_ROWS], data, named or None)
    if columns.unused and not is_trial:
        logger.info(f"{table.path}: these columns are not used: {', '.join(columns.unused)}.")
    for record, labels in zip(records, _labels(records, columns, data), strict=True):
        row = _row(record, labels, columns, split, paths)
        if data.numeric:
            values = read_values(table, record, columns.targets)
            row = row._replace(example=dataclasses.replace(row.example, values=values))
        yield row


def check_ids(table: Table, column: str, paths: WrittenPaths) -> Table:
    """Many tables have a column `id` or `name`. It stands for the path only if such files exist."""
    head = list(itertools.islice(table.records, MAX_TITLE_ROWS))
    if not any(paths.is_example(str(cells[column])) for _, cells in head):
        raise NotAnnotationsError(
            f"{table.path} has no column named path or file_name, and {column} names no media below "
            f"{paths.root}. Give --data-path-column or --data-root."
        )
    return Table(table.path, table.columns, itertools.chain(head, table.records), table.headings)


def _labels(records: Sequence[Record], columns: Columns, data: Data) -> list[Labels]:
    if data.numeric or not columns.targets:
        return [()] * len(records)
    (column,) = columns.targets
    several = column in _PLURAL_LABELS or data.format == "multi_label"
    return read_labels([(where, cells[column]) for where, cells in records], data, several=several)


def _row(record: Record, labels: Labels, columns: Columns, split: str, paths: WrittenPaths) -> Row:
    where, cells = record
    path = paths.resolve(where, _filled(record, columns.path))
    if columns.split:
        split = parse_split(where, cells[columns.split])
    group = None
    if columns.group:
        group = _filled(record, columns.group)
        if (number := whole_number(group)) is not None:  # Spreadsheets rewrite 07 as 7 or 7.0.
            group = str(number)
    if columns.segment.counts_frames:
        frames = columns.segment.frames(where, cells)
        storage = storage_for(where, path, frames) if frames else MEDIA_FILE
        return Row(where, split, Example(path, labels, storage=storage, group=group))
    start, end = columns.segment.seconds(where, cells)
    return Row(where, split, Example(path, labels, start, end, group=group))


def _filled(record: Record, column: str) -> str:
    where, cells = record
    text = single_value(where, column, cells[column])
    if text in EMPTY:
        raise UserError(f"{where}: {column} is empty. Fill it in, or remove the row.")
    return text
