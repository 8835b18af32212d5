"""The training stream: every example and every random draw follows from the seed and the position."""

import contextlib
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
from vidjax.parallel.shared_memory import SharedRows

logger = logging.getLogger(__name__)

# These keep the kinds of generator apart under one seed.
_DRAWS = 2
_REPLACEMENTS = 3
_MAX_ATTEMPTS = 50  # So many broken examples in a row mean that nearly all are.

Order = Literal["spaced", "shuffled", "balanced"]
type Failure = tuple[str, str]  # The path of a broken file, and the message.


class Sample(NamedTuple):
    """`failures` are the broken files that were tried first."""

    example: Example
    inputs: np.ndarray
    target: np.ndarray
    failures: tuple[Failure, ...]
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

    def empty_inputs(self, num_rows: int, workers: Workers) -> SharedRows:
        return workers.memory.empty((num_rows, *self.inputs.sample_shape), self.inputs.host_dtype)

    def load(self, position: int, workers: Workers) -> Sample:
        return self._load_or_replace(self.empty_inputs(1, workers), position, workers)

    def load_into(self, out: SharedRows, positions: Sequence[int], workers: Workers) -> list[Sample]:
        """Loads repeats of one example, with a row of `out` for each of `positions`, from one decode."""
        if len(positions) > 1:
            index = self.index_at(positions[0])
            seeds = [[_DRAWS, self.seed, position, 0] for position in positions]
            # Damage may spoil one clip of a file and not another, so after an error each is tried alone.
            with contextlib.suppress(MediaError):
                workers.call(_write_samples, self.examples[index], self.inputs, seeds, out)
                return [self._sample(index, inputs, {}) for inputs in out.values]
        return [
            self._load_or_replace(out.part(row, row + 1), position, workers)
            for row, position in enumerate(positions)
        ]

    def _load_or_replace(self, out: SharedRows, position: int, workers: Workers) -> Sample:
        """A broken file gives way to another, drawn from the position and so the same on every run."""
        index = self.index_at(position)
        failures: dict[int, str] = {}
        while True:
            seed = [self.seed, position, len(failures)]
            try:
                workers.call(_write_samples, self.examples[index], self.inputs, [[_DRAWS, *seed]], out)
                return self._sample(index, out.values[0], failures)
            except MediaError as error:
                failures[index] = str(error)
            if len(failures) == min(len(self.examples), _MAX_ATTEMPTS):
                raise _too_many(dict.fromkeys(failures.values()), self.max_broken_files)
            candidates = self._replacements(position, failures)
            rng = np.random.default_rng([_REPLACEMENTS, *seed])
            while index in failures:
                index = candidates[int(rng.integers(len(candidates)))]

    def _sample(self, index: int, inputs: np.ndarray, failures: dict[int, str]) -> Sample:
        example = self.examples[index]
        return Sample(
            example,
            inputs,
            self.target(example),
            tuple((self.examples[broken].path, message) for broken, message in failures.items()),
            index if self.recordings is None else int(self.recordings[index]),
        )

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


def _write_samples(example: Example, inputs: Inputs, seeds: Sequence[list[int]], out: SharedRows) -> None:
    """In a worker: one sample for each seed."""
    rngs = [np.random.default_rng(seed) for seed in seeds]
    samples = inputs.samples(example, rngs)
    if len(samples) != len(out):  # A row that is left out would keep an earlier batch's values.
        raise UserError(f"{type(inputs).__name__}.samples gave {len(samples)} samples for {len(out)} rngs.")
    try:
        out.write([np.asarray(sample) for sample in samples])
    except ValueError as error:
        raise UserError(
            f"{type(inputs).__name__}'s sample of {example.path} does not match its sample_shape and "
            f"host_dtype. {error}"
        ) from None


class BrokenFiles:
    """Names each broken training file once, and stops the run when there are too many."""

    def __init__(self, budget: int):
        self.budget = budget
        self.messages: dict[str, str] = {}

    def add_all(self, failures: Iterable[Failure]) -> None:
        for path, message in failures:
            self.add(path, message)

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
