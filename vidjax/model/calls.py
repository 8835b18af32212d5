"""A postponed call to a class or function: how configs and saved models name their parts."""

import dataclasses
import importlib
import inspect
import sys
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any

from vidjax.errors import UserError

PROJECT_PACKAGES = ("vidjax", "vivit_jax", "perceiver_jax", "morphmlp_jax", "cvrl_jax")


@dataclasses.dataclass(frozen=True)
class Call:
    factory: Callable[..., Any]
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def build(self, **runtime: Any) -> Any:
        return self.factory(**{**self.arguments, **runtime})

    def __call__(self, *arguments: Any, **runtime: Any) -> Any:
        """So that a model takes a bound part wherever it takes that part's class."""
        return self.factory(*arguments, **{**self.arguments, **runtime})

    def with_arguments(self, **arguments: Any) -> "Call":
        return Call(self.factory, {**self.arguments, **arguments})

    def to_json(self) -> dict[str, Any]:
        arguments = {
            name: value.to_json() if isinstance(value, Call) else value
            for name, value in self.arguments.items()
        }
        return {"class": public_name(self.factory), **arguments}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], kind: type, trusted: Collection[str]) -> "Call":
        """Accepts only a subclass of `kind`, from this project or from a module that `trusted` names."""
        name = stored["class"]
        module, _, attribute = name.rpartition(".")
        if not _is_within(module, (*PROJECT_PACKAGES, *trusted)):
            raise UserError(
                f"it names the class {name}, and importing {module} would run that module's code. "
                f"If you trust it, pass --trust {module}, or trusted_modules=[{module!r}] in Python."
            )
        if not _is_within(module, trusted) and _is_program(module):
            raise UserError(f"it names {name} where a {kind.__name__} belongs.")
        try:
            factory = getattr(importlib.import_module(module), attribute)
        except (ImportError, AttributeError) as error:
            raise UserError(f"it needs the class {name}, which cannot be imported ({error}).") from error
        if not (inspect.isclass(factory) and issubclass(factory, kind)) or inspect.isabstract(factory):
            raise UserError(f"it names {name} where a {kind.__name__} belongs.")

        def read(value: Any) -> Any:
            """A part's own parts, such as a Perceiver's modality, are of its kind."""
            return (
                cls.from_json(value, kind, trusted)
                if isinstance(value, dict) and "class" in value
                else as_tuples(value)
            )

        return cls(
            factory,
            {
                key: read(value)
                for key, value in stored.items()
                if key != "class" and not (value is None and none_means_default(factory, key))
            },
        )


def none_means_default(factory: Callable[..., Any], name: str) -> bool:
    """Format version 1 stored None for some arguments that take no None, in place of their defaults."""
    parameter = parameters(factory).get(name)
    if parameter is None or parameter.annotation in (parameter.empty, Any) or parameter.default is None:
        return False
    return type(None) not in typing.get_args(parameter.annotation)


def _is_within(module: str, packages: Collection[str]) -> bool:
    return any(module == package or module.startswith(f"{package}.") for package in packages)


def _is_program(module: str) -> bool:
    """Those of our modules that are meant to be run. They define no part of a model."""
    return "__" in module or _is_within(module, ("vidjax.cli", "vidjax.configs"))


def parameters(factory: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """The arguments that a class or function takes, with their annotations and defaults."""
    # The NNX metaclass hides a class's signature behind (*args, **kwargs), so ask `__init__`.
    function = factory.__init__ if inspect.isclass(factory) else factory
    found = inspect.signature(function, eval_str=True).parameters
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return {name: item for name, item in found.items() if name != "self" and item.kind not in variadic}


def public_name(factory: Callable[..., Any]) -> str:
    """The shortest dotted name, such as `vivit_jax.ViViT`. It survives a move between files."""
    parts = factory.__module__.split(".")
    for end in range(1, len(parts)):
        package = ".".join(parts[:end])
        if getattr(sys.modules.get(package), factory.__name__, None) is factory:
            return f"{package}.{factory.__name__}"
    return f"{factory.__module__}.{factory.__qualname__}"


def as_tuples(value: Any) -> Any:
    """Undoes what JSON does to tuples."""
    return tuple(as_tuples(item) for item in value) if isinstance(value, list) else value
