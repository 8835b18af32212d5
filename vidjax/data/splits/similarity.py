"""Finds the pairs of recordings that are copies or share a scene, without comparing all pairs.

The thresholds were set on the ARID and Weizmann action videos, and on re-encoded and resized copies of them.
"""

from collections.abc import Iterator

import numpy as np

from vidjax.data.recordings import Fingerprint

# A copy's hashes differ in at most this many of their 256 bits, and its layout by this many levels (RMS).
_COPY_BITS = 48
_COPY_LEVELS = 3.5
_MAX_BRIGHTNESS_SHIFT = 8.0
# Distances between layouts at unit contrast: 0.2 is a correlation of 0.98, and 0.45 one of 0.9.
_COPY_LAYOUT = 0.25
_FIXED_CAMERA = 0.2
# A camera that moves keeps one or the other: (distance of layouts, distance of palettes), ever looser.
_MOVED_CAMERA = ((0.35, 0.15), (0.45, 0.2), (0.45, 0.25), (0.45, 0.3))
_CHROMA_WEIGHT = 3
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
    copies = [np.zeros((2, 0), int)]
    scenes = [np.zeros((2, 0), int)]
    for order, num_neighbours in _sorts(units):
        ordered = units[order]
        for gap in range(1, num_neighbours + 1):
            correlations = np.einsum("nd,nd->n", ordered[gap:], ordered[:-gap])
            distances = np.sqrt(np.maximum(2 - 2 * correlations, 0))
            pairs = np.stack([order[gap:], order[:-gap]])
            scenes.append(pairs[:, distances <= _FIXED_CAMERA])
            plausible = pairs[:, ~(distances > _COPY_LAYOUT)]  # Flat layouts too.
            copies.append(plausible[:, _are_copies(fingerprints, *plausible)])
    return np.concatenate(copies, axis=1), np.concatenate(scenes, axis=1)


def loose_pairs(layouts: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """Compares all pairs of a few `rows`. For each level of looseness, the row numbers [2, pairs] alike."""
    layout_distances = _distances(unit_layouts(layouts[rows]))
    palette_distances = _distances(_palettes(layouts[rows]))
    levels = []
    for layout_limit, palette_limit in _MOVED_CAMERA:
        are_alike = (layout_distances <= layout_limit) | (palette_distances <= palette_limit)
        levels.append(rows[np.array(np.nonzero(np.triu(are_alike, 1)))])
    return levels


def _palettes(layouts: np.ndarray) -> np.ndarray:
    """[N, 48]: the cells' log brightnesses and colour casts, each sorted, so that places do not count."""
    cells = np.log(layouts.reshape(len(layouts), 16, 3) + 4.0)  # The offset damps noise in the dark.
    brightness = cells.mean(axis=2)
    red, blue = (_CHROMA_WEIGHT * (cells[..., channel] - brightness) for channel in (0, 2))
    return np.hstack([np.sort(values, axis=1) for values in (brightness, red, blue)]) / 4


def _distances(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors[:, None] - vectors, axis=-1)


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
