"""A folder of images beside a folder of their masks, with the split above or below those."""

import contextlib
import logging
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example
from vidjax.data.kinds import SUFFIXES, suffix_of
from vidjax.data.masks import IGNORED, MAX_STRAY_FRACTION, Masked, read_mask
from vidjax.data.names import UNSPLIT, folder_split
from vidjax.data.sources.class_tables import numbered_rows, read_class_table
from vidjax.data.sources.location import Data
from vidjax.data.sources.walking import Parts, join, names_in, walk
from vidjax.data.workers import Workers
from vidjax.errors import MediaError, UserError, listing
from vidjax.storage import (
    Path,
    as_path,
)

logger = logging.getLogger(__name__)

_IMAGE_FOLDERS = {"images", "image", "imgs", "img", "img_dir", "jpegimages"}
_MASK_FOLDERS = {"masks", "mask", "annotations", "labels", "ann_dir", "segmentationclass"}
_MASK_ENDING = re.compile(r"[_.-](mask|label|seg|gt)$", re.IGNORECASE)
_CLASS_FILES = (
    "objectinfo150.txt",
    "classes.txt",
    "classes.csv",
    "classes.json",
    "class_names.txt",
    "labels.txt",
)
_ADE_CLASSES = 150
_MAX_CHECKED = 500  # Masks that are read when the data is opened. The others are checked as they are used.


def is_in_mask_folder(parts: Parts) -> bool:
    return any(part.lower() in _MASK_FOLDERS for part in parts[:-1])


def has_masks(data: Data) -> bool:
    root = as_path(data.location)
    if data.format or data.location.startswith("tfds:") or not root.is_dir():
        return False
    splits = [root / name for name in names_in(root) if folder_split(name)]
    names = {name.lower() for folder in (root, *splits) if folder.is_dir() for name in names_in(folder)}
    return bool(names & _IMAGE_FOLDERS and names & _MASK_FOLDERS) and all(_find(root))


def read_masked_folders(data: Data, *, verify: bool) -> Dataset:
    """With `verify`, a mask that does not fit its image or the classes is an error now, not in mid-run."""
    root = as_path(data.location)
    images, masks = _find(root) if root.is_dir() else ({}, {})
    if not (images and masks):
        problem = (
            "is not a folder"
            if not root.is_dir()
            else f"has no {'masks' if images else 'images'} where they belong"
        )
        raise UserError(
            f"{data.location} {problem}. Segmentation needs [split/]images/NAME.jpg beside "
            "[split/]masks/NAME.png."
        )
    masks = {
        key if key in images else (key[0], _MASK_ENDING.sub("", key[1])): path for key, path in masks.items()
    }
    labelled = {split for split, _ in masks}
    if unmasked := [path for key, path in images.items() if key not in masks and key[0] in labelled]:
        raise UserError(f"{len(unmasked)} image(s) have no mask of the same name: {listing(unmasked, 3)}.")
    if unused := [path for key, path in masks.items() if key not in images]:
        raise UserError(f"{len(unused)} mask(s) have no image of the same name: {listing(unused, 3)}.")
    if UNSPLIT in labelled and len(labelled) > 1:
        raise UserError(
            f"{next(path for key, path in masks.items() if key[0] == UNSPLIT)} is in no split, but other "
            "masks are."
        )

    names = _class_names(root, data, masks)
    checked = list(masks)[:: -(-len(masks) // _MAX_CHECKED)]
    histograms = _histograms([masks[key] for key in checked] if names else list(masks.values()))
    values = {int(value) for histogram in histograms.values() for value in np.flatnonzero(histogram)}
    is_black_and_white = _is_black_and_white(histograms, names)
    if is_black_and_white:
        names = ("background", *(names or ("foreground",)))[-2:]
    elif names is None:
        names = tuple(map(str, range(max(values - {IGNORED}, default=0) + 1)))
        if len(names) > 2 * len(values) + 8:
            raise UserError(
                f"The masks in {root} hold the values {listing(sorted(values), 8)}, which look like shades "
                "rather than class numbers. Number the classes from 0, or name each value in a classes.txt "
                "with lines such as `128 road`."
            )
        logger.info(f"{root} has no classes.txt: naming the classes by their values, 0 to {len(names) - 1}.")

    splits = defaultdict(list)
    for key, path in images.items():
        splits[key[0]].append(
            Example(path, storage=Masked(masks[key], names, is_black_and_white))
            if key in masks
            else Example(path)
        )
    for key in checked if verify else ():
        with contextlib.suppress(MediaError):  # A broken file is reported where it is used.
            Masked(masks[key], names, is_black_and_white).mask(images[key])
    return Dataset(str(root), dict(splits), names)


def _find(root: Path) -> tuple[dict[tuple[str, str], str], dict[tuple[str, str], str]]:
    """The paths of the images and of the masks, by split and name."""
    found: tuple[dict[tuple[str, str], str], ...] = ({}, {})
    for parts in walk(root):
        is_mask = is_in_mask_folder(parts)
        role = [part for part in parts[:-1] if part.lower() in _IMAGE_FOLDERS | _MASK_FOLDERS]
        if not role or suffix_of(parts[-1]) not in SUFFIXES["image"] | {".gif"}:
            continue
        folders = [part for part in parts[:-1] if part not in role]
        split = next((part for part in folders if folder_split(part)), None)
        name = "/".join([*(part for part in folders if part != split), parts[-1].rpartition(".")[0]])
        path = join(root, *parts)
        if (other := found[is_mask].setdefault((folder_split(split or "") or UNSPLIT, name), path)) != path:
            raise UserError(f"{other} and {path} have the same name, so images and masks cannot be paired.")
    return found[0], found[1]


def _class_names(root: Path, data: Data, masks: dict[tuple[str, str], str]) -> tuple[str, ...] | None:
    """The name of each mask value from 0. One that the table leaves out is unlabelled."""
    present = {name.lower(): root / name for name in names_in(root)}
    path = (
        as_path(data.classes)
        if data.classes
        else next((present[name] for name in _CLASS_FILES if name in present), None)
    )
    is_ade = all(name.startswith(("ADE_train_", "ADE_val_")) for _, name in masks)
    if path is None:
        return ("unlabelled", *map(str, range(1, _ADE_CLASSES + 1))) if is_ade else None
    table = (
        _read_object_info(path)
        if path.name.lower() == _CLASS_FILES[0]
        else read_class_table(path, data.encoding)
    )
    if table.keys() == {0, IGNORED}:  # The two classes of black and white masks.
        return table[0], table[IGNORED]
    offset = 1 if is_ade and len(table) == _ADE_CLASSES and 0 in table else data.label_offset
    table = {number + offset: name for number, name in table.items() if number + offset != IGNORED}
    if not table or not 0 <= min(table) <= max(table) < IGNORED:
        raise UserError(f"{path}: the classes of a mask must have values from 0 to {IGNORED - 1}.")
    return tuple(
        table.get(value, f"unlabelled {value}" if value else "unlabelled") for value in range(max(table) + 1)
    )


def _read_object_info(path: Path) -> dict[int, str]:
    """ADE20K's table."""
    rows = numbered_rows(path, "idx", "name")
    names = [row["name"] for row in rows.values()]
    if not all(names) or list(rows) != list(range(1, len(rows) + 1)):
        raise UserError(f"{path} must name every class from 1 on, and leaves one out.")
    return {
        number: name if names.count(name) == 1 else f"{name} ({number})"
        for number, name in enumerate(names, 1)
    }


def _histograms(paths: Sequence[str]) -> dict[str, np.ndarray]:
    """Each mask's pixel counts [256]. A broken mask is passed over here, and reported where it is used."""
    found = Workers(processes=False).map(
        lambda path: np.bincount(read_mask(path).ravel(), minlength=IGNORED + 1), paths
    )
    return {
        path: histogram
        for path, histogram in zip(paths, found, strict=True)
        if not isinstance(histogram, MediaError)
    }


def _is_black_and_white(histograms: dict[str, np.ndarray], names: tuple[str, ...] | None) -> bool:
    """Whether 255 is the foreground, rather than the value to ignore. It raises if it could be either."""
    if not histograms or (names is not None and len(names) > 2):
        return False
    counts = np.stack(list(histograms.values()))  # [masks, 256]
    white = counts[:, IGNORED]
    grey = counts[:, 1:IGNORED].sum(axis=1)
    if not white.any() or not counts[:, 0].any():
        return False
    if not grey.any():
        return True

    path = list(histograms)[grey.argmax()]
    greys = listing(np.flatnonzero(histograms[path][1:IGNORED]) + 1)
    has_few_pixels = grey.sum() < 0.05 * white.sum()
    num_white = int(np.count_nonzero(white))
    num_grey = int(np.count_nonzero(grey))
    in_few_masks = num_grey <= max(1, num_white // 10)
    if has_few_pixels and in_few_masks and (grey <= MAX_STRAY_FRACTION * counts.sum(axis=1)).all():
        logger.warning(
            f"The masks are black and white, but for {grey.sum()} pixel(s), such as the value {greys} in "
            f"{path}. Those count as 0 or {IGNORED}, whichever is nearer."
        )
        return True
    # A class file says that 1 is a class, unless it never meets 255: then some masks were saved another way.
    is_explained = names is not None and bool((white * grey).any())
    is_outnumbered = num_grey < num_white / 2
    if (has_few_pixels or is_outnumbered) and not is_explained:
        raise UserError(
            f"The masks hold little but 0 and {IGNORED}, yet {path} holds {greys}, so {IGNORED} could be the "
            f"foreground or the value to ignore. If it is the foreground, save every mask as 0 and "
            f"{IGNORED}. If not, name the classes in a classes.txt."
        )
    return False
