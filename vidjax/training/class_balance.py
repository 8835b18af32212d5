"""Weights in the loss for classes of unequal size."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, NonNegativeFloat

from vidjax.data.examples import Example
from vidjax.errors import UserError, suggest
from vidjax.tasks import Task


def _as_pairs(value: object) -> object:
    """A config would take a dictionary for one of its parts."""
    return tuple(value.items()) if isinstance(value, Mapping) else value


type NamedWeights = tuple[tuple[str, NonNegativeFloat], ...]
type ClassWeights = Annotated[Literal["balanced"] | NamedWeights | None, BeforeValidator(_as_pairs)]


def with_class_weights(task: Task, setting: ClassWeights, examples: Sequence[Example]) -> Task:
    """The task that trains on `examples` under the config's `class_weights`."""
    if setting is None:
        return task
    if setting == "balanced":
        return task.with_class_weights(task.balanced_weights(_class_counts(task, examples)))
    names = list(task.output_names)
    weights = np.ones(len(names), np.float32)
    for name, weight in setting:
        if name not in names:
            raise UserError(f"class_weights names {name!r}, which is not a class. {suggest(name, names)}")
        weights[names.index(name)] = weight
    return task.with_class_weights(weights)


def _class_counts(task: Task, examples: Sequence[Example]) -> np.ndarray:
    """[K]: the sum of the examples' targets."""
    counts = Counter(example.labels for example in examples)
    representatives = {example.labels: example for example in examples}
    total = np.zeros(len(task.output_names))
    for labels, count in counts.items():
        total += count * task.target(representatives[labels])
    return total
