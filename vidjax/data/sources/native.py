"""The native annotations of Kinetics, AudioSet, Epic Kitchens, Something-Something, UCF101 and HMDB51.

Each reader returns the rows of one annotation file, and the dataset's own class table if it has one.
"""

import itertools
import re
from collections.abc import Iterator, Sequence

from vidjax.data.examples import Example
from vidjax.data.sources.class_tables import numbered_rows, read_class_table
from vidjax.data.sources.location import Data
from vidjax.data.sources.media_files import MediaFiles
from vidjax.data.sources.rows import ClassTable, Row
from vidjax.data.sources.tables import Record, Table, parse_span, parse_split
from vidjax.data.sources.text import NotAnnotationsError, numbered_lines, read_json
from vidjax.data.sources.walking import names_in
from vidjax.data.storage import FrameFolder
from vidjax.errors import UserError
from vidjax.storage import (
    Path,
)

type Annotations = tuple[Iterator[Row], ClassTable | None]

UCF_FILE = re.compile(r"(train|test)list0([123])\.txt|classInd\.txt")
HMDB_FILE = re.compile(r"(.+)_test_split([123])\.txt")
# Kinetics-400 ships intact copies of its corrupt videos here, and leaves the corrupt ones in place.
_REPLACEMENTS = ("replacement", "replacement_for_corrupted_k400")


def kinetics(table: Table, split: str, media: MediaFiles, data: Data) -> Annotations:
    """The files are already trimmed, so the times only name them."""

    def rows() -> Iterator[Row]:
        for where, cells in _records(table):
            start, end = _youtube_span(where, cells, "youtube_id", "time_start", "time_end")
            labels = (cells["label"],) if cells.get("label") else ()
            own_split = parse_split(where, cells["split"]) if "split" in cells else split
            stem = f"{cells['youtube_id']}_{round(start):06}_{round(end):06}"
            path = media.find(where, stem, [*_REPLACEMENTS, own_split, *labels])
            yield from _unless_missing(
                media,
                Row(where, own_split, Example(path or media.resolve(f"{stem}.mp4"), labels)),
                found=bool(path),
            )

    return rows(), None


def audioset(table: Table, split: str, media: MediaFiles, data: Data) -> Annotations:
    """The release names no files. They are taken to be trimmed, and named by `data.pattern` or by id."""
    classes = numbered_rows(table.path.with_name("class_labels_indices.csv"), "index", "mid", "display_name")
    names = {cells["mid"]: cells["display_name"] for cells in classes.values()}
    patterns = (
        [data.pattern]
        if data.pattern
        else [
            "{id}_{start}_{end}",
            "{id}_{start:06}_{end:06}",
            "{id}_{start:.3f}_{end:.3f}",
            "{id}_{start}",
            "Y{id}",
            "{id}",
        ]
    )

    def find(where: str, **fields: object) -> str | None:
        for pattern in patterns:
            try:
                name = pattern.format(**fields)
            except (KeyError, IndexError, ValueError) as error:
                raise UserError(
                    f"--data-pattern {pattern!r} may hold only {{id}}, {{start}} and {{end}} ({error!r})."
                ) from error
            *folders, name = name.split("/")
            if path := media.find(where, re.sub(r"\.[a-zA-Z]\w{1,3}$", "", name), folders):
                return path
        return None

    def rows() -> Iterator[Row]:
        for where, cells in _records(table):
            start, end = (
                int(time) if time.is_integer() else time
                for time in _youtube_span(where, cells, "ytid", "start_seconds", "end_seconds")
            )
            labels = tuple(
                names.get(code.strip(), code.strip())
                for code in cells["positive_labels"].split(",")
                if code.strip()
            )
            path = find(where, id=cells["ytid"], start=start, end=end)
            yield from _unless_missing(
                media,
                Row(where, split, Example(path or media.resolve(cells["ytid"]), labels)),
                found=bool(path),
            )

    return rows(), {number: cells["display_name"] for number, cells in classes.items()} or None


def epic_kitchens(table: Table, split: str, media: MediaFiles, data: Data) -> Annotations:
    """Videos are cut by timestamp: the frame columns do not count at the videos' own rates.

    A class is "<verb> <noun>", or the one that `data.label_column` names. Without the class files, or with
    the column "ids", the numbers stand for the words.
    """
    if data.label_column not in (None, "verb", "noun", "ids"):
        raise UserError("For Epic Kitchens, --data-label-column is verb, noun or ids.")
    parts = [data.label_column] if data.label_column in ("verb", "noun") else ["verb", "noun"]
    words = {
        part: {
            number: str(number) if data.label_column == "ids" else cells["key"]
            for number, cells in numbered_rows(
                table.path.with_name(f"EPIC_100_{part}_classes.csv"), "id", "key"
            ).items()
        }
        for part in parts
    }

    def word(where: str, part: str, cell: str) -> str:
        cell = cell.removesuffix(".0")
        if not cell.isdecimal() or (words[part] and int(cell) not in words[part]):
            raise UserError(f"{where}: {part}_class is {cell!r}, which is not in the table of {part}s.")
        return words[part].get(int(cell), cell)

    def rows() -> Iterator[Row]:
        for where, cells in _records(table):
            labels = (
                (" ".join(word(where, part, cells[f"{part}_class"]) for part in parts),)
                if "verb_class" in cells
                else ()
            )
            start, end = parse_span(where, cells, "start_timestamp", "stop_timestamp")
            if start is None or end is None:
                raise UserError(f"{where}: start_timestamp or stop_timestamp is empty.")
            path = media.find_or_expect(where, f"{cells['video_id']}.MP4")
            if media.has_frame_folders:
                yield Row(where, split, Example(path, labels, storage=_epic_frames(where, cells)))
            else:
                yield Row(where, split, Example(path, labels, start, end))

    # Every pair is a class, since validation holds pairs that training does not.
    return rows(), dict(
        enumerate(map(" ".join, itertools.product(*(words[part].values() for part in parts))))
    ) or None


def _epic_frames(where: str, cells: dict[str, str]) -> FrameFolder:
    """The released frames have no timestamps. The frame columns count them, from 1."""
    first, last = (cells.get(column, "").removesuffix(".0") for column in ("start_frame", "stop_frame"))
    if not (first.isdecimal() and last.isdecimal() and 0 < int(last) >= int(first)):
        raise UserError(
            f"{where}: start_frame and stop_frame are {first!r} and {last!r}, which is no segment."
        )
    offset = max(int(first) - 1, 0)
    return FrameFolder(offset, int(last) - offset)


def something_something(path: Path, split: str, media: MediaFiles) -> Annotations:
    entries = read_json(path)
    if not isinstance(entries, list) or not all(
        isinstance(entry, dict) and "id" in entry for entry in entries
    ):
        raise NotAnnotationsError(
            f"{path} is not Something-Something's list of objects, each with an id. Use CSV or JSON lines."
        )
    beside = names_in(path.parent)
    table = next(
        (read_class_table(path.with_name(name)) for name in beside if name.endswith("labels.json")), None
    )
    answers = {}
    for name in beside if split == "test" else ():
        if name.endswith("test-answers.csv"):
            answers = {
                line.partition(";")[0]: line.partition(";")[2]
                for _, line in numbered_lines(path.with_name(name))
            }

    def rows() -> Iterator[Row]:
        for number, entry in enumerate(entries, start=1):
            where = f"{path}, entry {number}"
            template = entry.get("template") or answers.get(str(entry["id"]))
            labels = (re.sub(r"[\[\]]", "", template),) if template else ()
            yield Row(where, split, Example(media.find_or_expect(where, f"{entry['id']}.webm"), labels))

    return rows(), table


def ucf101(path: Path, media: MediaFiles, data: Data) -> Annotations:
    """The class is the folder in each row, since the test lists have no label."""
    match = UCF_FILE.fullmatch(path.name)
    assert match is not None
    table = read_class_table(path.with_name("classInd.txt"), data.encoding)
    fold = data.fold or match[2] or 1

    def rows() -> Iterator[Row]:
        for split in ("test",) if match[1] == "test" else ("train", "test"):
            for where, line in numbered_lines(path.with_name(f"{split}list0{fold}.txt"), data.encoding):
                if not (row := re.fullmatch(r"([^/\\]+)[/\\](\S+)(?:\s+(\d+))?", line)):
                    raise UserError(f"{where}: expected `Class/video.avi`, and perhaps a class number.")
                if row[3] and table.get(int(row[3])) != row[1]:
                    raise UserError(f"{where}: {row[3]} is not the number of {row[1]} in classInd.txt.")
                yield Row(where, split, Example(media.find_or_expect(where, row[2], [row[1]]), (row[1],)))

    return rows(), table


def hmdb51(path: Path, media: MediaFiles, data: Data) -> Annotations:
    """One list for each class and fold. Its numbers are not labels: 1 trains, 2 tests and 0 is unused."""
    named = HMDB_FILE.fullmatch(path.name)
    assert named is not None
    matches = filter(None, map(HMDB_FILE.fullmatch, names_in(path.parent)))
    lists = {
        match[1]: path.with_name(match[0]) for match in matches if match[2] == str(data.fold or named[2])
    }

    def rows() -> Iterator[Row]:
        for name, file in lists.items():
            for where, line in numbered_lines(file, data.encoding):
                if not (row := re.fullmatch(r"(.+?)\s+([012])", line)):
                    raise UserError(f"{where}: expected a file name, and then 0, 1 or 2.")
                if row[2] != "0":
                    yield Row(
                        where,
                        "train" if row[2] == "1" else "test",
                        Example(media.find_or_expect(where, row[1], [name]), (name,)),
                    )

    return rows(), dict(enumerate(sorted(lists)))


def _records(table: Table) -> Iterator[Record]:
    """A list with no rows would silently take its split away."""
    first = next(table.records, None)
    if first is None:
        raise UserError(f"{table.path} has a header, but no rows.")
    return itertools.chain([first], table.records)


def _youtube_span(
    where: str, cells: dict[str, str], id_column: str, start_column: str, end_column: str
) -> tuple[float, float]:
    if not re.fullmatch(r"[\w-]{11}", cells[id_column]):
        raise UserError(
            f"{where}: {cells[id_column]!r} is not a YouTube id. A spreadsheet may have changed it; use the "
            "original file."
        )
    start, end = parse_span(where, cells, start_column, end_column)
    if start is None or end is None:
        raise UserError(f"{where}: {start_column} or {end_column} is empty.")
    return start, end


def _unless_missing(media: MediaFiles, row: Row, *, found: bool) -> Sequence[Row]:
    """Videos vanish from YouTube. Training goes without them, and evaluation counts them as skipped."""
    media.loses_files = True
    if found or row.split != "train":
        return [row]
    media.missing.append(row.example.path)
    return []
