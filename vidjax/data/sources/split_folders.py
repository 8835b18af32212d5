"""Decides which folders are splits, and which are classes that happen to be named like one."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from vidjax.data.names import folder_split, split_in, without_split, words_in
from vidjax.data.sources.walking import Parts, join
from vidjax.errors import UserError, listing

logger = logging.getLogger(__name__)

# Folders that lie beside the splits, and are neither a split nor a class.
_ASIDE = {"backup", "demo", "examples", "extra", "extras", "holdout", "raw", "replacement", "samples"}
_ASIDE |= {"unlabeled", "unlabelled", "unsorted", "unsup", "unused"}


def split_folders(root: str, files: Sequence[Parts], class_names: Collection[str]) -> dict[str, str]:
    """The split of each top folder that is one. `class_names` are those that the user has listed."""
    subfolders: dict[str, set[str]] = defaultdict(set)
    for parts in files:
        if len(parts) > 1:
            subfolders[parts[0]].update(parts[1:-1][:1])
    if class_names and subfolders.keys() <= set(class_names):
        return {}
    named = _named_like_splits(subfolders)
    others = sorted(subfolders.keys() - named.keys())
    if named and others and not _are_splits(root, named, others, subfolders):
        logger.info(f"{root}: reading {listing(named)} as a class, like {listing(others, 3)}.")
        return {}
    for split, count in Counter(named.values()).items():
        if count > 1:
            folders = " and ".join(name for name in named if named[name] == split)
            raise UserError(
                f"{root} has both {folders}, so its {split} split is ambiguous. Merge or rename them."
            )
    return named


def has_splits_in_classes(root: str, files: Sequence[Parts]) -> bool:
    """Whether the layout is `class/split/file`, as ModelNet's is."""
    folders = {parts[:-1][:2] for parts in files if len(parts) > 1}
    tops = {folder[0] for folder in folders}
    if len(tops) < 2 or tops == _named_like_splits(tops).keys():
        return False
    splits = {folder: folder_split(folder[1]) for folder in folders if len(folder) > 1}
    without = sorted(folder for folder in folders if not splits.get(folder))
    if not without:
        return True
    if len(set(splits.values()) - {None}) > 1 and 2 * len(without) < len(folders):
        raise UserError(
            f"{join(root, *without[0])} holds files that are in no split, but the other class folders are "
            "divided into splits. Move those files into one."
        )
    return False


def _named_like_splits(names: Collection[str]) -> dict[str, str]:
    """A name such as "seg_train" counts only beside its like, "seg_test": "weight training" is a class."""
    patterns = Counter(without_split(name) for name in names if split_in(name))
    named = {}
    for name in sorted(names):
        split = folder_split(name) or (split_in(name) if patterns[without_split(name)] > 1 else None)
        if split:
            named[name] = split
    is_certain = "train" in named.values() or any(map(folder_split, named))
    return named if is_certain else {}


def _are_splits(root: str, named: dict[str, str], others: list[str], subfolders: dict[str, set[str]]) -> bool:
    """For folders named like splits that lie among others. It raises if the layout could be either."""
    splits = set(named.values())
    is_nested = any(subfolders[name] for name in named)
    rivals = [name for name in others if not _ASIDE & set(words_in(name))]
    if len(splits) > 1:
        if is_nested or "val" in splits or not rivals:
            return True
    elif not is_nested:
        return False
    elif not rivals:
        return True
    else:
        inner = set().union(*(subfolders[name] for name in named))
        nested_rivals = [name for name in rivals if subfolders[name]]
        # One other folder with the same subfolders may be a split under an unknown name.
        may_be_split = len(rivals) == 1 and bool(subfolders[rivals[0]] & inner)
        if 2 * len(nested_rivals) > len(rivals) and not may_be_split:
            return False
    raise UserError(
        f"{root} holds {listing(named)} beside {listing(others, 3)}, which could be splits or classes. If "
        "they are splits, keep only folders named train, val and test. If they are classes, list them in a "
        "file given as --data-classes."
    )
