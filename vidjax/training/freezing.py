"""Which parameters train."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

import jax.numpy as jnp

from vidjax.errors import UserError, suggest
from vidjax.layers.stack import is_stacked
from vidjax.model.blueprint import Blueprint, Weights
from vidjax.model.lora import adapted_kernels, adapter_names, adapter_shapes


class Freezing:
    """A pattern names a part, such as "backbone/embedding", and may hold wildcards.

    "backbone/encoder/blocks:6" freezes only the first six blocks of that stack. A frozen batch norm
    uses its running statistics, which are listed in `statistics`, and leaves them as they are.

    With `lora_rank`, the backbone is frozen apart from its `new_weights`. Its kernels get `adapters`, which
    train in their place, unless a pattern freezes them.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        patterns: Sequence[str],
        lora_rank: int | None = None,
        new_weights: Collection[str] = (),
    ):
        frozen, self._frozen_blocks = _match(blueprint, patterns)
        self.adapters: Weights = {}  # Their shapes.
        if lora_rank is not None:
            backbone = {name for name in blueprint.shapes if name.startswith("backbone/")}
            pretrained = backbone.difference(new_weights)
            self.adapters = adapter_shapes(blueprint, pretrained - frozen, lora_rank)
            if not self.adapters:
                raise UserError(
                    "lora_rank cannot take effect: the backbone has no pretrained `kernel` that is not "
                    "frozen. LoRA freezes the backbone by itself, so `frozen` need not."
                )
            frozen |= pretrained
            for kernel in adapted_kernels(self.adapters):
                if kernel in self._frozen_blocks:
                    self._frozen_blocks |= dict.fromkeys(adapter_names(kernel), self._frozen_blocks[kernel])

        parameters = [name for name in blueprint.parameter_names if name not in frozen]
        self.trainable = (*parameters, *self.adapters)
        self.statistics = frozen.difference(blueprint.parameter_names)
        self._frozen = frozen
        if not self.trainable:
            raise UserError(f"frozen={tuple(patterns)} leaves nothing to train.")

    def changing(self, weights: Weights) -> Weights:
        """The weights that a step moves: the trainable ones, and statistics other than counts."""
        return {
            name: array
            for name, array in weights.items()
            if name not in self._frozen and jnp.issubdtype(array.dtype, jnp.floating)
        }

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


def _match(blueprint: Blueprint, patterns: Sequence[str]) -> tuple[set[str], dict[str, int]]:
    """The weights that the patterns freeze whole, and the number of frozen blocks in others."""
    frozen: set[str] = set()
    frozen_blocks: dict[str, int] = {}
    for pattern in patterns:
        part, _, count = pattern.partition(":")
        inside_part = f"{part.rstrip('/')}/*"
        names = [
            name for name in blueprint.shapes if fnmatchcase(name, part) or fnmatchcase(name, inside_part)
        ]
        if not names:
            raise UserError(f"frozen={pattern!r} matches no parameter. {suggest(part, _parts(blueprint))}")
        if not count:
            frozen.update(names)
        elif count.isdecimal() and all(map(is_stacked, names)):
            frozen_blocks |= dict.fromkeys(names, int(count))
        else:
            raise UserError(
                f"frozen={pattern!r}: a count can only follow a stack, as in 'backbone/encoder/blocks:6'."
            )
    return frozen, frozen_blocks


def _parts(blueprint: Blueprint) -> list[str]:
    """The paths of the model's top three levels, shortest first."""
    paths = [name.split("/") for name in blueprint.parameter_names]
    prefixes = ["/".join(path[:length]) for length in (1, 2, 3) for path in paths]
    return list(dict.fromkeys(prefixes))
