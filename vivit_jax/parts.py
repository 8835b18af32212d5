"""How the model takes a part: as a class, or as a class that a config has bound to its settings."""

import inspect
from typing import Any

from vidjax.errors import UserError
from vidjax.model.calls import Call

type Part = type[Any] | Call


def part_class(name: str, part: Part, base: type) -> type[Any]:
    """The class of the argument `name`, which must be `base` or a subclass of it."""
    factory = part.factory if isinstance(part, Call) else part
    if inspect.isclass(factory) and issubclass(factory, base) and not inspect.isabstract(factory):
        return factory
    given = f"the class {factory.__name__}" if inspect.isclass(factory) else repr(factory)
    raise UserError(
        f"{name} must be a subclass of vivit_jax.{base.__name__}, or bind(...) of one, not {given}."
    )
