"""Annotations that give paths: tables with a header, and the lists of SlowFast, VideoMAE and MMAction2."""

import ast
import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from vidjax.data.examples import MEDIA_FILE, Example
from vidjax.data.kinds import ANY_SUFFIX, suffix_of
from vidjax.data.location import Data
from vidjax.data.sources.media_files import MediaFiles
from vidjax.data.sources.rows import Row
from vidjax.data.sources.tables import Table, column_name, parse_seconds, parse_span, parse_split, split_rows
from vidjax.data.sources.text import NotAnnotationsError, numbered_lines, read_text
from vidjax.data.storage import FrameFolder
from vidjax.errors import UserError, listing, suggest
from vidjax.storage import (
    Path,
    as_path,
)

# The names that each column goes by. Of several in one table, the first here wins.
_PATH = (
    "path",
    "file_name",
    "filename",
    "file_path",
    "filepath",
    "video_path",
    "file",
    "video",
    "video_name",
    "clip",
    "clip_path",
    "audio",
    "image",
    "frame_dir",
)
_LABEL = ("label", "labels", "class", "classes", "class_name", "category", "action", "target", "tag", "tags")
_START = (
    "start",
    "start_time",
    "start_seconds",
    "start_sec",
    "start_s",
    "time_start",
    "start_timestamp",
    "begin",
)
_END = (
    "end",
    "end_time",
    "end_seconds",
    "end_sec",
    "end_s",
    "time_end",
    "end_timestamp",
    "stop",
    "stop_timestamp",
)
_SPLIT = ("split", "subset", "set", "partition")
# What data frames and spreadsheets write for an empty cell. "None" is left alone: it is a common class.
_NO_LABEL = {"", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "-", "?"}

_MEDIA_PATH = rf".*?(?:{'|'.join(re.escape(suffix) for suffix in sorted(ANY_SUFFIX))})"


def path_column(columns: Sequence[str]) -> str | None:
    return _first(_PATH, columns) or next((name for name in columns if name.endswith("_file_name")), None)


def label_column(table: Table, data: Data) -> str | None:
    if data.label_column and column_name(data.label_column) not in table.columns:
        raise UserError(
            f"{table.path} has no column {data.label_column!r}. {suggest(data.label_column, table.columns)}"
        )
    return column_name(data.label_column) if data.label_column else _first(_LABEL, table.columns)


def table_rows(table: Table, split: str, media: MediaFiles, data: Data) -> Iterator[Row]:
    path, label = path_column(table.columns), label_column(table, data)
    start, end, split_column = (_first(names, table.columns) for names in (_START, _END, _SPLIT))
    assert path is not None
    for found, words in ((start, "start|begin"), (end, "end|stop")):
        if not found and (unread := [name for name in table.columns if re.match(rf"({words})(_|$)", name)]):
            raise UserError(
                f"{table.path}: the column {unread[0]} seems to mark segments, but not in seconds. Give "
                "seconds in "
                "columns named start and end, or rename it to use whole files."
            )
    several = label in ("labels", "classes", "tags") or data.format == "multi_label"
    for where, cells in table.records:
        if not cells[path] or not isinstance(cells[path], str) or "\n" in cells[path]:
            raise UserError(f"{where}: {path} must be one path, but it is {cells[path]!r}.")
        labels = _labels(where, cells[label], several=several) if label else ()
        own_split = parse_split(where, cells[split_column]) if split_column else split
        begins, ends = parse_span(where, cells, start, end)
        if (
            begins is not None
            and not end
            and (seconds := parse_seconds(where, "duration", cells.get("duration", "")))
        ):
            ends = begins + seconds
        yield Row(where, own_split, Example(media.resolve(cells[path]), labels, begins, ends))


def list_rows(path: Path, split: str, media: MediaFiles, data: Data) -> Iterator[Row]:
    """A file with no header. Each line has a path, then nothing, a label, or what `data.format` says."""
    lines = _list_cells(path)

    def is_example(cells: list[str]) -> bool:
        return suffix_of(cells[0]) in ANY_SUFFIX or (
            bool(cells[0]) and as_path(media.resolve(cells[0])).is_dir()
        )

    first = next((index for index, (_, cells) in enumerate(lines[:30]) if is_example(cells)), None)
    if first is None:
        raise NotAnnotationsError(
            f"{path} has no header with a column named path or file_name, and its lines do not start with "
            f"the path of a media file, or of a folder below {media.root}."
        )
    for index, (where, (file, *rest)) in enumerate(lines):
        if re.match(rf"{_MEDIA_PATH}[\s,;|]+\w+$", file, re.IGNORECASE):
            raise UserError(f"{where}: this line is not separated like the others.")
        if index < first and not (rest and all(_is_number(cell) for cell in rest)):
            continue  # A title, or a header in words that are not known.
        storage = MEDIA_FILE
        if data.format in ("frames", "frames_offset"):
            needed = 1 + (data.format == "frames_offset")
            if (
                len(rest) < needed
                or not all(cell.isdecimal() for cell in rest[:needed])
                or not int(rest[needed - 1])
            ):
                raise UserError(
                    f"{where}: the folder must be followed by {'a start offset and ' * (needed - 1)}a frame "
                    "count."
                )
            storage, rest = (
                FrameFolder(int(rest[0]) if needed == 2 else 0, int(rest[needed - 1])),
                rest[needed:],
            )
        elif len(rest) > 1 and data.format != "multi_label":
            raise UserError(
                f"{where}: several values follow the path ({listing(rest)}), and nothing says what they "
                "are. Use --data-format multi_label (labels), frames (count, labels) or frames_offset "
                "(offset, count, labels), or add a header such as path,label,start,end."
            )
        labels = tuple(
            label for cell in rest if cell != "-1" for label in _labels(where, cell, several=False)
        )
        yield Row(where, split, Example(media.resolve(file), labels, storage=storage))


def _list_cells(path: Path) -> list[tuple[str, list[str]]]:
    """Splits at a delimiter if one follows the paths, and otherwise at the spaces after them."""
    lines = [(where, line) for where, line in numbered_lines(path) if not re.match(r"#( |$)", line)]
    sample = [line for _, line in lines[:30]]
    for delimiter in ",;|":
        if any(
            re.match(rf'({_MEDIA_PATH}|[^\s,;|]+)"? *\{delimiter}(?!.*\.\w+ -?\d+$)', line, re.IGNORECASE)
            for line in sample[-3:]
        ):
            rows = split_rows(path, read_text(path), delimiter)
            return [(where, _trimmed(cells)) for where, cells in rows if not re.match(r"#( |$)", cells[0])]
    # A path may hold spaces: it ends at a media suffix, or else before the numbers that end the line.
    with_suffix = re.compile(rf'"?({_MEDIA_PATH})"?(?:\s+(.*))?', re.IGNORECASE)
    before_numbers = re.compile(r'"?(.*?)"?((?:\s+-?\d+)*)')
    result = []
    for where, line in lines:
        if "\t" in line:
            result.append((where, [cell.strip().strip('"') for cell in line.split("\t")]))
            continue
        match = with_suffix.fullmatch(line) or before_numbers.fullmatch(line)
        assert match is not None
        rest = (match[2] or "").split()
        result.append(
            (where, [match[1], *(rest if all(map(_is_number, rest)) else [" ".join(rest).strip('"')])])
        )
    return result


def _labels(where: str, cell: Any, *, several: bool) -> tuple[str, ...]:
    """`;` and `|` always part labels. Commas, and spaces between numbers, do if several are expected."""
    if isinstance(cell, str) and cell[:1] == "[" and cell[-1] == "]":
        with contextlib.suppress(ValueError, SyntaxError, TypeError):  # Then it is a name in brackets.
            cell = list(ast.literal_eval(cell))
    if isinstance(cell, str):
        if "\n" in cell or "\r" in cell:
            raise UserError(f"{where}: the label runs over several lines. Is a quote left open?")
        numbers = several and re.fullmatch(r"[\d ]+", cell)
        cell = (
            cell.split()
            if numbers
            else re.split(r"[;|]" if not several or re.search(r"[;|]", cell) else ",", cell)
        )
    return tuple(label for item in cell if (label := str(item).strip()) not in _NO_LABEL)


def _first(names: Sequence[str], columns: Sequence[str]) -> str | None:
    return next((name for name in names if name in columns), None)


def _is_number(cell: str) -> bool:
    return cell.removeprefix("-").isdecimal()


def _trimmed(cells: list[str]) -> list[str]:
    while not cells[-1]:
        cells.pop()
    return cells
