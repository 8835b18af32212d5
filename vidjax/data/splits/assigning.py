"""Deals whole groups out to a hold-out or to folds, keeping the classes in proportion."""

import math
from collections import Counter

import numpy as np

from vidjax.data.splits.grouping import Groups
from vidjax.errors import UserError

HELD_OUT_FRACTION = 0.2
_MAX_RANGES = 10


def value_ranges(numbers: np.ndarray, values: np.ndarray) -> np.ndarray:
    """What stands in for the classes [N] of examples with group `numbers` [N] and numeric labels [N, K].

    The groups are sorted by their mean in the first column that varies, and cut into ranges. A range has a
    multiple of five whole groups, so that it can give up a fifth even if each group has a single value.
    """
    column = np.argmax(np.ptp(values, axis=0) > 0)
    means = np.bincount(numbers, values[:, column]) / np.bincount(numbers)
    ranks = np.argsort(np.argsort(means, kind="stable"))
    unit = round(1 / HELD_OUT_FRACTION)
    range_size = unit * math.ceil(len(means) / (unit * _MAX_RANGES))
    num_ranges = max(1, round(len(means) / range_size))  # A small remainder joins the last range.
    return np.minimum(ranks // range_size, num_ranges - 1)[numbers]


def hold_out(groups: Groups, *, forbidden: np.ndarray, avoided: np.ndarray) -> np.ndarray:
    """Which examples [N] are held out: about a fifth of each class, and never all of one.

    A group with a `forbidden` example is never taken, and one with an `avoided` example is taken last.
    """
    contents = _contents(groups)
    sizes = np.bincount(groups.classes).tolist()
    targets = [max(1, round(HELD_OUT_FRACTION * size)) for size in sizes]
    held = [0] * len(sizes)
    is_taken = np.zeros(len(contents), bool)

    def leaves_training_examples(group: int) -> bool:
        return all(held[label] + count < sizes[label] for label, count in contents[group].items())

    def distance_gained(group: int) -> float:
        return sum(
            (abs(targets[label] - held[label]) - abs(targets[label] - held[label] - count)) / sizes[label]
            for label, count in contents[group].items()
        )

    def take(group: int) -> None:
        is_taken[group] = True
        for label, count in contents[group].items():
            held[label] += count

    is_avoided = np.bincount(groups.numbers, avoided) > 0
    order = np.argsort(is_avoided, kind="stable")
    candidates = order[np.bincount(groups.numbers, forbidden)[order] == 0].tolist()
    for group in candidates:
        if distance_gained(group) > 0 and leaves_training_examples(group):
            take(group)
    # A class whose groups are all larger than its fifth gives up the smallest.
    if not all(held):
        for group in sorted(candidates, key=lambda group: contents[group].total()):
            is_needed = any(not held[label] for label in contents[group])
            if is_needed and leaves_training_examples(group):
                take(group)
    return is_taken[groups.numbers]


def deal_folds(groups: Groups, num_folds: int) -> np.ndarray:
    """Each example's fold [N], from 1. The largest groups go first, each where its classes are scarcest."""
    contents = _contents(groups)
    if len(contents) < num_folds:
        raise UserError(
            f"The data falls into {len(contents)} group(s) that must each stay whole, too few for "
            f"{num_folds} folds. Lower --data-folds."
        )
    sizes = np.bincount(groups.classes).tolist()
    in_fold: list[Counter[int]] = [Counter() for _ in range(num_folds)]
    totals = [0] * num_folds
    folds = np.zeros(len(contents), int)
    for group in sorted(range(len(contents)), key=lambda group: -contents[group].total()):
        crowding = [
            sum(counts[label] * count / sizes[label] ** 2 for label, count in contents[group].items())
            for counts in in_fold
        ]
        _, _, fold = min(zip(crowding, totals, range(num_folds), strict=True))
        in_fold[fold].update(contents[group])
        totals[fold] += contents[group].total()
        folds[group] = fold + 1
    return folds[groups.numbers]


def _contents(groups: Groups) -> list[Counter[int]]:
    """For each group, how many examples of each class it holds."""
    contents: list[Counter[int]] = [Counter() for _ in range(groups.numbers.max() + 1)]
    for group, label in zip(groups.numbers.tolist(), groups.classes.tolist(), strict=True):
        contents[group][label] += 1
    return contents
