"""Recognises a public dataset by the names of its files, in the folders that its download unpacks to."""

import dataclasses
import logging
import re
from collections.abc import Callable, Iterator

from vidjax.data.dataset import Dataset
from vidjax.data.kinds import ANY_SUFFIX, Kind, suffix_of
from vidjax.data.names import split_in
from vidjax.data.sources import annotations, headerless, imagenet, native
from vidjax.data.sources.location import Data
from vidjax.data.sources.walking import names_in
from vidjax.errors import UserError
from vidjax.storage import Path, read_range

logger = logging.getLogger(__name__)

type Reader = Callable[[list[Path], Data, Kind | None], Dataset]

_ANNOTATION_FOLDER = re.compile(r"annot|label|split|list|metadata|csv", re.IGNORECASE)
_DATASET_FOLDER = re.compile(r"kinetics|k[467]00|moments|something|ucf|hmdb|epic|audioset", re.IGNORECASE)
_MAX_DEPTH = 2
_KINETICS_FILE = re.compile(
    r"(kinetics[-_]?(\d00)?[-_])?(train|val|validate|validation|test)\.(csv|txt)", re.IGNORECASE
)
# The files to start from. The annotation reader finds their other splits.
_TRAINING_FILE = re.compile(
    r"EPIC_100_train\.csv|(un)?balanced_train_segments\.csv|something-something-v2-train\.json"
)


def read_public(path: Path, data: Data, kind: Kind | None) -> Dataset | None:
    """None if `path` is no public dataset, or is a file that the annotation reader knows by its content."""
    if not path.is_dir():
        reader = _headerless_reader(path.parent, path.name)
        return reader([path], data, kind) if reader else None
    if dataset := imagenet.read_imagenet(path, data):
        return dataset
    for folder, names in _places(path):
        reader, chosen = _recognise(folder, names)
        if chosen:
            logger.info(f"Reading the annotations in {folder / chosen[0]}.")
            # The usual search for media reaches no higher than the annotations' parent.
            if not data.root and path not in (folder, folder.parent):
                data = dataclasses.replace(data, root=str(path))
            return reader([folder / name for name in chosen], data, kind)
    return None


def _places(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Folders that may hold annotations, nearest first. Going by name spares listing every class folder."""
    level = [root]
    for _ in range(_MAX_DEPTH + 1):
        below: list[Path] = []
        for folder in level:
            names = names_in(folder)
            yield folder, names
            if any(_is_own_list(name) for name in names):
                continue  # A user's own lists win over official ones that lie deeper.
            names = [name for name in names if suffix_of(name) not in ANY_SUFFIX]
            likely = [*filter(_ANNOTATION_FOLDER.search, names), *filter(_DATASET_FOLDER.search, names)]
            below += [folder / name for name in dict.fromkeys(likely) if (folder / name).is_dir()]
        level = below


def _is_own_list(name: str) -> bool:
    is_table = suffix_of(name) in (".csv", ".tsv", ".txt", ".list", ".json", ".jsonl", ".parquet", ".xlsx")
    return is_table and (split_in(name) == "train" or name.startswith(("metadata.", "labels.csv")))


def _recognise(folder: Path, names: list[str]) -> tuple[Reader, list[str]]:
    """The reader, and the files to give it. There are none if the folder holds no known annotations."""
    for name in names:
        if (reader := _headerless_reader(folder, name)) and split_in(name) == "train":
            return reader, [name]
    official = [name for name in names if native.UCF_FILE.fullmatch(name) or native.HMDB_FILE.fullmatch(name)]
    chosen = official[:1] or list(filter(_TRAINING_FILE.fullmatch, names)) or _kinetics_files(folder, names)
    if not chosen and {"train.json", "validation.json", "labels.json", "test-answers.csv"} <= set(names):
        chosen = ["train.json"]
    return annotations.read_annotations, chosen


def _headerless_reader(folder: Path, name: str) -> Reader | None:
    if headerless.SOMETHING_V1_FILE.fullmatch(name):
        return headerless.read_something_something_v1
    # Anyone might call a list trainingSet.csv, so the class file must lie beside it.
    if headerless.MOMENTS_FILE.fullmatch(name) and (folder / "moments_categories.txt").exists():
        return headerless.read_moments_in_time
    return None


def _kinetics_files(folder: Path, names: list[str]) -> list[str]:
    """One for each split. Kinetics-600 has train.txt and val.txt beside test.csv."""
    names = list(filter(_KINETICS_FILE.fullmatch, names))
    # One header decides for all, so that a damaged list is reported rather than passed over.
    if not any(b"youtube_id" in read_range(folder / name, 0, 200) for name in names):
        return []
    by_split: dict[str | None, str] = {}
    for name in names:
        other = by_split.setdefault(split_in(name), name)
        if other.rpartition(".")[0] != name.rpartition(".")[0]:
            raise UserError(f"{folder} holds both {other} and {name}. Give the training file to use as DATA.")
    if "train" not in by_split:
        return []
    return [by_split[split] for split in ("train", "val", "test") if split in by_split]
