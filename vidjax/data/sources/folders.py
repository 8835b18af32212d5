"""Folders of videos, frames, images or audio: `[split/][class/].../example`."""

import logging
from collections import Counter, defaultdict
from typing import NamedTuple

from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example
from vidjax.data.kinds import ANY_SUFFIX, READABLE, SUFFIXES, Kind, suffix_of
from vidjax.data.names import UNSPLIT, folder_split, is_generic
from vidjax.data.sources.flow_folders import flow_folders, outside
from vidjax.data.sources.location import Data
from vidjax.data.sources.masked_folders import is_in_mask_folder
from vidjax.data.sources.rows import Row, assemble, class_table
from vidjax.data.sources.split_folders import has_splits_in_classes, split_folders
from vidjax.data.sources.walking import Parts, join, walk
from vidjax.errors import UserError, listing
from vidjax.storage import Path, as_path

logger = logging.getLogger(__name__)


class _Item(NamedTuple):
    """A file or a folder of frames."""

    parts: Parts  # Its path below the dataset's folder.
    place: Parts  # The same as `[split/][class/].../name`, once folders that mean nothing are dropped.


def find_files(folder: Path, kind: Kind) -> list[str]:
    """The examples at any depth below `folder`, in a fixed order, for predicting."""
    files, found = _media_below(folder, kind)
    if kind == "masked_image":
        files = [parts for parts in files if not is_in_mask_folder(parts)] or files
    if (found, kind) == ("image", "video"):
        logger.info(f"{folder} holds images: reading each folder of them as the frames of one video.")
        files = list(dict.fromkeys(parts[:-1] for parts in files))
    return [join(folder, *parts) for parts in files]


def read_folders(root: Path, data: Data, kind: Kind | None) -> Dataset:
    files, found = _media_below(root, "image" if data.format in ("images", "frames") else kind)
    table = class_table(data)
    listed = set(table.values()) if table else set()
    may_be_frames = found == "image" and kind != "image" and data.format != "images"
    files, root = _unwrapped(files, root, listed, may_be_frames=may_be_frames)
    prefix = str(root)

    if has_splits_in_classes(prefix, files):
        places = [(parts[1], parts[0], *parts[2:]) if len(parts) > 2 else parts for parts in files]
    else:
        places = files
    splits = split_folders(prefix, places, listed)
    items = _without_inner_wrappers(list(map(_Item, files, places)), splits, listed)
    if may_be_frames:
        items = _as_frames_or_stills(items, root, data, class_depth=1 + bool(splits))

    rows = []
    left_out = []
    for parts, place in items:
        path = join(prefix, *parts)
        if not splits:
            rows.append(Row(path, UNSPLIT, Example(path, place[:-1][:1])))
        elif place and place[0] in splits:
            rows.append(Row(path, splits[place[0]], Example(path, place[1:-1][:1])))
        else:
            left_out.append(path)
    labelled_splits = {row.split for row in rows if row.example.labels}
    left_out += [row.where for row in rows if row.split in labelled_splits and not row.example.labels]
    if left_out:
        logger.warning(
            f"Leaving out {len(left_out)} file(s) that are in no {'split or ' if splits else ''}class "
            f"folder: {listing(left_out, 3)}."
        )
    rows = [row for row in rows if row.example.labels or row.split not in labelled_splits]
    return assemble(root, rows, table, data.label_offset, verbatim=True)


def _unwrapped(
    files: list[Parts], root: Path, listed: set[str], *, may_be_frames: bool
) -> tuple[list[Parts], Path]:
    """Steps into a lone folder that holds the dataset, as an unpacked archive's does. It is no class."""
    depth = 0
    while min(map(len, files)) > depth + 2 and len({parts[depth] for parts in files}) == 1:
        if folder_split(files[0][depth]) or files[0][depth] in listed:
            break
        depth += 1
    if not depth:
        return files, root
    inner = {parts[depth] for parts in files}
    # In `cat/clip/1.jpg`, the level below the lone folder is taken up by the videos.
    holds_videos = may_be_frames and min(map(len, files)) == depth + 2
    holds_classes = len(inner) > 1 and not holds_videos
    if not (holds_classes or any(map(folder_split, inner))):
        return files, root
    root = as_path(join(root, *files[0][:depth]))
    logger.info(f"All the media is in {root}: reading that folder.")
    return [parts[depth:] for parts in files], root


def _without_inner_wrappers(items: list[_Item], splits: dict[str, str], listed: set[str]) -> list[_Item]:
    """Drops a split's lone subfolder where that is no class, as in `train/train/cat` or `val/videos/cat`."""
    subfolders = defaultdict(set)
    for item in items:
        if len(item.place) > 2 and item.place[0] in splits:
            subfolders[item.place[0]].add(item.place[1])
    classes = listed.union(*(names for names in subfolders.values() if len(names) > 1))
    wrappers = {
        (top, name)
        for top, names in subfolders.items()
        for name in names - classes
        if name == top or is_generic(name)
    }
    return [
        _Item(item.parts, (item.place[0], *item.place[2:])) if item.place[:2] in wrappers else item
        for item in items
    ]


def _as_frames_or_stills(items: list[_Item], root: Path, data: Data, class_depth: int) -> list[_Item]:
    """Images are frames if most of them lie in folders below the class folders."""
    num_nested = sum(len(item.place) > class_depth + 1 for item in items)
    if data.format != "frames" and 2 * num_nested <= len(items):
        logger.info(
            f"{root}: reading each image as a still. For folders of frames, use --data-format frames."
        )
        return items
    logger.info(f"{root}: reading each folder of images as the frames of one video.")
    return list(dict.fromkeys(_Item(item.parts[:-1], item.place[:-1]) for item in items))


def _media_below(root: Path, kind: Kind | None) -> tuple[list[Parts], Kind]:
    """The files of the best kind that fills most folders, so neither thumbnails nor a stray GIF decide."""
    files = list(walk(root))
    if flow := flow_folders(files):
        names = (join(root, *parts) for parts in sorted(flow))
        logger.info(f"Passing over {len(flow)} folder(s) of optical flow: {listing(names, 2)}.")
        files = outside(files, flow)
    # A text file is a cloud only if that is asked for, and nothing else here is one.
    if kind != "points" or any(suffix_of(parts[-1]) in SUFFIXES["points"] & ANY_SUFFIX for parts in files):
        usable = [parts for parts in files if suffix_of(parts[-1]) in ANY_SUFFIX]
    else:
        usable = files
    by_kind = {
        option: [parts for parts in usable if suffix_of(parts[-1]) in SUFFIXES[option]]
        for option in READABLE[kind]
    }
    depth = 2 if any(map(folder_split, {parts[0] for parts in files})) else 1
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
