"""Folders of videos, frames, pictures or sound: `[split/][class/].../example`."""

import logging
from collections import Counter

from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example
from vidjax.data.kinds import ANY_SUFFIX, READABLE, SUFFIXES, Kind, suffix_of
from vidjax.data.location import Data
from vidjax.data.names import SPLIT_SPELLINGS, UNSPLIT, split_name
from vidjax.data.sources.masked_folders import is_in_mask_folder
from vidjax.data.sources.rows import Row, assemble, class_table
from vidjax.data.sources.walking import Parts, join, walk
from vidjax.errors import UserError, listing
from vidjax.storage import (
    Path,
)

logger = logging.getLogger(__name__)


def find_files(folder: Path, kind: Kind) -> list[str]:
    """The examples at any depth below `folder`, in a fixed order, for predicting."""
    files, found = _media_below(folder, kind)
    if kind == "masked_image":
        files = [parts for parts in files if not is_in_mask_folder(parts)] or files
    if (found, kind) == ("image", "video"):
        logger.info(f"{folder} holds pictures: reading each folder of them as the frames of one video.")
        files = _frame_folders(files)
    return [join(folder, *parts) for parts in files]


def read_folders(root: Path, data: Data, kind: Kind | None) -> Dataset:
    files, found = _media_below(root, "image" if data.format in ("images", "frames") else kind)
    # ModelNet puts the split below the class. From here on, those two are exchanged.
    is_split_inside = (
        all(len(parts) > 2 and split_name(parts[1]) in SPLIT_SPELLINGS for parts in files if len(parts) > 1)
        and len({parts[0] for parts in files}) > 1
    )

    def exchanged(parts: Parts) -> Parts:
        return (parts[1], parts[0], *parts[2:]) if is_split_inside and len(parts) > 2 else parts

    files = list(map(exchanged, files))
    split_folders = _split_folders(root, files)
    if found == "image" and kind != "image" and data.format != "images":
        below_a_class = 3 + bool(split_folders)
        if data.format == "frames" or 2 * sum(len(parts) >= below_a_class for parts in files) > len(files):
            logger.info(f"{root}: reading each folder of pictures as the frames of one video.")
            files = _frame_folders(files)
        else:
            logger.info(
                f"{root}: reading each picture as a still. For folders of frames, use --data-format frames."
            )

    rows, outside = [], []
    for parts in files:
        split, inner = (split_folders.get(parts[0]), parts[1:]) if split_folders else (UNSPLIT, parts)
        path = join(root, *exchanged(parts))
        if split is None:
            outside.append(path)
        else:
            rows.append(Row(path, split, Example(path, inner[:-1][:1])))
    labelled_splits = {row.split for row in rows if row.example.labels}
    outside += [row.where for row in rows if row.split in labelled_splits and not row.example.labels]
    if outside:
        logger.warning(
            f"Leaving out {len(outside)} file(s) that are in no class folder: {listing(outside, 3)}."
        )
    rows = [row for row in rows if row.example.labels or row.split not in labelled_splits]
    return assemble(root, rows, class_table(data), data.label_offset, verbatim=True)


def _frame_folders(pictures: list[Parts]) -> list[Parts]:
    return list(dict.fromkeys(parts[:-1] for parts in pictures))


def _split_folders(root: Path, files: list[Parts]) -> dict[str, str]:
    """Maps folder names to splits. A folder "train" that holds only files is a class, as of vehicles."""
    tops = {parts[0] for parts in files if len(parts) > 1}
    named = {top: split_name(top) for top in sorted(tops) if split_name(top) in SPLIT_SPELLINGS}
    if len(named) < len(tops) and not any(parts[0] in named and len(parts) > 2 for parts in files):
        return {}
    for split, count in Counter(named.values()).items():
        if count > 1:
            twins = " and ".join(top for top in named if named[top] == split)
            raise UserError(
                f"{root} has both {twins}, so its {split} split is ambiguous. Merge or rename them."
            )
    return named


def _media_below(root: Path, kind: Kind | None) -> tuple[list[Parts], Kind]:
    """The files of the best kind that fills most folders, so neither thumbnails nor a stray GIF decide."""
    files = list(walk(root))
    # A text file is a cloud only if that is asked for, and nothing else here is one.
    if kind != "points" or any(suffix_of(parts[-1]) in SUFFIXES["points"] & ANY_SUFFIX for parts in files):
        usable = [parts for parts in files if suffix_of(parts[-1]) in ANY_SUFFIX]
    else:
        usable = files
    by_kind = {
        option: [parts for parts in usable if suffix_of(parts[-1]) in SUFFIXES[option]]
        for option in READABLE[kind]
    }
    depth = 2 if any(split_name(parts[0]) in SPLIT_SPELLINGS for parts in files) else 1
    spread = {option: len({parts[:-1][:depth] for parts in found}) for option, found in by_kind.items()}
    chosen = next(
        option for option in by_kind if 2 * spread[option] > max(spread.values()) or not any(spread.values())
    )
    suffixes = Counter(
        suffix_of(parts[-1]) or "with no extension"
        for parts in files
        if len(parts) > 1 or not by_kind[chosen]
    )
    taken = {suffix_of(parts[-1]) for parts in by_kind[chosen]}
    others = listing(f"{count} {suffix}" for suffix, count in suffixes.most_common() if suffix not in taken)
    if not by_kind[chosen]:
        raise UserError(
            f"{root} holds no {' or '.join(READABLE[kind])} files."
            + (f" It holds only: {others}." if others else "")
        )
    if others:
        logger.info(f"{root}: passing over files of other kinds ({others}).")
    return by_kind[chosen], chosen
