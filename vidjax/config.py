"""Config files: describing calls with `bind`, finding a file by name, variants and overrides."""

import ast
import dataclasses
import inspect
import runpy
import sys
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pydantic
from ml_collections import ConfigDict

from vidjax.errors import UserError, suggest
from vidjax.model.calls import (
    Call,
    defaults,
    is_part,
    is_same,
    none_means_default,
    parameters,
    without_inherited_defaults,
)

# A config file's `VARIANTS`: for each name, the fields that it sets.
type Variants = dict[str, dict[str, object]]
# Its `SWEEPS`: for each name, the runs. A run is words such as "S,flip batch_size=8 data.fold=2".
type Sweeps = dict[str, list[str]]

CONFIG_MODULE = "vidjax_config_file"
# Arguments that follow from the data or from other fields, and so never stand in a config.
_DERIVED = ("input_shape", "class_names", "rngs", "trusted_modules")


class BoundConfig(ConfigDict):
    """A `ConfigDict` that remembers which fields were assigned. See `Call` for `given` and `chosen`."""

    def __init__(self, *arguments: Any, **options: Any):
        self._remember(frozenset(), frozenset())
        super().__init__(*arguments, **options)

    def _remember(self, given: frozenset[str], chosen: frozenset[str]) -> None:
        # Ordinary assignment would make fields of them.
        object.__setattr__(self, "_given", given)
        object.__setattr__(self, "_chosen", chosen)

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, bind(value) if name != "factory" and is_part(value) else value)
        if "." not in name:  # A dotted name is assigned, and remembered, in the part that it leads to.
            self._remember(self._given | {name}, self._chosen | {name})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._remember(state["_given"], state["_chosen"])

    def copy_and_resolve_references(self, visit_map: Any = None) -> "BoundConfig":
        copy = super().copy_and_resolve_references(visit_map)
        copy._remember(self._given, self._chosen)
        return copy

    def mark_as_base(self) -> None:
        """Declares that the user has chosen none of the values so far, in any part."""
        self._remember(self._given, frozenset())
        for value in self.values():
            if isinstance(value, BoundConfig):
                value.mark_as_base()


def bind(factory: Callable[..., object], /, **overrides: object) -> ConfigDict:
    """Describes a call to `factory`, with its defaults copied in so that flags can reach them.

    Args:
        factory: a class or function, such as a backbone, a task or an optimiser.
        **overrides: its arguments. One that is a class, or another `bind`, becomes a nested part.

    Raises:
        UserError: if `factory` has no argument of a given name.
    """
    known = [name for name in parameters(factory) if name not in _DERIVED]
    for name in overrides:
        if name not in known:
            raise UserError(f"{factory.__name__} has no setting {name!r}. {suggest(name, known)}")
    values: dict[str, Any] = {name: value for name, value in defaults(factory).items() if name in known}
    values |= overrides
    # A class stands for a part, such as a model's attention, whose own settings flags can then reach too.
    fields = {name: bind(value) if is_part(value) else value for name, value in values.items()}
    config = BoundConfig({"factory": factory, **fields}, type_safe=False)
    config._remember(frozenset(overrides), frozenset(overrides))
    return config.lock()


def shipped_configs() -> dict[str, Path]:
    package = Path(__file__).parent
    # A wheel holds the folder inside the package; a checkout holds it beside the package.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(folder.glob("*/*.py"))}


def _find_config(name: str) -> Path | None:
    if Path(name).is_file():
        return Path(name)
    return shipped_configs().get(name.removeprefix("configs/").removesuffix(".py"))


def _is_shipped(name: str) -> bool:
    path = _find_config(name)
    return path is not None and any(path.samefile(shipped) for shipped in shipped_configs().values())


def read_config_file(name: str) -> dict[str, Any]:
    """Runs a shipped config, or a file at that path, and returns the names that it defines."""
    shipped = shipped_configs()
    path = _find_config(name)
    if path is None:
        raise UserError(f"{name} is neither a file nor a shipped config. {suggest(name, shipped)}")
    if path.suffix != ".py":
        raise UserError(f"{path} is not a config: a config is a Python file that defines get_config().")
    if path not in shipped.values():
        sys.path.append(str(path.resolve().parent))  # Like a script, it may import the files beside it.
    names = runpy.run_path(str(path), run_name=CONFIG_MODULE)
    if "get_config" not in names:
        raise UserError(f"{path} is not a config: it does not define get_config().")
    return names


def load_config(name: str, overrides: Mapping[str, object] | None = None) -> ConfigDict:
    """Reads a config, then applies its variants and the overrides.

    Args:
        name: a shipped config or a Python file, with any variants after a colon: "vivit/finetune:S,lora".
        overrides: fields by their dotted names, such as {"inputs.stride": 4}.
    """
    file, variants = split_name(name)
    names = read_config_file(file)
    if variants and "VARIANTS" not in names and parameters(names["get_config"]):
        config = names["get_config"](variants)  # The ml-collections convention.
        variants = ""
    else:
        config = names["get_config"]()
    if not isinstance(config, ConfigDict) or "factory" not in config:
        raise UserError(f"{file}: get_config() must return bind(Experiment, ...) or load_config(...).")
    if isinstance(config, BoundConfig) and _is_shipped(file):
        config.mark_as_base()
    return override(with_variants(config, file, names, variants), overrides or {})


def split_name(name: str) -> tuple[str, str]:
    """The file and the variants of `NAME_OR_FILE[:VARIANT,VARIANT...]`."""
    if Path(name).is_file() or ":" not in name:
        return name, ""
    file, _, variants = name.rpartition(":")
    return file, variants


def with_variants(config: ConfigDict, file: str, names: Mapping[str, Any], variants: str) -> ConfigDict:
    """Applies variants, joined by commas, in place. `names` are those that `file` defines."""
    known = names.get("VARIANTS", {})
    for variant in filter(None, variants.split(",")):
        if variant not in known:
            raise UserError(f"{file} has no variant {variant!r}. {suggest(variant, known) if known else ''}")
        override(config, known[variant])
    return config


def override(config: ConfigDict, values: Mapping[str, object]) -> ConfigDict:
    """Sets existing fields in place. Text is parsed as the field's type, as on the command line."""
    for path, value in values.items():
        if path in ("init.source", "init.checkpoint") and "init" in config and config.init is None:
            from vidjax.converting.pipeline import start_from

            config.init = bind(start_from)  # A config that trains from scratch can start from a run.
        *parents, field = path.split(".")
        node = config
        for parent in parents:
            node = node.get(parent) if isinstance(node, ConfigDict) else None
        if not isinstance(node, ConfigDict) or field not in node or field == "factory":
            fields = [name for name in flatten(to_call(config)) if not name.endswith("factory")]
            same_name = [name for name in fields if name.rpartition(".")[2] == field]
            hint = f"Did you mean {same_name[0]!r}?" if same_name else suggest(path, fields)
            raise UserError(f"The config has no field {path!r}. {hint}")
        if is_part(value):
            value = bind(value)  # type: ignore[arg-type]
        elif isinstance(value, ConfigDict):
            value = value.copy_and_resolve_references()  # Variant tables are shared between loads.
        elif _unsets(path, node.factory, value):
            value = None
        else:
            value = _validate(path, parameters(node.factory)[field], value)
        node[field] = value
    return config


def _unsets(path: str, factory: Callable[..., Any], value: object) -> bool:
    """None hands any argument of the backbone back to the checkpoint, or to its default."""
    name = path.rpartition(".")[2]
    is_none = value is None or (isinstance(value, str) and value == "None")
    is_optional = path == f"backbone.{name}" and name in defaults(factory)
    return is_none and is_optional and none_means_default(factory, name)


def to_call(config: ConfigDict, prefix: str = "") -> Call:
    """Checks each field against the type that its factory declares, and freezes the result."""
    known = parameters(config.factory)
    given = set(config._given if isinstance(config, BoundConfig) else config)
    chosen = set(config._chosen if isinstance(config, BoundConfig) else config)
    arguments: dict[str, Any] = {}
    for name, value in config.items():
        if name == "factory":
            continue
        if name not in known:
            raise UserError(f"The config has an unknown field {prefix + name!r}. {suggest(name, known)}")
        if _unsets(prefix + name, config.factory, value):
            value = bind(config.factory)[name]
            given.discard(name)
            chosen.discard(name)
        if isinstance(value, ConfigDict):
            part = to_call(value, f"{prefix}{name}.")
            if name in chosen:  # Whoever put the part there chose its class.
                part = dataclasses.replace(part, chosen=(part.chosen or frozenset()) | {"factory"})
            arguments[name] = part
        else:
            arguments[name] = _validate(prefix + name, known[name], value)
    return without_inherited_defaults(Call(config.factory, arguments, frozenset(given), frozenset(chosen)))


def flatten(call: Call, prefix: str = "", *, changed_only: bool = False) -> dict[str, Any]:
    """Every field by its dotted name, or each that is not at its default. A factory is its public name."""
    fields = {f"{prefix}factory": call.to_json()["class"]}
    known = parameters(call.factory)
    for name, value in call.arguments.items():
        default = known[name].default
        if changed_only and is_same(value, default):
            continue
        if isinstance(value, Call):
            fields |= flatten(value, f"{prefix}{name}.", changed_only=changed_only)
            if changed_only and value.factory is default:
                del fields[f"{prefix}{name}.factory"]
        else:
            fields[prefix + name] = value
    return fields


def _validate(path: str, parameter: inspect.Parameter, value: object) -> object:
    annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
    # In a list, because pydantic takes no options for a dataclass on its own.
    options = pydantic.ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
    listed: Any = types.GenericAlias(list, annotation)
    adapter = pydantic.TypeAdapter(listed, config=options)
    problems = []
    for reading in _readings(value) if isinstance(value, str) else [value]:
        try:
            return adapter.validate_python([reading])[0]
        except pydantic.ValidationError as error:
            problems.append(error.errors()[0]["msg"])
    problem = problems[0].replace("Input should", "it should")
    raise UserError(f"The config field {path} cannot be {value!r}: {problem}.")


def _readings(text: str) -> list[object]:
    """What text from the command line could mean, likeliest first."""
    if text.lower() == "none":
        return [None, text]
    words = tuple(word.strip() for word in text.strip("()[]").split(",") if word.strip())
    try:
        return [ast.literal_eval(text), text, words]
    except (ValueError, SyntaxError):
        return [text, words]
