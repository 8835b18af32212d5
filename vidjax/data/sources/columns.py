"""Decides what each column of an annotation table holds."""

import dataclasses
import re
from collections.abc import Sequence

from vidjax.data.sources.location import Data
from vidjax.data.sources.segment_columns import SegmentColumns, find_segment_columns, is_segment_column
from vidjax.data.sources.tables import Record, Table, column_name
from vidjax.errors import UserError, suggest

# The names that each column goes by, whatever parts their words. Of several in one table, the first wins.
_PATH = """
    path file_name file_path video_path file video video_name clip clip_path audio image frame_dir
    video_file clip_name clip_file audio_path audio_file audio_file_path image_path image_file image_name
    img_path fname relative_path
"""
# These stand for the path only if files of such names exist.
_ID = "video_id clip_id audio_id image_id file_id id name"
_LABEL = """
    label labels class classes class_name category action target tag tags
    label_name class_label category_name action_label action_class activity class_id label_id category_id
"""
_SPLIT = "split subset set partition"
_GROUP = "group group_id"


@dataclasses.dataclass(frozen=True)
class Columns:
    """Normalised names. `targets` are what a model learns: the label's column, or columns of numbers."""

    path: str
    targets: tuple[str, ...]
    segment: SegmentColumns
    split: str | None
    group: str | None
    unused: list[str]


def path_column(columns: Sequence[str], data: Data) -> str | None:
    if data.path_column:
        return _first(column_name(data.path_column), columns)
    return _first(_PATH, columns) or next((name for name in columns if name.endswith("_file_name")), None)


def id_column(columns: Sequence[str]) -> str | None:
    return _first(_ID, columns)


def count_known(columns: Sequence[str]) -> int:
    names = f"{_PATH} {_ID} {_LABEL} {_SPLIT} {_GROUP}"
    return sum(bool(_first(names, [column])) or is_segment_column(column) for column in columns)


def find_columns(
    table: Table, sample: Sequence[Record], data: Data, targets: Sequence[str] | None = None
) -> Columns:
    """`sample` is the first rows. `targets` names columns to take in place of the label's."""
    ignored = {column_name(name) for name in (data.ignore_columns or "").split(",")}
    given = {role: _existing(table, name) for role, name in data.named_columns.items()}
    chosen_targets = [_existing(table, name) for name in targets or ()]
    taken = {"", *ignored, *given.values(), *chosen_targets}
    free = [column for column in table.columns if column not in taken]

    path = given.get("path") or path_column(free, data) or id_column(free)
    if path is None:
        raise UserError(f"{table.path} has no column of paths left. Name one with --data-path-column.")
    if targets is None and (label := given.get("label") or _first(_LABEL, free)):
        chosen_targets = [label]
    split = given.get("split") or _first(_SPLIT, free)
    group = given.get("group") or (None if data.group_pattern else _first(_GROUP, free))
    free = [column for column in free if column not in (path, split, group, *chosen_targets)]

    segment = find_segment_columns(table, sample, free, given, data.time_unit)
    unused = [
        table.headings[column]
        for column in free
        if column not in segment.names and not re.fullmatch(r"unnamed_\d+", column)  # A data frame's index.
    ]
    return Columns(path, tuple(chosen_targets), segment, split, group, unused)


def _existing(table: Table, name: str) -> str:
    if column := _first(column_name(name), table.columns):
        return column
    raise UserError(f"{table.path} has no column {name!r}. {suggest(name, filter(None, table.columns))}")


def _first(names: str, columns: Sequence[str]) -> str | None:
    by_letters = {column.replace("_", ""): column for column in columns}
    for name in names.split():
        if name in columns:
            return name
        if column := by_letters.get(name.replace("_", "")):
            return column
    return None
