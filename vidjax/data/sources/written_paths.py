"""Finds the file that a table or list means, where it writes an id with no suffix."""

from collections import defaultdict

from vidjax.data.kinds import ANY_SUFFIX, READABLE, SUFFIXES, Kind, suffix_of
from vidjax.data.sources.cells import whole_number
from vidjax.data.sources.media_files import MediaFiles
from vidjax.data.sources.walking import names_in
from vidjax.errors import StorageError, UserError
from vidjax.storage import as_path

_TRIAL = "an id"  # In place of a file and line.


class WrittenPaths:
    """Lists each folder once, rather than asking after each file.

    Attributes:
        searches_below: whether a bare id is looked for at any depth, which lists the whole tree once.
    """

    def __init__(self, media: MediaFiles, kind: Kind | None):
        self.root = media.root
        self.searches_below = True
        self._media = media
        self._kind = kind
        self._folders: dict[str, dict[str, list[str]]] = {}

    def resolve(self, where: str, written: str) -> str:
        """If nothing is found, the path as written, so that its absence is reported."""
        if suffix_of(written) in ANY_SUFFIX:
            return self._media.resolve(written)
        return self._find(where, written) or self._media.resolve(written)

    def is_example(self, written: str) -> bool:
        """Tells a line that names media from a title or a note."""
        if suffix_of(written) in ANY_SUFFIX:
            return True
        try:
            return bool(written) and self._find(_TRIAL, written) is not None
        except StorageError:
            raise
        except UserError as error:  # Either there are several such files, or there is no media at all.
            has_several = str(error).startswith(f"{_TRIAL}:")
            self.searches_below &= has_several
            return has_several
        except OSError:  # The text cannot be a path.
            return False

    def _find(self, where: str, written: str) -> str | None:
        path = self._media.resolve(written).rstrip("/")
        folder, slash, stem = path.rpartition("/")
        names = self._names_by_stem(folder + slash).get(stem, [])
        if stem in names:
            return self._media.resolve(written)
        for kind in READABLE[self._kind]:
            found = [
                folder + slash + name for name in names if suffix_of(name) in SUFFIXES[kind] & ANY_SUFFIX
            ]
            if len(found) > 1:
                raise UserError(f"{where}: {written} could be {found[0]} or {found[1]}. Add its suffix.")
            if found:
                return found[0]
        if stem != written or not self.searches_below:
            return None
        if found_below := self._media.find(where, stem):
            return found_below
        number = whole_number(written)  # A data frame writes the id 101 as 101.0.
        return None if number is None or written.isdecimal() or number < 0 else self._find(where, str(number))

    def _names_by_stem(self, folder: str) -> dict[str, list[str]]:
        """Each name is listed under itself too."""
        if folder not in self._folders:
            place = as_path(folder or ".")
            by_stem = defaultdict(list)
            for name in names_in(place) if place.is_dir() else ():
                by_stem[name].append(name)
                by_stem[name.rpartition(".")[0]].append(name)
            self._folders[folder] = by_stem
        return self._folders[folder]
