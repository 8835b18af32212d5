"""Annotation lists with no header, as in SlowFast, VideoMAE and MMAction2."""

import re
from collections.abc import Iterator

from vidjax.data.examples import MEDIA_FILE, Example
from vidjax.data.kinds import ANY_SUFFIX, suffix_of
from vidjax.data.names import SPLIT_SPELLINGS
from vidjax.data.sources.cells import NUMBER, whole_number
from vidjax.data.sources.labels import read_labels
from vidjax.data.sources.location import Data
from vidjax.data.sources.rows import Row
from vidjax.data.sources.tables import MAX_TITLE_ROWS, split_rows
from vidjax.data.sources.text import Line, NotAnnotationsError, is_comment, numbered_lines, read_text
from vidjax.data.sources.workbooks import WORKBOOK_SUFFIXES, Cells, only_sheet
from vidjax.data.sources.written_paths import WrittenPaths
from vidjax.data.storage import FrameFolder, Storage
from vidjax.errors import UserError, listing
from vidjax.storage import Path

_MEDIA_PATH = rf".*?(?:{'|'.join(re.escape(suffix) for suffix in sorted(ANY_SUFFIX))})"
# A path may hold spaces: it ends at a media suffix, or else before the numbers that end the line.
_WITH_SUFFIX = re.compile(rf'"?({_MEDIA_PATH})"?(?:\s+(.*))?', re.IGNORECASE)
_BEFORE_NUMBERS = re.compile(r'"?(.*?)"?((?:\s+-?\d+(?:\.\d+)?)+),?')
_UNSEPARATED = re.compile(rf"{_MEDIA_PATH}[\s,;|]+\w+$", re.IGNORECASE)
_STARTS_WITH_PATH = re.compile(rf"{_MEDIA_PATH}\b", re.IGNORECASE)
_CLOCK = re.compile(r"\d+:\d\d\S*")


def list_rows(path: Path, split: str, paths: WrittenPaths, data: Data) -> Iterator[Row]:
    """Each line has a path, then nothing, a label, or what `data.format` says."""
    lines = _without_titles(path, _list_cells(path, paths, data), paths)
    data.refuse_column_options(f"{path} has no header")
    has_suffixes = suffix_of(lines[0][1][0]) in ANY_SUFFIX
    storages = []
    label_cells = []
    for where, (file, *values) in lines:
        if not file or (has_suffixes and not paths.is_example(file)):
            _check_separated(where, file)
            if not re.search(r"[/\\]|\.\w+$", file):
                raise UserError(f"{where}: {file!r} is not the path of a media file.")
        storage, values = _storage(where, values, data)
        storages.append(storage)
        values = [value for value in values if whole_number(value) != -1]  # It stands for no label.
        label_cells.append((where, values[0] if len(values) == 1 else ";".join(values)))
    all_labels = read_labels(label_cells, data, several=data.format == "multi_label")
    for (where, cells), labels, storage in zip(lines, all_labels, storages, strict=True):
        yield Row(where, split, Example(paths.resolve(where, cells[0]), labels, storage=storage))


def _without_titles(path: Path, lines: list[Cells], paths: WrittenPaths) -> list[Cells]:
    """Drops titles, and a header in words that are not known, but not an example whose file is missing."""
    head = lines[:MAX_TITLE_ROWS]
    first = next((index for index, (_, cells) in enumerate(head) if paths.is_example(cells[0])), None)
    if first is None:
        raise NotAnnotationsError(
            f"{path} has no header with a column named path or file_name, and its lines do not start with "
            f"the path of a media file, or of a folder below {paths.root}. If it has a header, give "
            "--data-path-column."
        )
    later_values = {tuple(cells[1:]) for _, cells in lines[first:]} if first else set()
    has_suffixes = suffix_of(lines[first][1][0]) in ANY_SUFFIX
    kept = []
    for where, (file, *values) in lines[:first]:
        _check_separated(where, file)
        has_labels = values and (tuple(values) in later_values or all(map(NUMBER.fullmatch, values)))
        is_path = re.fullmatch(r"\S*[/\\]\S+|\S+\.\w+", file)
        if (has_labels and (is_path or not has_suffixes)) or (file.isdecimal() and not has_suffixes):
            kept.append((where, [file, *values]))
    return kept + lines[first:]


def _check_separated(where: str, file: str) -> None:
    if _UNSEPARATED.match(file):
        raise UserError(f"{where}: this line is not separated like the others.")


def _storage(where: str, values: list[str], data: Data) -> tuple[Storage, list[str]]:
    """Takes the offset and count of a folder of frames off the values that follow the path."""
    if data.format in ("frames", "frames_offset"):
        needed = 2 if data.format == "frames_offset" else 1
        numbers = [number for value in values[:needed] if (number := whole_number(value)) is not None]
        if len(numbers) < needed or min(numbers) < 0 or numbers[-1] == 0:
            what = "a start offset and a frame count" if needed == 2 else "a frame count"
            raise UserError(f"{where}: the folder must be followed by {what}.")
        return FrameFolder(numbers[0] if needed == 2 else 0, numbers[-1]), values[needed:]
    if len(values) > 1 and data.format != "multi_label":
        raise UserError(
            f"{where}: several values follow the path ({listing(values)}), and nothing says what they are. "
            "Use --data-format multi_label (labels), frames (count, labels) or frames_offset (offset, count, "
            "labels), add a header such as path,label,start,end, or put quotes around a name."
        )
    return MEDIA_FILE, values


def _list_cells(path: Path, paths: WrittenPaths, data: Data) -> list[Cells]:
    """Splits at a delimiter if one follows the paths, and otherwise at the spaces after them."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        rows = only_sheet(path)
    else:
        lines = [line for line in numbered_lines(path, data.encoding) if not is_comment(line[1])]
        if any(_STARTS_WITH_PATH.match(line) for _, line in lines[:MAX_TITLE_ROWS]):
            paths.searches_below = False  # The list gives paths, so a title is no reason to list the tree.
        if delimiter := _delimiter(lines):
            rows = list(split_rows(path, read_text(path, data.encoding), delimiter))
        else:
            rows = [(where, _split_at_spaces(line, paths, data)) for where, line in lines]
    return [(where, _trimmed(cells)) for where, cells in rows if any(cells) and not is_comment(cells[0])]


def _delimiter(lines: list[Line]) -> str | None:
    sample = [line for _, line in lines[:MAX_TITLE_ROWS]][-3:]  # Below any titles.
    for delimiter in ",;|":
        follows_path = rf'({_MEDIA_PATH}|[^\s,;|]+)"? *\{delimiter}(?!.*\.\w+ -?\d+$)'
        if any(re.match(follows_path, line, re.IGNORECASE) for line in sample):
            return delimiter
    return None


def _split_at_spaces(line: str, paths: WrittenPaths, data: Data) -> list[str]:
    if "\t" in line:
        return [cell.strip().strip('"') for cell in re.split(r"\t+", line)]
    if match := _WITH_SUFFIX.fullmatch(line) or _BEFORE_NUMBERS.fullmatch(line):
        file = match[1]
        rest = (match[2] or "").strip()
    else:  # An id and a name, or a path alone.
        file, _, rest = line.partition(" ")
        if not rest or paths.is_example(line.strip('"')) or not paths.is_example(file):
            return [line.strip('"')]
    if re.fullmatch(r'"[^"]*"', rest):
        return [file, rest[1:-1]]
    words = re.sub(r"\s#\s.*", "", rest).split()
    if rest.startswith(("[", "(", "{")) or re.search(r"[;|]", rest) or _is_one_name(words, data):
        return [file, " ".join(words)]
    return [file, *(word.strip('",') for word in words)]


def _is_one_name(words: list[str], data: Data) -> bool:
    """True of `playing guitar` and `level 2`, but not of `3 run`, `run 1.5 4` or `run train`."""
    if not words or NUMBER.fullmatch(words[0].rstrip(",")):
        return False
    if data.format == "multi_label" and any("," in word for word in words):
        return True  # The commas will part it.
    numbers = [word for word in words if NUMBER.fullmatch(word) or _CLOCK.fullmatch(word)]
    # "driving a train" is a class, so only a second word counts as a split.
    ends_in_split = len(words) == 2 and words[1] in SPLIT_SPELLINGS
    return len(numbers) < 2 and all(map(str.isdecimal, numbers)) and not ends_in_split


def _trimmed(cells: list[str]) -> list[str]:
    while not cells[-1]:
        cells.pop()
    return cells
