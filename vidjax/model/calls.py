"""A postponed call to a class or function: how configs and saved models name their parts."""

import dataclasses
import importlib
import inspect
import sys
import types
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any

from flax import nnx

from vidjax.errors import UserError

PROJECT_PACKAGES = ("vidjax", "vivit_jax", "perceiver_jax", "morphmlp_jax", "cvrl_jax")


@dataclasses.dataclass(frozen=True)
class Call:
    """A factory and its arguments.

    A config copies in every default, so two sets of names tell where its values came from. In them, "factory"
    stands for the choice of the factory itself. A `Call` that is written by hand leaves both as None: its
    author has set all of it.

    Attributes:
        given: what is not just a default of the signature.
        chosen: of those, what the user set. The rest are a shipped config's base values.
    """

    factory: Callable[..., Any]
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    given: frozenset[str] | None = dataclasses.field(default=None, compare=False, repr=False)
    chosen: frozenset[str] | None = dataclasses.field(default=None, compare=False, repr=False)

    def is_given(self, name: str) -> bool:
        return self._has_value(name) and (self.given is None or name in self.given)

    def is_chosen(self, name: str) -> bool:
        return self._has_value(name) and (self.chosen is None or name in self.chosen)

    def _has_value(self, name: str) -> bool:
        """None asks for a value to be worked out, so it is nobody's choice."""
        return name == "factory" or self.arguments.get(name) is not None

    def given_arguments(self) -> dict[str, Any]:
        return {name: value for name, value in self.arguments.items() if self.is_given(name)}

    def chosen_arguments(self) -> dict[str, Any]:
        return {name: value for name, value in self.arguments.items() if self.is_chosen(name)}

    def choosing(self, **arguments: Any) -> "Call":
        """Like `with_arguments`, for values that the user set."""
        given = None if self.given is None else self.given.union(arguments)
        chosen = None if self.chosen is None else self.chosen.union(arguments)
        return Call(self.factory, {**self.arguments, **arguments}, given, chosen)

    def with_defaults(self) -> "Call":
        """The same call with every default written out, in its parts too."""
        arguments = {}
        for name, value in {**defaults(self.factory), **self.arguments}.items():
            part = Call(value) if is_part(value) else value
            arguments[name] = part.with_defaults() if isinstance(part, Call) else value
        return dataclasses.replace(self, arguments=arguments)

    def build(self, **runtime: Any) -> Any:
        return self.factory(**{**self.arguments, **runtime})

    def __call__(self, *arguments: Any, **runtime: Any) -> Any:
        """So that a model takes a bound part wherever it takes that part's class."""
        return self.factory(*arguments, **{**self.arguments, **runtime})

    def with_arguments(self, **arguments: Any) -> "Call":
        return dataclasses.replace(self, arguments={**self.arguments, **arguments})

    def to_json(self) -> dict[str, Any]:
        arguments = {}
        for name, value in self.arguments.items():
            part = Call(value) if is_part(value) else value
            arguments[name] = part.to_json() if isinstance(part, Call) else value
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
    return parameter is not None and parameter.default is not None and not _takes_none(parameter.annotation)


def _takes_none(annotation: Any) -> bool:
    if isinstance(annotation, typing.TypeAliasType):
        return _takes_none(annotation.__value__)
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return any(map(_takes_none, typing.get_args(annotation)))
    return annotation in (inspect.Parameter.empty, Any, types.NoneType)


def _is_within(module: str, packages: Collection[str]) -> bool:
    return any(module == package or module.startswith(f"{package}.") for package in packages)


def _is_program(module: str) -> bool:
    """Those of our modules that are meant to be run. They define no part of a model."""
    return "__" in module or _is_within(module, ("vidjax.cli", "vidjax.configs"))


def is_part(value: object) -> bool:
    """Whether an argument is a class that stands for a part of a model, such as its attention."""
    return inspect.isclass(value) and issubclass(value, nnx.Module)


def parameters(factory: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """The arguments that a class or function takes, with their annotations and defaults."""
    return {**inherited_parameters(factory), **_named_parameters(factory)}


def inherited_parameters(factory: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """The arguments of its base class that a subclass of a model takes through `**kwargs`."""
    if not is_part(factory):
        return {}
    owner, *bases = [base for base in typing.cast(type, factory).__mro__ if "__init__" in vars(base)]
    if not bases or not any(item.kind is item.VAR_KEYWORD for item in _signature(owner).values()):
        return {}
    named = _named_parameters(owner)
    return {name: item for name, item in parameters(bases[0]).items() if name not in named}


def defaults(factory: Callable[..., Any]) -> dict[str, Any]:
    return {
        name: item.default for name, item in parameters(factory).items() if item.default is not item.empty
    }


def _named_parameters(factory: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    found = _signature(factory)
    return {name: item for name, item in found.items() if name != "self" and item.kind not in variadic}


def _signature(factory: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    # The NNX metaclass hides a class's signature behind (*args, **kwargs), so ask `__init__`.
    function = factory.__init__ if inspect.isclass(factory) else factory
    return inspect.signature(function, eval_str=True).parameters


def without_inherited_defaults(call: Call) -> Call:
    """Leaves out the defaults that would go through `**kwargs`, since the subclass may pass its own."""
    inherited = inherited_parameters(call.factory)
    kept = {
        name: value
        for name, value in call.arguments.items()
        if name not in inherited or not is_same(value, inherited[name].default)
    }
    return dataclasses.replace(call, arguments=kept)


def is_same(first: Any, second: Any) -> bool:
    """Compares two values of an argument. A part's class equals that class bound to its defaults."""

    def normalised(value: Any) -> Any:
        part = Call(value) if is_part(value) else value
        return part.with_defaults() if isinstance(part, Call) else as_tuples(value)

    return bool(normalised(first) == normalised(second))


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
