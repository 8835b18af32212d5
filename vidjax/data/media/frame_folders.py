"""Finds the RGB frames in a folder, and remembers their names so that a window need not list it again."""

import re
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from vidjax.data.kinds import SUFFIXES, suffix_of
from vidjax.data.media.cache import SharedCache
from vidjax.data.names import is_clutter, natural_order
from vidjax.errors import MediaError, listing, naming
from vidjax.storage import as_path, is_url, status_of

_NUMBER = re.compile(r"\d+")
_LAST_NUMBER = re.compile(r"(.*?)(\d+)(\D*)", re.DOTALL)
_FLOW_WORD = re.compile(r"(?<![a-z])((optical|opt)?flow[xyuv]?|flo|tvl#)(?![a-z])")
_FIRST_FLOW_AXIS = re.compile(r"(?:(?<![a-z])|(?<=flow))[xu](?![a-z])")
_SECOND_FLOW_AXIS = {"x": "y", "u": "v"}


class _Numbering(NamedTuple):
    """Names that count up from `first`. Holding this in their place, millions of frames fit in the cache."""

    prefix: str
    first: int
    num_digits: int
    suffix: str

    def name(self, index: int) -> str:
        return f"{self.prefix}{self.first + index:0{self.num_digits}}{self.suffix}"


class FrameNames:
    """The names of a folder's frames, in order."""

    def __init__(self, names: list[str]):
        self.count = len(names)
        self._names: list[str] | _Numbering = names
        self.num_bytes = 500 + sum(60 + len(name) for name in names)
        if match := _LAST_NUMBER.fullmatch(names[0]):
            numbering = _Numbering(match[1], int(match[2]), len(match[2]), match[3])
            if all(name == numbering.name(index) for index, name in enumerate(names)):
                self._names = numbering
                self.num_bytes = 1000

    def name(self, index: int) -> str:
        return self._names.name(index) if isinstance(self._names, _Numbering) else self._names[index]


_LISTINGS: SharedCache[FrameNames] = SharedCache(num_bytes=lambda names: names.num_bytes, max_bytes=2**28)


def folder_identity(path: str) -> Hashable:
    """Changes when a local folder gains, loses or renames a file. A bucket has no such record."""
    with naming(path):
        return path if is_url(path) else (path, status_of(as_path(path)))


def load_frame_names(path: str, identity: Hashable) -> FrameNames:
    return _LISTINGS.find_or_compute(identity, lambda: FrameNames(list_frames(path)))


def list_frames(path: str) -> list[str]:
    with naming(path):
        names = [file.name for file in as_path(path).iterdir()]
    names_by_series = defaultdict(list)
    for name in names:
        if suffix_of(name) in SUFFIXES["image"] and not is_clutter(name):
            names_by_series[_NUMBER.sub("#", name.lower())].append(name)
    rgb_series = _without_flow(set(names_by_series))
    if len(rgb_series) != 1:
        found = listing(sorted(rgb_series)) or ("only optical flow" if names_by_series else "none")
        raise MediaError(
            f"{path}: a folder of frames must hold one numbered series of images, but this has {found}"
        )
    return sorted(names_by_series[rgb_series.pop()], key=natural_order)


def _without_flow(series: set[str]) -> set[str]:
    """Flow is two series that differ in x and y or in u and v, or one that is named for it."""
    others = {name for name in series if not name.startswith("flow_")}
    for name in series:
        for axis in _FIRST_FLOW_AXIS.finditer(name):
            partner = name[: axis.start()] + _SECOND_FLOW_AXIS[axis[0]] + name[axis.end() :]
            if partner in series:
                others -= {name, partner}
    if len(others) == 1:  # Such as lava_flow_#.jpg.
        return others
    return {name for name in others if not _FLOW_WORD.search(name)} or others
