"""Lets a job keep its videos' working frames on disk, so that each video is decoded about once."""

import dataclasses
import logging
import math
import os
from collections.abc import Sequence

from vidjax.data.dataset import Dataset
from vidjax.data.examples import MEDIA_FILE, Example
from vidjax.data.inputs.base import Inputs
from vidjax.data.inputs.clips import VideoClips
from vidjax.data.names import UNSPLIT, digest
from vidjax.data.storage import Copy, copy_name
from vidjax.errors import UserError
from vidjax.storage import absolute, as_path, cache_folder, is_url, statuses_of
from vidjax.storage.budget import CacheGroup

logger = logging.getLogger(__name__)

BUDGET_VARIABLE = "VIDJAX_FRAME_CACHE_GB"
DEFAULT_BUDGET_GB = 50
_LARGE_FRAME = (2160, 3840)


def with_copies(
    dataset: Dataset,
    inputs: Inputs,
    train: Sequence[Example],
    validation: Sequence[Example],
    *,
    num_epochs: float,
    num_validations: int,
) -> tuple[Sequence[Example], Sequence[Example]]:
    """The same examples, which now tell whichever process loads them where their copies go."""
    budget = _budget()
    if not (budget and isinstance(inputs, VideoClips) and inputs.shrink):
        return train, validation
    places = [place for example in dataset.for_evaluation(UNSPLIT) if (place := _place(example, inputs))]
    statuses = statuses_of([file for file, _ in places])
    statuses = {file: status for file, status in statuses.items() if not status.is_folder}
    if not statuses:
        return train, validation

    # Runs that read the same frames of the same data share a group.
    kind_of_job = (
        str(absolute(as_path(dataset.location))),
        inputs.needed_size(_LARGE_FRAME),
        inputs.needed_fps,
    )
    group = CacheGroup(cache_folder() / "frames" / digest(repr(kind_of_job)), budget)
    try:
        group.tidy({copy_name(file, part, statuses[file]) for file, part in places if file in statuses})
        logger.info(
            f"Videos that are read repeatedly are decoded once, and kept shrunken in {group.folder.parent}: "
            f"at most {group.limit() / 1e9:.3g} GB, and safe to delete. {BUDGET_VARIABLE} sets the limit, "
            "and 0 keeps none."
        )
    except OSError as error:
        logger.warning(
            f"Videos will be decoded again in each epoch, since no copy of them can be kept ({error}). "
            "XDG_CACHE_HOME chooses another folder."
        )

    def with_copy(example: Example, num_reads: float, *, is_read_alike: bool) -> Example:
        place = _place(example, inputs)
        if place is None or place[0] not in statuses:
            return example
        file, part = place
        status = statuses[file] if is_url(file) else None
        copy = Copy(group, file, part, status, num_reads, is_read_alike, inputs.uses_sound)
        return dataclasses.replace(example, copy=copy)

    return (
        [with_copy(example, num_epochs, is_read_alike=False) for example in train],
        [with_copy(example, num_validations, is_read_alike=True) for example in validation],
    )


def _place(example: Example, inputs: VideoClips) -> tuple[str, str] | None:
    """Of a video that gains from a copy. One that is prepared at its working size on a disk does not."""
    storage = example.storage
    kept = storage.reduction
    is_slow = kept is not None and (example.is_remote or inputs.working_size(kept.size) != kept.size)
    if storage == MEDIA_FILE or is_slow:
        return storage.place(example.path)
    return None


def _budget() -> int:
    """In bytes."""
    text = os.environ.get(BUDGET_VARIABLE) or str(DEFAULT_BUDGET_GB)
    try:
        gigabytes = float(text)
    except ValueError:
        gigabytes = math.nan
    if not 0 <= gigabytes < math.inf:
        raise UserError(f"{BUDGET_VARIABLE} must be a number of gigabytes, or 0 for no copies, not {text!r}.")
    return round(gigabytes * 1e9)
