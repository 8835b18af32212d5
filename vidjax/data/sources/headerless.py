"""Something-Something v1 and Moments in Time. Their lists have no header, so file names identify them."""

import re
from collections.abc import Iterator

from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example
from vidjax.data.kinds import Kind
from vidjax.data.names import folder_split, split_in
from vidjax.data.sources.class_tables import read_class_table
from vidjax.data.sources.location import Data
from vidjax.data.sources.media_files import MediaFiles
from vidjax.data.sources.rows import Row, assemble, class_table
from vidjax.data.sources.text import Line, is_comment, numbered_lines
from vidjax.data.sources.walking import join, names_in
from vidjax.errors import UserError
from vidjax.storage import Path, absolute

SOMETHING_V1_FILE = re.compile(r"something-something-v1-(train|validation|test)\.csv")
MOMENTS_FILE = re.compile(r"(training|validation)Set\.csv")

_SEPARATOR = r'"?\s*[;,\t|]\s*"?'
# As in `100218;Holding something`. The test list has only ids, and a class may hold commas.
_SOMETHING_ROW = re.compile(rf'"?(?P<id>[0-9]+)(?:\.0+)?(?:{_SEPARATOR}(?P<label>.*?))?"?[;,\s]*')
# As in `clapping/a.mp4,clapping,4,0`. The numbers are the annotators' votes for and against.
_MOMENTS_ROW = re.compile(rf'"?(?P<path>.+?\.\w+){_SEPARATOR}(?P<label>[^;,\t|"]+?)(?:{_SEPARATOR}.*|"?)')


def read_something_something_v1(files: list[Path], data: Data, kind: Kind | None) -> Dataset:
    """Each video is a folder of frames that is named by its id."""
    folder = files[0].parent
    media = MediaFiles(folder, data, kind)
    # The official folder is known by name, which spares listing five million frames.
    places = [media.root] if data.root else [folder, absolute(folder).parent]
    official = [place / "20bn-something-something-v1" for place in places]
    frames = next((str(place) for place in official if place.is_dir()), None)

    def rows() -> Iterator[Row]:
        for split, file in _with_other_splits(files[0], SOMETHING_V1_FILE):
            for where, row in _matches(file, data, _SOMETHING_ROW, "100218;Holding something"):
                if not row["label"] and split != "test":
                    raise UserError(f"{where}: the class is missing after the id {row['id']}.")
                path = join(frames, row["id"]) if frames else media.find_or_expect(where, row["id"])
                yield Row(where, split, Example(path, (row["label"],) if row["label"] else ()))

    table = class_table(data)
    labels_file = folder / "something-something-v1-labels.csv"
    if not table and labels_file.exists():
        # It is no table, despite its suffix: each line is one name, commas and all.
        table = dict(enumerate(line.strip('"') for _, line in _filled_lines(labels_file, data)))
    return assemble(files[0], rows(), table, data.label_offset)


def read_moments_in_time(files: list[Path], data: Data, kind: Kind | None) -> Dataset:
    """Paths start below the folders training and validation."""
    folder = files[0].parent
    media = MediaFiles(folder, data, kind)
    places = [media.root, folder] if data.root else [folder, absolute(folder).parent]
    split_folders = {
        folder_split(name): str(place / name)
        for place in reversed(places)
        for name in names_in(place)
        if folder_split(name) and (place / name).is_dir()
    }

    def rows() -> Iterator[Row]:
        for split, file in _with_other_splits(files[0], MOMENTS_FILE):
            for where, row in _matches(file, data, _MOMENTS_ROW, "clapping/a.mp4,clapping,4,0"):
                *folders, name = re.split(r"[/\\]", row["path"])
                if split in split_folders:
                    path = join(split_folders[split], *folders, name)
                else:
                    path = media.find_or_expect(where, name, [split, *folders])
                yield Row(where, split, Example(path, (row["label"],)))

    table = class_table(data) or read_class_table(folder / "moments_categories.txt", data.encoding)
    return assemble(files[0], rows(), table, data.label_offset)


def _with_other_splits(file: Path, pattern: re.Pattern[str]) -> Iterator[tuple[str, Path]]:
    """(split, file). A training file brings the others."""
    names = names_in(file.parent) if split_in(file.name) == "train" else [file.name]
    by_split = {split_in(name): name for name in names if pattern.fullmatch(name)}
    for split in ("train", "val", "test"):
        if split in by_split:
            yield split, file.with_name(by_split[split])


def _filled_lines(file: Path, data: Data) -> list[Line]:
    """Without comments, and without a spreadsheet's empty rows and its line that names the separator."""
    lines = [
        (where, line)
        for where, line in numbered_lines(file, data.encoding)
        if not (is_comment(line) or re.fullmatch(r'[;,|"\s]*|sep=.?', line))
    ]
    if not lines:
        raise UserError(f"{file} is empty.")
    return lines


def _matches(
    file: Path, data: Data, pattern: re.Pattern[str], example: str
) -> Iterator[tuple[str, re.Match[str]]]:
    for where, line in _filled_lines(file, data):
        row = pattern.fullmatch(line)
        if row is None:
            raise UserError(f"{where}: expected a row such as `{example}`, not {line!r}.")
        yield where, row
