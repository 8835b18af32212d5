"""Finds the media files that annotations name."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from vidjax.data.kinds import ANY_SUFFIX, READABLE, SUFFIXES, Kind, suffix_of
from vidjax.data.names import folder_split
from vidjax.data.sources.flow_folders import flow_folders, outside
from vidjax.data.sources.location import Data
from vidjax.data.sources.walking import Parts, join, walk
from vidjax.errors import UserError
from vidjax.storage import (
    Path,
    absolute,
    as_path,
)


class _Listing(NamedTuple):
    root: str
    by_stem: dict[str, list[Parts]]
    has_frame_folders: bool


class MediaFiles:
    """The media of the annotation files in `folder`: below it, unless `data.root` says otherwise."""

    def __init__(self, folder: Path, data: Data, kind: Kind | None):
        self.root = as_path(data.root) if data.root else folder
        if not self.root.is_dir():
            raise UserError(f"--data-root {self.root} is not a folder.")
        self._prefix = str(self.root)
        self._is_given = bool(data.root)
        self._kind = kind
        self.missing: list[str] = []
        self.loses_files = False  # Set by a reader whose dataset normally lacks some.

    def resolve(self, written: str) -> str:
        """A path as an annotation file writes it."""
        path = written.replace("\\", "/").removeprefix("./")
        return path if re.match(r"/|\w+://|[A-Za-z]:/", path) else join(self._prefix, path)

    def find(self, where: str, stem: str, folders: Sequence[str] = ()) -> str | None:
        """The file of this name, at any depth and with any suffix. Of several, the one in `folders`."""
        root = self._listing.root
        candidates = self._listing.by_stem.get(stem.casefold(), [])
        found = [parts for parts in candidates if _name_of(parts) == stem]
        # Case matters, as in a YouTube id, except in UCF101's names, where lists and files disagree on it.
        if not found and stem.startswith("v_"):
            found = candidates
        for folder in folders:
            if len(found) > 1:
                found = [parts for parts in found if _plain(folder) in map(_plain, parts[:-1])] or found
        if len(found) > 1:
            raise UserError(
                f"{where}: {stem} could be {join(root, *found[0])} or {join(root, *found[1])}. Choose with "
                "--data-root."
            )
        return join(root, *found[0]) if found else None

    def find_or_expect(self, where: str, name: str, folders: Sequence[str] = ()) -> str:
        """If no file is found, the place where `name` was expected, so that its absence is reported."""
        return self.find(where, _stem(name), folders) or join(self._listing.root, name)

    @property
    def has_frame_folders(self) -> bool:
        """Whether `find` gives folders of frames, for want of video files."""
        return self._listing.has_frame_folders

    @functools.cached_property
    def _listing(self) -> _Listing:
        """Official downloads put annotations and videos side by side, so the parent is tried too."""
        roots = [self.root] if self._is_given else [self.root, absolute(self.root).parent]
        stills = None
        for root in roots:
            files = list(walk(root))
            files = outside(files, flow_folders(files))
            for kind in READABLE[self._kind]:
                # A text file is a point cloud only if that is asked for.
                suffixes = SUFFIXES[kind] if self._kind == "points" else SUFFIXES[kind] & ANY_SUFFIX
                media = [parts for parts in files if suffix_of(parts[-1]) in suffixes]
                if kind == "image" and self._kind != "image":
                    if folders := _frame_folders(media):
                        return _index(root, [*folders, *_uniquely_named(media)], has_frame_folders=True)
                    if media and stills is None:  # They may be mere figures, so other media come first.
                        stills = _index(root, media)
                elif media:
                    return _index(root, media)
        if stills is None:
            raise UserError(f"There is no media in or beside {self.root}. Say where it is with --data-root.")
        return stills


def _index(root: Path, media: list[Parts], *, has_frame_folders: bool = False) -> _Listing:
    by_stem = defaultdict(list)
    for parts in media:
        by_stem[_name_of(parts).casefold()].append(parts)
    return _Listing(str(root), by_stem, has_frame_folders)


def _frame_folders(images: list[Parts]) -> list[Parts]:
    numbered = (parts for parts in images if len(parts) > 1 and _stem(parts[-1])[-1:].isdigit())
    return list(dict.fromkeys(parts[:-1] for parts in numbered))


def _uniquely_named(images: list[Parts]) -> list[Parts]:
    """Those that an id could mean. The names of frames repeat from folder to folder."""
    counts = Counter(parts[-1] for parts in images)
    folders = {parts[-2] for parts in images if len(parts) > 1}
    return [parts for parts in images if counts[parts[-1]] == 1 and _stem(parts[-1]) not in folders]


def _name_of(parts: Parts) -> str:
    """The frames in `clip/rgb/` go by the name of the clip."""
    is_inner = len(parts) > 1 and parts[-1].lower() in ("rgb", "frames", "images", "img")
    return _stem(parts[-2] if is_inner else parts[-1])


def _stem(name: str) -> str:
    """Drops only a media suffix: ids may hold dots."""
    suffix = suffix_of(name)
    return name[: -len(suffix)] if any(suffix in suffixes for suffixes in SUFFIXES.values()) else name


def _plain(name: str) -> str:
    return folder_split(name) or name.replace("_", " ").casefold()
