"""Keeps the predicted masks of the images with the most wrong pixels, while a split is scored."""

import numpy as np

from vidjax.data.examples import Example
from vidjax.evaluation.thumbnails import shrink_mask
from vidjax.parallel.hosts import gather_json
from vidjax.tasks import Segmentation

NUM_MISTAKES = 12


class WorstMasks:
    """Holds at most `NUM_MISTAKES` small masks, however large the split is."""

    def __init__(self, task: Segmentation):
        self._task = task
        # By the fraction of right pixels, and then by the example's index.
        self._masks: dict[tuple[float, int], np.ndarray] = {}

    def offer(self, index: int, example: Example, logits: np.ndarray, row: np.ndarray) -> None:
        """`row` is what the task's `summarise` made of `logits` [h, w, K]."""
        _, _, accuracy = self._task.judge(example, row)
        has_mistakes = row.any() and accuracy < 1  # The row is blank if every pixel is ignored.
        if not has_mistakes:
            return
        if len(self._masks) == NUM_MISTAKES:
            mildest = max(self._masks)
            if (accuracy, index) > mildest:
                return
            del self._masks[mildest]
        self._masks[accuracy, index] = shrink_mask(self._task.predict_example(example, logits).mask)

    def gather(self) -> dict[int, np.ndarray]:
        """The worst of all hosts, worst first, by the example's index. Every host must call it."""
        local = [[accuracy, index, mask.tolist()] for (accuracy, index), mask in self._masks.items()]
        candidates = sorted(candidate for host in gather_json(local) for candidate in host)
        return {index: np.array(mask, np.uint8) for _, index, mask in candidates[:NUM_MISTAKES]}
