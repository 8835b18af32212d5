"""The training stream: every example and every random draw follows from the seed and the position."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from vidjax.data.examples import Example
from vidjax.data.inputs import Inputs
from vidjax.data.workers import Workers
from vidjax.errors import MediaError, UserError

logger = logging.getLogger(__name__)

_ORDER, _DRAWS, _REPLACEMENTS = 1, 2, 3  # Keep the kinds of generator apart under one seed.
_MAX_ATTEMPTS = 50  # So many broken examples in a row mean that nearly all are.


class Sample(NamedTuple):
    example: Example
    inputs: np.ndarray
    target: np.ndarray
    failures: tuple[
        tuple[str, str], ...
    ]  # The path and the message of each broken file that was tried first.


@dataclasses.dataclass(frozen=True)
class TrainingStream:
    """Row `i` of step `s`, counted from 0, is position `s * batch_size + i`. Each epoch is a new shuffle."""

    examples: Sequence[Example]
    inputs: Inputs
    target: Callable[[Example], np.ndarray]
    seed: int
    max_broken_files: int
    repeats: int = 1  # Neighbouring rows that show the same example, each with its own draws.

    def index_at(self, position: int) -> int:
        epoch, offset = divmod(position // self.repeats, len(self.examples))
        return int(_shuffle(self.seed, epoch, len(self.examples))[offset])

    def load(self, position: int, workers: Workers) -> Sample:
        """A broken file gives way to another, drawn from the position and so the same on every run."""
        index = self.index_at(position)
        failures: dict[int, str] = {}
        while True:
            example, seed = self.examples[index], [self.seed, position, len(failures)]
            try:
                inputs = workers.call(self.inputs.sample, example, np.random.default_rng([_DRAWS, *seed]))
                return Sample(
                    example,
                    inputs,
                    self.target(example),
                    tuple((self.examples[broken].path, message) for broken, message in failures.items()),
                )
            except MediaError as error:
                failures[index] = str(error)
            if len(failures) == min(len(self.examples), _MAX_ATTEMPTS):
                raise _too_many(dict.fromkeys(failures.values()), self.max_broken_files)
            replacements = np.random.default_rng([_REPLACEMENTS, *seed])
            while index in failures:
                index = int(replacements.integers(len(self.examples)))


class BrokenFiles:
    """Names each broken training file once, and stops the run when there are too many."""

    def __init__(self, budget: int):
        self.budget = budget
        self.messages: dict[str, str] = {}

    def add(self, path: str, message: str) -> None:
        if path not in self.messages:
            self.messages[path] = message
            if len(self.messages) > self.budget:
                raise _too_many(self.messages.values(), self.budget)
            logger.warning(
                f"Replacing a broken training file ({len(self.messages)} of {self.budget} allowed): {message}"
            )


def _too_many(messages: Iterable[str], budget: int) -> UserError:
    lines = "".join(f"\n  {message}" for message in messages)
    return UserError(
        f"Too many training files are broken. Repair them, or raise max_broken_files from {budget}:{lines}"
    )


@functools.lru_cache(maxsize=4)
def _shuffle(seed: int, epoch: int, length: int) -> np.ndarray:
    return np.random.default_rng([_ORDER, seed, epoch]).permutation(length)
