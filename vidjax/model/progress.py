"""Which moment of which run a model's weights are from."""

import dataclasses

# A run of format version 1 did not record which split it validated on.
UNRECORDED_SPLIT = "unrecorded"


@dataclasses.dataclass(frozen=True)
class Progress:
    """Attributes:
    step: that of the checkpoint.
    num_steps: the planned length of its run.
    finished: whether the run had got to its end. Its best checkpoint may still be an earlier one.
    checkpoint_picked_on: the split whose score chose the checkpoint, if one did.
    """

    step: int
    num_steps: int
    finished: bool
    checkpoint_picked_on: str | None = None
