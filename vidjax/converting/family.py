"""What a model package supplies so that its backbone can start from checkpoints."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from vidjax.converting.containers import Container
from vidjax.converting.ledger import Ledger
from vidjax.converting.source import Source
from vidjax.errors import UserError, listing
from vidjax.model.blueprint import Weights
from vidjax.model.calls import Call


@dataclasses.dataclass(frozen=True)
class Layout:
    """One project's way of naming a model's tensors.

    Attributes:
        anchor: a regular expression for the name of a tensor that each such model has. Whatever stands before
            it in a file is a wrapper.
        read: takes every tensor from a ledger whose wrapper has been removed, and renames it.
        accepts: tells apart layouts with the same anchor, by other tensors or by the config.
    """

    anchor: str
    read: Callable[[Ledger, Container], Source]
    accepts: Callable[[Ledger, Container], bool] = lambda ledger, container: True


class Family:
    """A backbone class's layouts and resizing. This base serves any backbone that has neither.

    A subclass names its class, as in `class ViViTFamily(Family, backbone=ViViT)`, and then serves that class
    and its subclasses under any config. It must be possible to make one with no arguments.

    Attributes:
        layouts: tried in order.
        shorthands: arguments that stand for several others, as {"size": {"B": {"width": 768, ...}}}.
        size_arguments: if a config gives none of these, the model's size is known only from the checkpoint.
        fixed: arguments that cannot differ from the checkpoint's.
        needs_training: arguments that can differ only in a model that goes on to train.
    """

    layouts: ClassVar[tuple[Layout, ...]] = ()
    shorthands: ClassVar[Mapping[str, Mapping[Any, Mapping[str, Any]]]] = {}
    size_arguments: ClassVar[tuple[str, ...]] = ()
    fixed: ClassVar[tuple[str, ...]] = ()
    needs_training: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, backbone: type | None = None):
        if backbone is not None:
            _FAMILIES[backbone] = cls

    def unrecognised(self, container: Container) -> UserError:
        """The error for a checkpoint that is in none of the layouts."""
        return UserError(
            f"{container.name} is neither a run nor a saved model, and this backbone has no converter for "
            "other projects' checkpoints."
        )

    def infer(self, source: Source, wanted: Call) -> None:
        """Adds to `source.settings` what the tensors show only together with the config, such as a grid."""

    def fit_input_shape(self, source: Source, shape: tuple[int, ...]) -> tuple[int, ...]:
        """A config's input shape, with the nearest crop that the checkpoint's weights can take."""
        return shape

    def resize(self, source: Source, backbone: Call, shapes: Weights, *, for_training: bool) -> None:
        """Brings `source.weights` to the `shapes` of the backbone, where that has a meaning."""

    def spell_out(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Adds what each shorthand stands for, under the arguments that are given by their own names."""
        spelled = dict(arguments)
        for shorthand, table in self.shorthands.items():
            if (key := arguments.get(shorthand)) is None:
                continue
            if key not in table:
                raise UserError(f"{shorthand}={key!r} is unknown. Choose from: {listing(table, 40)}.")
            for name, value in table[key].items():
                if spelled.get(name) is None:
                    spelled[name] = value
        return spelled


_FAMILIES: dict[type, type[Family]] = {}


def family_of(backbone: Any) -> type[Family]:
    return next((_FAMILIES[base] for base in backbone.__mro__ if base in _FAMILIES), Family)


def holding(container: Container) -> str:
    """The end of a message about a checkpoint of the wrong kind."""
    return f"It holds: {listing(container.tensors, 3) or 'nothing'}."
