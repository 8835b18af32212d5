"""The training stream: every example and every random draw follows from the seed and the position."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from vidjax.data.examples import Example
from vidjax.data.inputs.base import Inputs
from vidjax.data.loading.ordering import BalancedOrder, shuffled_epoch, spaced_epoch
from vidjax.data.workers import Workers
from vidjax.errors import MediaError, UserError

logger = logging.getLogger(__name__)

_DRAWS, _REPLACEMENTS = 2, 3  # Keep the kinds of generator apart under one seed.
_MAX_ATTEMPTS = 50  # So many broken examples in a row mean that nearly all are.

Order = Literal["spaced", "shuffled", "balanced"]


class Sample(NamedTuple):
    """`failures` has the path and the message of each broken file that was tried first."""

    example: Example
    inputs: np.ndarray
    target: np.ndarray
    failures: tuple[tuple[str, str], ...]
    recording: int


@dataclasses.dataclass(frozen=True)
class TrainingStream:
    """Row `i` of step `s`, counted from 0, is position `s * batch_size + i`.

    Attributes:
        repeats: neighbouring rows that show the same example, each with its own draws.
        order: "spaced" keeps an example's turns far apart, "shuffled" orders each epoch independently, and
            "balanced" shows every class equally often. See `vidjax.data.loading.ordering`.
        recordings: a number for each example, which is the same for copies and segments of one recording.
            If they are given, each batch has its rows' numbers.
    """

    examples: Sequence[Example]
    inputs: Inputs
    target: Callable[[Example], np.ndarray]
    seed: int
    max_broken_files: int
    repeats: int = 1
    order: Order = "spaced"
    recordings: np.ndarray | None = None

    def index_at(self, position: int) -> int:
        draw = position // self.repeats
        if self.order == "balanced":
            return self._balanced.index_at(draw)
        epoch, offset = divmod(draw, len(self.examples))
        order_of = spaced_epoch if self.order == "spaced" else shuffled_epoch
        return int(order_of(self.seed, epoch, len(self.examples))[offset])

    def load(self, position: int, workers: Workers) -> Sample:
        """A broken file gives way to another, drawn from the position and so the same on every run."""
        index = self.index_at(position)
        failures: dict[int, str] = {}
        while True:
            example = self.examples[index]
            seed = [self.seed, position, len(failures)]
            try:
                inputs = workers.call(self.inputs.sample, example, np.random.default_rng([_DRAWS, *seed]))
                return Sample(
                    example,
                    inputs,
                    self.target(example),
                    tuple((self.examples[broken].path, message) for broken, message in failures.items()),
                    index if self.recordings is None else int(self.recordings[index]),
                )
            except MediaError as error:
                failures[index] = str(error)
            if len(failures) == min(len(self.examples), _MAX_ATTEMPTS):
                raise _too_many(dict.fromkeys(failures.values()), self.max_broken_files)
            candidates = self._replacements(position, failures)
            rng = np.random.default_rng([_REPLACEMENTS, *seed])
            while index in failures:
                index = candidates[int(rng.integers(len(candidates)))]

    def _replacements(self, position: int, failures: Collection[int]) -> Sequence[int]:
        """To keep the balance, the same class stands in for as long as it has an untried example."""
        if self.order == "balanced":
            members = self._balanced.class_members_at(position // self.repeats)
            if any(index not in failures for index in members):
                return members
        return range(len(self.examples))

    @functools.cached_property
    def _balanced(self) -> BalancedOrder:
        return BalancedOrder(self.examples, self.seed)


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
