"""Which parameters train."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import jax.numpy as jnp

from vidjax.errors import UserError, suggest
from vidjax.layers.stack import is_stacked
from vidjax.model.blueprint import Blueprint, Weights


class Freezing:
    """A pattern names a part, such as "backbone/embedding", and may hold wildcards.

    "backbone/encoder/blocks:6" freezes only the first six blocks of that stack. A frozen batch norm
    uses its running statistics, which are listed in `statistics`, and leaves them as they are.
    """

    def __init__(self, blueprint: Blueprint, patterns: Sequence[str]):
        names = blueprint.parameter_names
        frozen: set[str] = set()
        self._frozen_blocks: dict[str, int] = {}
        for pattern in patterns:
            part, _, count = pattern.partition(":")
            matches = [
                name
                for name in blueprint.shapes
                if fnmatchcase(name, part) or fnmatchcase(name, f"{part.rstrip('/')}/*")
            ]
            if not matches:
                parts = dict.fromkeys("/".join(name.split("/")[:end]) for end in (1, 2, 3) for name in names)
                raise UserError(f"frozen={pattern!r} matches no parameter. {suggest(part, parts)}")
            if not count:
                frozen.update(matches)
            elif count.isdecimal() and all(map(is_stacked, matches)):
                self._frozen_blocks |= dict.fromkeys(matches, int(count))
            else:
                raise UserError(
                    f"frozen={pattern!r}: a count can only follow a stack, as in 'backbone/encoder/blocks:6'."
                )
        self.trainable = tuple(name for name in names if name not in frozen)
        self.statistics = frozen.difference(names)
        if not self.trainable:
            raise UserError(f"frozen={tuple(patterns)} leaves nothing to train.")

    def split(self, weights: Weights) -> tuple[Weights, Weights]:
        """The trainable weights, and the others."""
        trainable = {name: weights[name] for name in self.trainable}
        return trainable, {name: array for name, array in weights.items() if name not in trainable}

    def zero_frozen_blocks(self, changes: Weights) -> Weights:
        """Clears the gradients or updates of the frozen blocks in a stack that partly trains."""
        cleared = dict(changes)
        for name, count in self._frozen_blocks.items():
            if name in cleared:
                cleared[name] = jnp.asarray(cleared[name]).at[:count].set(0)
        return cleared
