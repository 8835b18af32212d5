"""What a score says about itself, beside its metrics."""

import dataclasses
import logging
from typing import Any

from vidjax.data import Dataset
from vidjax.data.names import UNSPLIT, split_name
from vidjax.model.progress import UNRECORDED_SPLIT, Progress

logger = logging.getLogger(__name__)


def provenance(progress: Progress | None, dataset: Dataset, split: str) -> dict[str, Any]:
    """The split that was really scored, and the checkpoint that was scored on it."""
    validation_split = dataset.validation_split or "val"
    split = validation_split if split_name(split) == "val" else split_name(split)
    if progress is None:
        return {"split": split, "step": None, "num_steps": None}
    if progress.checkpoint_picked_on == UNRECORDED_SPLIT:
        progress = dataclasses.replace(progress, checkpoint_picked_on=validation_split)
    picked_on = progress.checkpoint_picked_on
    is_biased = picked_on is not None and split in (picked_on, UNSPLIT)
    if is_biased:
        remedy = "another split" if progress.stopped_early else "the last checkpoint, or another split"
        cause = "by early stopping, for" if progress.stopped_early else "for"
        logger.warning(
            f"This checkpoint was picked {cause} its score on the {picked_on} split, so a score on those "
            f"examples is too high to publish. Score {remedy}."
        )
    return {"split": split, **progress.to_json(), "picked_on_scored_split": is_biased}
