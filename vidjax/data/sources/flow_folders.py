"""Tells folders of optical flow from the RGB frames that they lie beside or within."""

from collections import defaultdict
from collections.abc import Sequence

from vidjax.data.names import folder_split, is_generic, words_in
from vidjax.data.sources.walking import Parts

_FLOW_WORDS = {"flow", "flows", "optflow", "opticalflow"}
_FLOW_DETAILS = {"optical", "opt", "dense", "tvl", "farneback", "raft", "u", "v", "x", "y"}
_COMPONENTS = ({"u", "v"}, {"x", "y"})


def flow_folders(files: Sequence[Parts]) -> set[Parts]:
    """A name alone never decides, since a class may be called "lava flow", or "x"."""
    with_files = {parts[:-1] for parts in files}
    children: dict[Parts, set[str]] = defaultdict(set)
    for folder in with_files:
        for depth, name in enumerate(folder):
            children[folder[:depth]].add(name)
    return {
        (*parent, name)
        for parent, names in children.items()
        for name in _flow_among(names, parent, parent_has_files=parent in with_files)
    }


def outside(files: Sequence[Parts], folders: set[Parts]) -> list[Parts]:
    """The files that are below none of `folders`."""
    if not folders:
        return list(files)
    parents = {parts[:-1] for parts in files}
    kept = {
        parent
        for parent in parents
        if not any(parent[: depth + 1] in folders for depth in range(len(parent)))
    }
    return [parts for parts in files if parts[:-1] in kept]


def _flow_among(names: set[str], parent: Parts, *, parent_has_files: bool) -> set[str]:
    """Which of one folder's subfolders hold flow."""
    flow = {name for name in names if _FLOW_WORDS & set(words_in(name))}
    for pair in _COMPONENTS:
        if pair <= names:
            flow |= pair
    if not flow:
        return flow
    others = names - flow
    may_be_classes = not parent or bool(folder_split(parent[-1]))
    if not others:  # As in clip/1.jpg with clip/flow/1.jpg.
        return flow if parent_has_files and not may_be_classes else set()
    # As in rgb/ with flow/, clip7/ with clip7_flow/, or train/ with train_flow/.
    if may_be_classes:
        others = {
            name for name in others if is_generic(name) or folder_split(name) or "rgb" in words_in(name)
        }
    subjects = {_subject(name) for name in others}
    return {name for name in flow if _subject(name) in subjects}


def _subject(name: str) -> tuple[str, ...]:
    """What is left of a name without the words for a kind of media: nothing for "rgb" or "tvl1_flow"."""
    words = [word for word in words_in(name) if word not in _FLOW_WORDS | _FLOW_DETAILS]
    words = [word for word in words if word.isdecimal() or not is_generic(word)]
    is_bare = all(word.isdecimal() for word in words) and not name[0].isdecimal()
    return () if is_bare else tuple(words)
