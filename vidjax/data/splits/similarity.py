"""Finds the pairs of recordings that are copies or share a scene, without comparing all pairs.

The thresholds were set on the ARID and Weizmann action videos, and on re-encoded and resized copies of them.
"""

from collections.abc import Iterator

import numpy as np

from vidjax.data.recordings import Fingerprint

# A copy's hashes differ in at most this many of their 256 bits, and its layout by this many levels (RMS).
_COPY_BITS, _COPY_LEVELS = 48, 3.5
_MAX_BRIGHTNESS_SHIFT = 8.0
# Distances between layouts at unit contrast: 0.2 is a correlation of 0.98, and 0.55 one of 0.85.
FIXED_CAMERA = 0.2
MOVED_CAMERA = (0.35, 0.45, 0.55)
_MIN_CONTRAST = 1.0  # Levels. A flatter layout says nothing about a scene.

_NUM_SORTS = 8
_MIN_NEIGHBOURS = 8
_COMPARISONS = 500_000  # In each sort. Few recordings get more neighbours, and up to 700 get all.


def unit_layouts(layouts: np.ndarray) -> np.ndarray:
    """[N, 48] with mean 0 and length 1, so that exposure does not count. A flat one is NaN, near nothing."""
    centred = layouts.astype(np.float32)
    centred -= centred.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(centred, axis=1, keepdims=True)
    return centred / np.where(lengths > _MIN_CONTRAST * np.sqrt(layouts.shape[1]), lengths, np.nan)


def near_pairs(fingerprints: Fingerprint) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers [2, pairs]: of copies, and of views of one scene from a fixed camera."""
    units = unit_layouts(fingerprints.layout)
    copies, scenes = [np.zeros((2, 0), int)], [np.zeros((2, 0), int)]
    for order, num_neighbours in _sorts(units):
        ordered = units[order]
        for gap in range(1, num_neighbours + 1):
            correlations = np.einsum("nd,nd->n", ordered[gap:], ordered[:-gap])
            distances = np.sqrt(np.maximum(2 - 2 * correlations, 0))
            pairs = np.stack([order[gap:], order[:-gap]])
            scenes.append(pairs[:, distances <= FIXED_CAMERA])
            plausible = pairs[:, ~(distances > MOVED_CAMERA[-1])]
            copies.append(plausible[:, _are_copies(fingerprints, *plausible)])
    return np.concatenate(copies, axis=1), np.concatenate(scenes, axis=1)


def pairs_within(units: np.ndarray, rows: np.ndarray, distance: float) -> np.ndarray:
    """Row numbers [2, pairs] of all pairs among a few `rows` whose unit layouts are that close."""
    is_near = 2 - 2 * units[rows] @ units[rows].T <= distance**2
    return rows[np.array(np.nonzero(np.triu(is_near, 1)))]


def _sorts(units: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """Orders in which similar layouts tend to be neighbours: by the sides of random hyperplanes."""
    count = len(units)
    num_neighbours = min(count - 1, max(_MIN_NEIGHBOURS, _COMPARISONS // max(count, 1)))
    centred = np.nan_to_num(units)
    centred -= centred.mean(axis=0) if count else 0
    rng = np.random.default_rng(0)
    for _ in range(1 if num_neighbours == count - 1 else _NUM_SORTS):
        sides = centred @ rng.standard_normal((units.shape[1], 64), np.float32) > 0
        codes = np.packbits(sides, axis=1).view(">u8")[:, 0]
        yield np.argsort(codes, kind="stable"), num_neighbours


def _are_copies(fingerprints: Fingerprint, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    hashes, layouts = fingerprints
    are_copies = np.bitwise_count(hashes[first] ^ hashes[second]).sum(axis=1) <= _COPY_BITS
    differences = layouts[first[are_copies]].astype(np.float32) - layouts[second[are_copies]]
    is_as_bright = np.abs(differences.mean(axis=1)) <= _MAX_BRIGHTNESS_SHIFT
    are_copies[are_copies] = is_as_bright & (differences.std(axis=1) <= _COPY_LEVELS)
    return are_copies
