"""The paper's four sizes. Each tuple has one number for each stage."""

from typing import Literal

Size = Literal["T", "S", "B", "L"]
type PerStage = tuple[int, int, int, int]

NUM_STAGES = 4

DEPTHS: dict[Size, PerStage] = {
    "T": (3, 4, 7, 3),
    "S": (3, 4, 9, 3),
    "B": (4, 6, 15, 4),
    "L": (4, 8, 18, 6),
}
WIDTHS: dict[Size, PerStage] = {
    "T": (84, 168, 336, 588),
    "S": (112, 224, 392, 784),
    "B": (112, 224, 392, 784),
    "L": (112, 224, 392, 784),
}
CHUNK_LENGTHS: PerStage = (14, 28, 28, 49)


def default_temporal_groups(width: int, num_steps: int) -> int:
    """The largest divisor of the width up to the number of time steps. This gives the official groups."""
    return max(groups for groups in range(1, num_steps + 1) if width % groups == 0)
