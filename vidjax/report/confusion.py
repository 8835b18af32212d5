"""A confusion matrix, arranged for the page."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np
from PIL import Image

from vidjax.data.names import natural_order
from vidjax.evaluation.thumbnails import to_base64

_MAX_LABELLED_CLASSES = 20
_NUM_PAIRS = 15
_RIGHT_RGB = (47, 125, 225)
_WRONG_RGB = (226, 76, 60)

# A label, a prediction, and the number of examples that have both.
type Cell = tuple[str, str, int]


@dataclasses.dataclass(frozen=True)
class Confusion:
    """Attributes:
    names: all classes, in the order of the rows.
    counts: by label and prediction.
    totals: by label.
    shown: the classes of the labelled table: all, or those that are confused most.
    pairs: the most frequent mistakes.
    """

    names: list[str]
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
            counts=counts,
            totals=totals,
            shown=shown,
            pairs=mistakes[:_NUM_PAIRS],
        )

    def overview(self) -> str:
        """A PNG in base 64, with a pixel for each cell. Its opacity rises with the cell's part of its row."""
        places = {name: place for place, name in enumerate(self.names)}
        pixels = np.zeros((len(places), len(places), 4), np.uint8)
        for (label, prediction), count in self.counts.items():
            colour = _RIGHT_RGB if label == prediction else _WRONG_RGB
            opacity = round(
                255 * (count / self.totals[label]) ** 0.5
            )  # The root keeps rare mistakes visible.
            pixels[places[label], places[prediction]] = (*colour, opacity)
        return to_base64(Image.fromarray(pixels), "PNG")
