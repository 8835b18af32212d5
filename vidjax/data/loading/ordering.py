"""The orders in which training goes through its examples. Each follows from the seed and the draw alone."""

import functools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from vidjax.data.examples import Example

# These keep the kinds of generator apart under one seed. The stream has 2 and 3.
_EPOCH = 1
_DRIFT = 4
_BLOCKS = 5
_CLASSES = 6
_MEMBERS = 7
_DRIFT_PERIOD = (
    32  # In epochs. The orders do not repeat with it, since each period starts where the last ended.
)


@functools.lru_cache(maxsize=4)
def shuffled_epoch(seed: int, epoch: int, length: int) -> np.ndarray:
    """Independent of every other epoch, so its first examples may be the last of the one before."""
    return np.random.default_rng([_EPOCH, seed, epoch]).permutation(length)


@functools.lru_cache(maxsize=4)
def spaced_epoch(seed: int, epoch: int, length: int) -> np.ndarray:
    """A new order in which no example comes more than a fifth of an epoch earlier than it last did.

    So a batch of up to four fifths of the examples never holds one twice, wherever the batch begins.
    From epoch to epoch a few examples drift to later places, which in time mixes all of them. On top of
    that, each epoch is shuffled afresh within blocks.
    """
    first_epoch = shuffled_epoch(seed, 0, length)
    max_advance = length // 5
    if epoch == 0 or max_advance == 0:
        return first_epoch
    block_size = max_advance // 4 + 1
    # An example may be at the end of its block in one epoch, and at the start of its block in the next.
    num_delayed = max_advance - 2 * (block_size - 1)
    drifts = _drifts(seed, length, num_delayed)
    num_periods, remainder = divmod(epoch, _DRIFT_PERIOD)
    drift = _permutation_power(drifts[-1], num_periods)[drifts[remainder]]
    noise = np.random.default_rng([_BLOCKS, seed, epoch]).random(length)
    within_blocks = np.argsort(np.arange(length) // block_size + noise, kind="stable")
    return first_epoch[drift][within_blocks]


@functools.lru_cache(maxsize=1)
def _drifts(seed: int, length: int, num_delayed: int) -> list[np.ndarray]:
    """The permutations after 0 to `_DRIFT_PERIOD` epochs.

    Each epoch moves `num_delayed` places later, and so every other at most that much earlier.
    """
    rng = np.random.default_rng([_DRIFT, seed])
    drifts = [np.arange(length, dtype=np.int32)]
    for _ in range(_DRIFT_PERIOD):
        places = np.arange(length, dtype=np.float64)
        delayed = rng.choice(length, num_delayed, replace=False)
        places[delayed] = rng.uniform(delayed, length)
        drifts.append(drifts[-1][np.argsort(places, kind="stable")])
    return drifts


def _permutation_power(permutation: np.ndarray, exponent: int) -> np.ndarray:
    """By repeated squaring, so that a run resumes at any epoch at once."""
    result = np.arange(len(permutation))
    while exponent:
        if exponent % 2:
            result = result[permutation]
        permutation = permutation[permutation]
        exponent //= 2
    return result


class BalancedOrder:
    """Each round draws one example of every class. A class goes through all of its own before any repeats.

    An example with several labels is a member of each of those classes.
    """

    def __init__(self, examples: Sequence[Example], seed: int):
        members = defaultdict(list)
        for index, example in enumerate(examples):
            for label in example.labels:
                members[label].append(index)
        self._members = [members[label] for label in sorted(members)]
        self._seed = seed

    def index_at(self, draw: int) -> int:
        round_number, class_number = self._round_and_class(draw)
        members = self._members[class_number]
        epoch, offset = divmod(round_number, len(members))
        rng = np.random.default_rng([_MEMBERS, self._seed, class_number, epoch])
        return members[rng.permutation(len(members))[offset]]

    def class_members_at(self, draw: int) -> Sequence[int]:
        return self._members[self._round_and_class(draw)[1]]

    def _round_and_class(self, draw: int) -> tuple[int, int]:
        round_number, slot = divmod(draw, len(self._members))
        rng = np.random.default_rng([_CLASSES, self._seed, round_number])
        return round_number, int(rng.permutation(len(self._members))[slot])
