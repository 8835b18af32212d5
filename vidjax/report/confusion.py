"""A confusion matrix, arranged for the page."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

from vidjax.data.names import natural_order

_MAX_LABELLED_CLASSES = 20
_NUM_PAIRS = 15

# A label, a prediction, and the number of examples that have both.
Cell = tuple[str, str, int]


@dataclasses.dataclass(frozen=True)
class Confusion:
    """Attributes:
    names: all classes, in the order of the rows.
    places: each class's index in `names`.
    counts: by label and prediction.
    totals: by label.
    shown: the classes of the labelled table: all, or those that are confused most.
    pairs: the most frequent mistakes.
    """

    names: list[str]
    places: dict[str, int]
    counts: dict[tuple[str, str], int]
    totals: Counter[str]
    shown: list[str]
    pairs: list[Cell]

    @classmethod
    def of(cls, cells: Sequence[Cell]) -> "Confusion":
        counts = {(label, prediction): count for label, prediction, count in cells}
        names = sorted({name for pair in counts for name in pair}, key=natural_order)
        totals: Counter[str] = Counter()
        for label, _, count in cells:
            totals[label] += count

        mistakes = [(label, prediction, count) for label, prediction, count in cells if label != prediction]
        mistakes.sort(key=lambda cell: cell[2], reverse=True)
        shown = names
        if len(names) > _MAX_LABELLED_CLASSES:
            confused = dict.fromkeys(
                name for label, prediction, _ in mistakes for name in (label, prediction)
            )
            shown = list(confused)[:_MAX_LABELLED_CLASSES]
        return cls(
            names=names,
            places={name: place for place, name in enumerate(names)},
            counts=counts,
            totals=totals,
            shown=shown,
            pairs=mistakes[:_NUM_PAIRS],
        )
