"""Groups of examples that must stay on one side of a split."""

import dataclasses
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from vidjax.data.examples import Example
from vidjax.data.recordings import fingerprints, fingerprints_of
from vidjax.data.splits import similarity
from vidjax.errors import UserError, listing

# A group that holds more than this of a class would leave it nothing to validate on, and is broken up.
_MAX_FRACTION_OF_CLASS = 0.85
_MAX_FRACTION_OF_DATA = 0.5
# More "copies" of one video than this are distinct videos that a fixed camera makes alike.
_MAX_COPIES = 8
# In a larger class, loose resemblances arise by chance and chain unrelated videos together.
_MAX_CLASS_FOR_LOOSE_SCENES = 100


@dataclasses.dataclass(frozen=True)
class Groups:
    """Attributes:
    numbers: [N] each example's group. They count from 0 in an order that depends on content alone.
    classes: [N] a number for each example's first label, or for the range that its numeric label is in.
    notes: what was grouped, for the user.
    """

    numbers: np.ndarray
    classes: np.ndarray
    notes: list[str]


def group_examples(
    examples: Sequence[Example], identities: Sequence[str], *, by_sound: bool, scenes: bool = True
) -> Groups:
    """A recording's segments and exact copies always stay together.

    So do the examples of a named group. With no names, so do re-encoded copies, and with `scenes` the
    clips of one scene, as far as each class can still be split.
    """
    _, firsts, recordings = np.unique(identities, return_index=True, return_inverse=True)
    classes = _numbered(example.labels[:1] for example in examples)
    notes = _describe("are identical copies", examples, recordings, _numbered(item.path for item in examples))
    if any(example.group is not None for example in examples):
        if unnamed := [example.path for example in examples if example.group is None]:
            raise UserError(f"{len(unnamed)} example(s) have no group, but others do: {listing(unnamed, 3)}.")
        names = len(firsts) + _numbered(example.group for example in examples)
        numbers = _components(names.max() + 1, [np.stack([recordings, names])])[recordings]
        notes.append(f"{len(set(names.tolist()))} named groups each stay on one side")
        return Groups(_in_order(numbers, recordings), classes, notes)

    found = fingerprints_of([examples[first] for first in firsts], by_sound=by_sound)
    has_images = not by_sound and examples[0].storage.kind(examples[0].path) == "video"
    levels = [recordings]
    pairs: list[np.ndarray] = []
    for more_pairs in _pairs_by_level(found, classes[firsts], scenes=scenes and has_images):
        pairs.append(more_pairs)
        levels.append(_components(len(firsts), pairs)[recordings])
    copies = _loosest_that_fits(levels[:2], classes)
    numbers = _loosest_that_fits(levels, classes)
    notes += _describe("are re-encoded copies, or nearly alike", examples, copies, recordings)
    notes += _describe("seem to share a scene", examples, numbers, copies)
    if len(np.unique(numbers)) > len(np.unique(levels[-1])):
        notes.append("some clips that look alike had to be parted, so that each class is on both sides")
    return Groups(_in_order(numbers, recordings), classes, notes)


def _pairs_by_level(found: list[bytes | None], classes: np.ndarray, *, scenes: bool) -> list[np.ndarray]:
    """Numbers of recordings [2, pairs] for ever looser likenesses, starting with copies."""
    rows = np.flatnonzero([fingerprint is not None for fingerprint in found])
    table = fingerprints.unpack([fingerprint for fingerprint in found if fingerprint is not None])
    copies, fixed_camera = similarity.near_pairs(table)
    levels = [copies]
    if scenes:
        levels.append(fixed_camera)
        order = np.argsort(classes[rows], kind="stable")
        members = np.split(order, np.flatnonzero(np.diff(classes[rows][order])) + 1)
        by_class = [
            similarity.loose_pairs(table.layout, each)
            for each in members
            if len(each) <= _MAX_CLASS_FOR_LOOSE_SCENES
        ]
        levels += [np.hstack(pairs) for pairs in zip(*by_class, strict=True)]
    return [rows[pairs] for pairs in levels]


def _loosest_that_fits(levels: list[np.ndarray], classes: np.ndarray) -> np.ndarray:
    """Each level's groups are unions of the last's. Level 0 has the recordings, and level 1 their copies."""
    recordings = levels[0]
    numbers = recordings.copy()
    class_sizes = np.bincount(classes)
    for level, groups in enumerate(levels[1:], start=1):
        _, cell, counts = np.unique(
            groups * len(class_sizes) + classes, return_inverse=True, return_counts=True
        )
        fills_a_class = (counts[cell] > _MAX_FRACTION_OF_CLASS * class_sizes[classes]) & (counts[cell] > 1)
        is_too_large = np.bincount(groups) > _MAX_FRACTION_OF_DATA * len(groups)
        is_too_large[groups[fills_a_class]] = True
        if level == 1:
            is_too_large &= _num_parts(groups, recordings) > _MAX_COPIES
        fits = ~is_too_large[groups]
        numbers[fits] = level * len(groups) + groups[fits]
    return np.unique(numbers, return_inverse=True)[1]


def _components(count: int, pairs: list[np.ndarray]) -> np.ndarray:
    from scipy.sparse import coo_array, csgraph

    first, second = np.hstack(pairs)
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1].astype(np.int64)


def _in_order(numbers: np.ndarray, recordings: np.ndarray) -> np.ndarray:
    """Renumbers groups by their lowest identity. Identities are digests, so that order looks random."""
    lowest = np.full(numbers.max() + 1, len(recordings))
    np.minimum.at(lowest, numbers, recordings)
    return np.unique(lowest[numbers], return_inverse=True)[1]


def _numbered(values: Iterable[Hashable]) -> np.ndarray:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values])


def _num_parts(groups: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """For each group, how many different `parts` its examples belong to."""
    one_of_each_part = np.unique(parts, return_index=True)[1]
    return np.bincount(groups[one_of_each_part], minlength=groups.max() + 1)


def _describe(how: str, examples: Sequence[Example], groups: np.ndarray, parts: np.ndarray) -> list[str]:
    joined = np.flatnonzero(_num_parts(groups, parts) > 1)
    if not len(joined):
        return []
    members = np.flatnonzero(groups == joined[0])
    first = members[0]
    other = members[parts[members] != parts[first]][0]
    return [
        f"{np.isin(groups, joined).sum()} examples in {len(joined)} group(s) {how}, such as "
        f"{examples[first].path} and {examples[other].path}"
    ]
