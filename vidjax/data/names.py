"""Reading names: their order, and the split that they stand for."""

import hashlib
import re

UNSPLIT = "all"
SPLIT_SPELLINGS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validate", "validation", "dev", "eval"),
    "test": ("test", "testing"),
}
_SPLITS = {spelling: split for split, spellings in SPLIT_SPELLINGS.items() for spelling in spellings}
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(_SPLITS)})(?=list|[^a-z]|$)", re.IGNORECASE)

# What file managers and archivers leave beside the data.
_CLUTTER = {"__macosx", "@eadir", "thumbs.db", "desktop.ini", "$recycle.bin"}


def split_name(name: str) -> str:
    """`train`, `val` or `test` for their usual spellings."""
    return _SPLITS.get(name.lower(), name.lower())


def split_in(file_name: str) -> str | None:
    """The split that a name such as `kinetics_val.csv` stands for, if it names exactly one."""
    splits = {split_name(word) for word in _SPLIT_WORD.findall(file_name)}
    return splits.pop() if len(splits) == 1 else None


def without_split(file_name: str) -> str:
    """The same for `train.csv` as for `validation.csv`."""
    return _SPLIT_WORD.sub("*", file_name).lower()


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key under which "2" comes before "10"."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))], name


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogateescape"), digest_size=8).hexdigest()
