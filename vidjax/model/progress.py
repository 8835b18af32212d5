"""Which moment of which run a model's weights are from."""

import dataclasses
from typing import Any

# A run of format version 1 did not record which split it validated on.
UNRECORDED_SPLIT = "unrecorded"


@dataclasses.dataclass(frozen=True)
class Progress:
    """Attributes:
    step: that of the checkpoint.
    num_steps: the planned length of its run.
    finished: whether the run had got to its end, or stopped early. Its best checkpoint may be an earlier one.
    checkpoint_picked_on: the split whose score chose the checkpoint, if one did.
    stopped_early: whether early stopping ended the run.
    averaged: whether the weights are the run's moving average.
    """

    step: int
    num_steps: int
    finished: bool
    checkpoint_picked_on: str | None = None
    stopped_early: bool = False
    averaged: bool = False

    def to_json(self) -> dict[str, Any]:
        """A recipe that the run did not use is left out, so earlier versions can still open its model."""
        fields = dataclasses.asdict(self)
        for name in ("stopped_early", "averaged"):
            if not fields[name]:
                del fields[name]
        return fields
