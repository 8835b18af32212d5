"""Finds a dataset's annotation files, and hands each to the reader for its content."""

import dataclasses
import itertools
import logging
import re
from collections.abc import Callable, Iterator, Sequence

from vidjax.data.dataset import Dataset
from vidjax.data.kinds import ANY_SUFFIX, Kind, suffix_of
from vidjax.data.names import SPLIT_SPELLINGS, UNSPLIT, split_in, split_name, without_split
from vidjax.data.sources import native
from vidjax.data.sources.class_tables import read_class_table
from vidjax.data.sources.columns import count_known, id_column, path_column
from vidjax.data.sources.frame_segments import with_times
from vidjax.data.sources.listings import list_rows
from vidjax.data.sources.location import Data
from vidjax.data.sources.media_files import MediaFiles
from vidjax.data.sources.rows import Row, assemble, class_table
from vidjax.data.sources.table_rows import check_ids, table_rows
from vidjax.data.sources.tables import OBJECT_SUFFIXES, Table, read_table
from vidjax.data.sources.text import NotAnnotationsError
from vidjax.data.sources.walking import names_in
from vidjax.data.sources.written_paths import WrittenPaths
from vidjax.errors import StorageError, UserError, listing
from vidjax.storage import Path, as_path

logger = logging.getLogger(__name__)

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".list")
_SUFFIXES = (*_TEXT_SUFFIXES, ".xlsx", *OBJECT_SUFFIXES)
_ANNOTATION_FOLDERS = (
    "annotations",
    "annotation",
    "labels",
    "ucftraintestlist",
    "testtrainmulti_7030_splits",
)
_NATIVE_TABLES: dict[frozenset[str], Callable[[Table, str, MediaFiles, Data], native.Annotations]] = {
    frozenset({"youtube_id", "time_start", "time_end"}): native.kinetics,
    frozenset({"ytid", "start_seconds", "end_seconds", "positive_labels"}): native.audioset,
    frozenset({"narration_id", "video_id", "start_timestamp", "stop_timestamp"}): native.epic_kitchens,
}
# Names that do not differ from their training file's by the split word alone.
_PARTNERS = {
    "balanced_train_segments.csv": "eval_segments.csv",
    "unbalanced_train_segments.csv": "eval_segments.csv",
    "EPIC_100_train.csv": "EPIC_100_test_timestamps.csv",
}
_MAX_CANDIDATES = 20  # A folder with more text files than this has one for each video.


def find_annotations(folder: Path, data: Data, kind: Kind | None) -> list[Path]:
    """The files that describe a folder's media, or none if its subfolders should."""
    names = names_in(folder)
    inner = [
        folder / name for name in names if name.lower() in _ANNOTATION_FOLDERS and (folder / name).is_dir()
    ]
    splits = [
        folder / name for name in names if split_name(name) in SPLIT_SPELLINGS and (folder / name).is_dir()
    ]
    metadata = [
        file
        for place in (folder, *splits)
        for suffix in (".csv", ".jsonl", ".parquet")
        if (file := place / f"metadata{suffix}").exists()
    ]
    if metadata := [file for file in metadata if _is_labelled(file, data, kind)]:
        return metadata
    for place in (folder, *inner):
        # Excel keeps a lock file, ~$name.xlsx, beside a workbook that is open.
        names = [name for name in names_in(place) if suffix_of(name) in _SUFFIXES and name[:2] != "~$"]
        if official := [
            name for name in names if native.UCF_FILE.fullmatch(name) or native.HMDB_FILE.fullmatch(name)
        ]:
            return [place / official[0]]
        candidates = [name for name in names if split_in(name) == "train"] or names
        if len(candidates) <= _MAX_CANDIDATES and (
            files := [place / name for name in candidates if _is_labelled(place / name, data, kind)]
        ):
            if len(files) > 1 and not all(file.name in _PARTNERS for file in files):
                raise UserError(
                    f"{place} holds several annotation files ({listing(file.name for file in files)}). Give "
                    "the one to use as DATA."
                )
            return files
    return []


def read_annotations(files: Sequence[Path], data: Data, kind: Kind | None) -> Dataset:
    """Reads `files`, and with a training file the validation and test files named like it."""
    if _has_official_folds(files[0]) and data.fold not in (None, 1, 2, 3):
        raise UserError(f"{files[0]} has three official folds, so --data-fold must be 1, 2 or 3.")
    files = list(dict.fromkeys([*files, *(partner for file in files for partner in _partners(file))]))
    media = {
        folder: MediaFiles(folder, data, kind) for folder in dict.fromkeys(file.parent for file in files)
    }
    read = [_read(file, media[file.parent], data, kind) for file in files]
    rows = [
        row
        for (file_rows, _), file in zip(read, files, strict=True)
        for row in _with_existing_media(list(file_rows), media[file.parent])
    ]
    if missing := [path for files_there in media.values() for path in files_there.missing]:
        logger.warning(
            f"{len(missing)} training file(s) that {files[0]} lists are missing, and are left out: "
            f"{listing(missing, 2)}."
        )
    table = class_table(data) or next((table for _, table in read if table), None)
    dataset = assemble(files[0], rows, table, data.label_offset, missing)
    dataset = dataclasses.replace(dataset, loses_files=any(each.loses_files for each in media.values()))
    splits = {split: with_times(examples) for split, examples in dataset.splits.items()}
    return dataclasses.replace(dataset, splits=splits, has_own_folds=_has_official_folds(files[0]))


def _has_official_folds(file: Path) -> bool:
    return bool(native.UCF_FILE.fullmatch(file.name) or native.HMDB_FILE.fullmatch(file.name))


def _read(
    file: Path, media: MediaFiles, data: Data, kind: Kind | None, *, is_trial: bool = False
) -> native.Annotations:
    """A trial is of a file that the user did not name, to see whether it is a folder's annotations."""
    if native.UCF_FILE.fullmatch(file.name):
        return native.ucf101(file, media, data)
    if native.HMDB_FILE.fullmatch(file.name):
        return native.hmdb51(file, media, data)
    folder_split = split_name(file.parent.name)
    split = split_in(file.name) or (
        folder_split if file.stem == "metadata" and folder_split in SPLIT_SPELLINGS else UNSPLIT
    )
    table = _find_table(file, data)
    if table is None and file.suffix.lower() == ".json":
        return native.something_something(file, split, media)
    if table is None and file.suffix.lower() in OBJECT_SUFFIXES:
        raise NotAnnotationsError(f"{file} has no column named path or file_name. Give --data-path-column.")
    paths = WrittenPaths(media, kind)
    if table is None and data.numeric:
        # In a list, -1 means no label, and further numbers may be frame counts.
        raise NotAnnotationsError(
            f"{file} has no header, which numeric labels need. Give it a first row such as `path,label`."
        )
    if table is None:
        return list_rows(file, split, paths, data), None
    if is_trial and _holds_predictions(table.columns):
        raise NotAnnotationsError(f"{file} holds a model's predictions.")
    if not data.path_column and (reader := _native_reader(table.columns)):
        data.refuse_column_options(f"{file} is in a public dataset's own layout", but=("label",))
        return reader(table, split, media, data)
    if not path_column(table.columns, data) and (column := id_column(table.columns)):
        table = check_ids(table, column, paths)
    return table_rows(table, split, paths, data, is_trial=is_trial), None


def _holds_predictions(columns: Sequence[str]) -> bool:
    """Whether it is what `vidjax evaluate` writes, for classes or for numbers."""
    first_words = {column.partition("_")[0] for column in columns}
    return {"prediction", "score"} <= set(columns) or {"label", "prediction", "error"} <= first_words


def _find_table(file: Path, data: Data) -> Table | None:
    suffix = file.suffix.lower()

    def is_header(columns: list[str]) -> bool:
        if _native_reader(columns) or path_column(columns, data):
            return True
        is_something_something = suffix == ".json" and id_column(columns) == "id"
        return bool(id_column(columns)) and not data.path_column and not is_something_something

    def is_spaced_header(columns: list[str]) -> bool:
        # A title is words with spaces too. Below `path label`, a list reads paths with spaces in them.
        is_list = len(columns) == 2 and is_header(columns[:1])
        return is_header(columns) and not is_list and count_known(columns) >= max(2, len(columns) - 1)

    table = read_table(file, is_header, data.encoding)
    if table is None and suffix in _TEXT_SUFFIXES:
        return read_table(file, is_spaced_header, data.encoding, delimiters=" ")
    return table


def _native_reader(
    columns: Sequence[str],
) -> Callable[[Table, str, MediaFiles, Data], native.Annotations] | None:
    return next((reader for needed, reader in _NATIVE_TABLES.items() if needed <= set(columns)), None)


def _partners(file: Path) -> Iterator[Path]:
    if split_in(file.name) == "train" and not native.UCF_FILE.fullmatch(file.name):
        for name in names_in(file.parent):
            if split_in(name) in ("val", "test") and (
                without_split(name) == without_split(file.name) or name == _PARTNERS.get(file.name)
            ):
                yield file.with_name(name)


def _is_labelled(file: Path, data: Data, kind: Kind | None) -> bool:
    """A file that is annotations but has a fault raises, rather than being passed over."""
    if _is_class_file(file, data):
        return False
    try:
        media = MediaFiles(file.parent, data, kind)
        rows, _ = _read(file, media, data, kind, is_trial=True)
        return any(row.example.is_labelled for row in itertools.islice(rows, 1000)) or bool(media.missing)
    except NotAnnotationsError:
        return False


def _is_class_file(file: Path, data: Data) -> bool:
    """Its line `0 cat` would otherwise label the video 0.mp4, and `cat 0` the folder cat."""
    if split_in(file.name) or not re.search(r"class|label|categor|names", file.name, re.IGNORECASE):
        return False
    try:
        table = read_class_table(file, data.encoding)
    except StorageError:
        raise
    except UserError:
        return False
    is_media = any(
        suffix_of(word) in ANY_SUFFIX for name in table.values() for word in re.split(r"[\s,;]", name)
    )
    return not is_media and min(table) <= 1 and max(table) <= len(table)


def _with_existing_media(rows: list[Row], media: MediaFiles) -> list[Row]:
    """Catches a wrong root from a sample: asking after every file would take minutes on a network drive."""
    sample = [row for row in rows[:: max(1, len(rows) // 30)] if row.split != "test"]
    if sample and not any(as_path(row.example.path).exists() for row in sample):
        raise UserError(
            f"{sample[0].where}: {sample[0].example.path} does not exist, nor does any other file that was "
            f"tried. Paths are taken from {media.root}; give another folder as --data-root."
        )
    return rows
