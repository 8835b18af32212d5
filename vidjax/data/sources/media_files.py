"""Finds the media files that annotations name."""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence

from vidjax.data.kinds import READABLE, SUFFIXES, Kind, suffix_of
from vidjax.data.location import Data
from vidjax.data.sources.walking import Parts, join, walk
from vidjax.errors import UserError
from vidjax.storage import (
    Path,
    absolute,
    as_path,
)


class MediaFiles:
    """The media of the annotation files in `folder`: below it, unless `data.root` says otherwise."""

    def __init__(self, folder: Path, data: Data, kind: Kind | None):
        self.root = as_path(data.root) if data.root else folder
        if not self.root.is_dir():
            raise UserError(f"--data-root {self.root} is not a folder.")
        self._prefix = str(self.root)
        self._is_given, self._kind = bool(data.root), kind
        self.missing: list[str] = []

    def resolve(self, written: str) -> str:
        """A path as an annotation file writes it."""
        path = written.replace("\\", "/").removeprefix("./")
        return path if re.match(r"/|\w+://|[A-Za-z]:/", path) else join(self._prefix, path)

    def find(self, where: str, stem: str, folders: Sequence[str] = ()) -> str | None:
        """The file of this name, at any depth and with any suffix. Of several, the one in `folders`."""
        root, by_stem = self._listing
        found = by_stem.get(stem.casefold(), [])
        # Case matters, as in a YouTube id, except in UCF101's names, where lists and files disagree on it.
        found = [parts for parts in found if _stem(parts[-1]) == stem] or [
            parts for parts in found if stem.startswith("v_")
        ]
        for folder in folders:
            found = [parts for parts in found if _plain(folder) in map(_plain, parts[:-1])] or found
        if len(found) > 1:
            raise UserError(
                f"{where}: {stem} could be {join(root, *found[0])} or {join(root, *found[1])}. Choose with "
                "--data-root."
            )
        return join(root, *found[0]) if found else None

    def find_or_expect(self, where: str, name: str, folders: Sequence[str] = ()) -> str:
        """If no file is found, the place where `name` was expected, so that its absence is reported."""
        return self.find(where, _stem(name), folders) or join(self._listing[0], name)

    @functools.cached_property
    def _listing(self) -> tuple[str, dict[str, list[Parts]]]:
        """Official downloads put annotations and videos side by side, so the parent is tried too."""
        for root in (self.root,) if self._is_given else (self.root, absolute(self.root).parent):
            files = list(walk(root))
            for kind in READABLE[self._kind]:
                media = [parts for parts in files if suffix_of(parts[-1]) in SUFFIXES[kind]]
                if kind == "image":  # Folders of frames, named as their videos. A lone picture is a figure.
                    media = list(
                        dict.fromkeys(
                            parts[:-1]
                            for parts in media
                            if len(parts) > 1 and _stem(parts[-1])[-1:].isdigit()
                        )
                    )
                if media:
                    by_stem = defaultdict(list)
                    for parts in media:
                        by_stem[_stem(parts[-1]).casefold()].append(parts)
                    return str(root), by_stem
        raise UserError(f"There is no media in or beside {self.root}. Say where it is with --data-root.")


def _stem(name: str) -> str:
    """Drops only a media suffix: ids may hold dots."""
    suffix = suffix_of(name)
    return name[: -len(suffix)] if any(suffix in suffixes for suffixes in SUFFIXES.values()) else name


def _plain(name: str) -> str:
    return name.replace("_", " ").casefold()
