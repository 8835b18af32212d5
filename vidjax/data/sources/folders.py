"""Class folders: `[split/]class/.../file`."""

import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator

from etils import epath

from vidjax.data.examples import UNSPLIT, Dataset, Example, split_name
from vidjax.errors import UserError, listing

logger = logging.getLogger(__name__)

# What file managers and archivers leave beside the data. Names that start with a dot are skipped too.
_CLUTTER = {"__macosx", "@eadir", "thumbs.db", "desktop.ini", "$recycle.bin"}

Parts = tuple[str, ...]


def find_files(folder: epath.Path, suffixes: frozenset[str]) -> list[str]:
    """The media files at any depth below `folder`, in a fixed order."""
    return [_join(folder, parts) for parts in _media_below(folder, suffixes)]


def read_class_folders(root: epath.Path, suffixes: frozenset[str]) -> Dataset:
    files = _media_below(root, suffixes)
    split_folders = _split_folders(root, files)
    splits: dict[str, list[Example]] = {}
    outside = []
    for parts in files:
        split, inner = (split_folders.get(parts[0]), parts[1:]) if split_folders else (UNSPLIT, parts)
        if split is None or len(inner) < 2:
            outside.append(_join(root, parts))
        else:
            # macOS stores accents decomposed; the same class must match on every system.
            label = unicodedata.normalize("NFC", inner[0])
            splits.setdefault(split, []).append(Example(_join(root, parts), (label,)))
    if not splits:
        raise UserError(
            f"{root} has no class folders, so its files have no labels. "
            f"Arrange them as {root}/<class>/<file>, or as {root}/train/<class>/<file>."
        )
    if outside:
        logger.warning(
            f"Leaving out {len(outside)} file(s) that are in no class folder: {listing(outside, 3)}."
        )
    named = splits.get("train") or [example for examples in splits.values() for example in examples]
    return Dataset(
        str(root), splits, tuple(sorted({example.labels[0] for example in named}, key=natural_order))
    )


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key under which "2" comes before "10"."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))], name


def _split_folders(root: epath.Path, files: list[Parts]) -> dict[str, str]:
    """Maps folder names to splits. A folder "train" that holds only files is a class, as of vehicles."""
    tops = {parts[0] for parts in files if len(parts) > 1}
    named = {top: split_name(top) for top in sorted(tops) if split_name(top) in ("train", "val", "test")}
    if not any(parts[0] in named and len(parts) > 2 for parts in files) and len(named) < max(len(tops), 1):
        return {}
    for split, count in Counter(named.values()).items():
        if count > 1:
            twins = " and ".join(top for top in named if named[top] == split)
            raise UserError(
                f"{root} has both {twins}, so its {split} split is ambiguous. Merge or rename them."
            )
    return named


def _media_below(root: epath.Path, suffixes: frozenset[str]) -> list[Parts]:
    media, others = [], Counter[str]()
    for parts in _walk(root, suffixes, frozenset()):
        if _suffix(parts[-1]) in suffixes:
            media.append(parts)
        elif len(parts) > 1:
            others[_suffix(parts[-1]) or "no extension"] += 1
    skipped = listing(f"{count} {suffix}" for suffix, count in others.most_common())
    if not media:
        found = f" It holds only: {skipped}." if others else ""
        raise UserError(
            f"{root} holds no file of a kind that this model reads ({listing(sorted(suffixes), 40)}).{found}"
        )
    if others:
        logger.info(f"{root}: passing over files of other kinds ({skipped}).")
    return media


def _walk(folder: epath.Path, suffixes: frozenset[str], ancestors: frozenset[str]) -> Iterator[Parts]:
    """Follows links, except one that leads back to a folder above it."""
    real = os.path.realpath(folder)  # epath's `resolve` leaves links as they are.
    if real in ancestors:
        return
    for child in sorted(folder.iterdir(), key=lambda path: natural_order(path.name)):
        if child.name.startswith(".") or child.name.lower() in _CLUTTER:
            continue
        # Trusting the suffix saves a request for each file on a network drive.
        if _suffix(child.name) not in suffixes and child.is_dir():
            yield from ((child.name, *parts) for parts in _walk(child, suffixes, ancestors | {real}))
        else:
            yield (child.name,)


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower() if "." in name else ""


def _join(root: epath.Path, parts: Parts) -> str:
    return "/".join((os.fspath(root).rstrip("/"), *parts))
