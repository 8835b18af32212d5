"""Reading names: their order, and the split that they stand for."""

import hashlib
import re

UNSPLIT = "all"
SPLIT_SPELLINGS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validate", "validation", "dev", "eval", "evaluation"),
    "test": ("test", "testing"),
}
_SPLITS = {spelling: split for split, spellings in SPLIT_SPELLINGS.items() for spelling in spellings}
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(_SPLITS)})(?=list|set|data|[^a-z]|$)", re.IGNORECASE)
# Words that say what a folder holds without naming a class, as in "train_set" or "rgb_frames".
_GENERIC = (
    "audio|clips?|data|datasets?|files|frames?|images?|imgs?|jpe?gs?|raw(?=_?frames)|rgb|sets?|split|videos?"
    "|wavs?"
)
_GENERIC_NAME = re.compile(rf"(?:(?:{_GENERIC})[\W\d_]*)+", re.IGNORECASE)
_PADDING = rf"(?:{_GENERIC}|[\W\d_])*"
_SPLIT_FOLDER = re.compile(rf"{_PADDING}({'|'.join(_SPLITS)}){_PADDING}", re.IGNORECASE)

# What file managers and archivers leave beside the data.
_CLUTTER = {"__macosx", "@eadir", "thumbs.db", "desktop.ini", "$recycle.bin"}


def split_name(name: str) -> str:
    """`train`, `val` or `test` for their usual spellings, such as "Validation" or "train_set"."""
    # A number may tell two splits apart, as in TFDS's "test" and "test2015".
    split = None if re.search(r"\d", name) else folder_split(name)
    return split or name.lower()


def folder_split(name: str) -> str | None:
    """The split that a name such as "TrainSet", "val_256" or "videos_test" stands for."""
    match = _SPLIT_FOLDER.fullmatch(name)
    return _SPLITS.get(match[1].lower()) if match else None


def is_generic(name: str) -> bool:
    """Whether a folder's name, such as "videos" or "jpegs_256", says only that it holds media."""
    return bool(_GENERIC_NAME.fullmatch(name))


def words_in(name: str) -> list[str]:
    """Runs of letters or of digits, in lower case."""
    return re.findall(r"[^\W\d_]+|\d+", name.lower())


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
