"""Lists the files below a folder, without clutter and without what vidjax itself wrote there."""

import os
from collections.abc import Collection, Iterator

from vidjax.data.kinds import ANY_SUFFIX, suffix_of
from vidjax.data.names import is_clutter, natural_order
from vidjax.storage import BucketPath, Path
from vidjax.storage.outputs import RECEIPTS

type Parts = tuple[str, ...]

_RUN_CONTENTS = ("run.json", "metrics.jsonl")


def walk(folder: Path, ancestors: frozenset[str] = frozenset()) -> Iterator[Parts]:
    """Relative paths in a fixed order. It follows links, except one that leads back to a folder above it."""
    if isinstance(folder, BucketPath):
        yield from _walk_bucket(folder)
        return
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    listed = set(os.listdir(folder))  # noqa: PTH208
    if listed.issuperset(_RUN_CONTENTS):
        return
    if RECEIPTS in listed:
        listed -= set(os.listdir(folder / RECEIPTS))  # noqa: PTH208
    names = _visible(listed)
    # Frames are sometimes extracted to folders that keep the video's name, suffix and all. Asking about one
    # such name, not each, saves a request for every file on a network drive.
    first_media = next((name for name in names if suffix_of(name) in ANY_SUFFIX), None)
    trusts_suffixes = not (first_media and (folder / first_media).is_dir())
    for name in names:
        is_media_file = trusts_suffixes and suffix_of(name) in ANY_SUFFIX
        if not is_media_file and (folder / name).is_dir():
            yield from ((name, *parts) for parts in walk(folder / name, ancestors | {real}))
        else:
            yield (name,)


def _walk_bucket(folder: BucketPath) -> list[Parts]:
    """The same files in the same order, from one listing of all depths."""
    files = {tuple(name.split("/")) for name in folder.files_below()}
    outputs = {(*parts[:-2], parts[-1]) for parts in files if parts[-2:-1] == (RECEIPTS,)}
    folders = {parts[:-1] for parts in files if parts[-1] == _RUN_CONTENTS[0]}
    runs = [run for run in folders if all((*run, name) in files for name in _RUN_CONTENTS)]
    visible = (
        parts
        for parts in files - outputs
        if not any(map(is_clutter, parts)) and not any(parts[: len(run)] == run for run in runs)
    )
    return sorted(visible, key=lambda parts: [natural_order(part) for part in parts])


def names_in(folder: Path) -> list[str]:
    return _visible(folder.children() if isinstance(folder, BucketPath) else os.listdir(folder))  # noqa: PTH208


def _visible(names: Collection[str]) -> list[str]:
    return sorted((name for name in names if not is_clutter(name)), key=natural_order)


def join(root: Path | str, *parts: str) -> str:
    """Much cheaper than path objects, which matters for a quarter of a million files."""
    prefix = str(root)
    return "/".join(parts if prefix == "." else (prefix.rstrip("/"), *parts))
