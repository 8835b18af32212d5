"""Config files: describing calls with `bind`, finding a file by name, variants and overrides."""

import ast
import inspect
import runpy
import sys
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pydantic
from flax import nnx
from ml_collections import ConfigDict

from vidjax.errors import UserError, suggest
from vidjax.model.calls import Call, parameters

# A config file's `VARIANTS`: for each name, the fields that it sets.
Variants = dict[str, dict[str, object]]
# Its `SWEEPS`: for each name, the runs. A run is words such as "S,flip batch_size=8 data.fold=2".
Sweeps = dict[str, list[str]]

CONFIG_MODULE = "vidjax_config_file"
# Arguments that follow from the data or from other fields, and so never stand in a config.
_DERIVED = ("input_shape", "class_names", "rngs")


def bind(factory: Callable[..., object], /, **overrides: object) -> ConfigDict:
    """Describes a call to `factory`, with its defaults copied in so that flags can reach them."""
    known = {name: item for name, item in parameters(factory).items() if name not in _DERIVED}
    for name in overrides:
        if name not in known:
            raise UserError(f"{factory.__name__} has no setting {name!r}. {suggest(name, known)}")
    defaults = {name: item.default for name, item in known.items() if item.default is not item.empty}
    # A class stands for a part, such as a model's attention, whose own settings flags can then reach too.
    fields = {
        name: bind(value) if _is_part(value) else value for name, value in (defaults | overrides).items()
    }
    return ConfigDict({"factory": factory, **fields}, type_safe=False).lock()


def _is_part(value: object) -> bool:
    return inspect.isclass(value) and issubclass(value, nnx.Module)


def shipped_configs() -> dict[str, Path]:
    package = Path(__file__).parent
    # A wheel holds the folder inside the package; a checkout holds it beside the package.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(folder.glob("*/*.py"))}


def read_config_file(name: str) -> dict[str, Any]:
    """Runs a shipped config, or a file at that path, and returns the names that it defines."""
    shipped = shipped_configs()
    path = (
        Path(name) if Path(name).is_file() else shipped.get(name.removeprefix("configs/").removesuffix(".py"))
    )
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
    """Reads `NAME_OR_FILE[:VARIANT,VARIANT...]`, then applies overrides such as {"inputs.stride": 4}."""
    file, variants = split_name(name)
    names = read_config_file(file)
    if variants and "VARIANTS" not in names and parameters(names["get_config"]):
        config, variants = names["get_config"](variants), ""  # The ml-collections convention.
    else:
        config = names["get_config"]()
    if not isinstance(config, ConfigDict) or "factory" not in config:
        raise UserError(f"{file}: get_config() must return bind(Experiment, ...) or load_config(...).")
    return override(with_variants(config, file, names, variants), overrides or {})


def split_name(name: str) -> tuple[str, str]:
    """The file and the variants of `NAME_OR_FILE[:VARIANT,VARIANT...]`."""
    file, _, variants = (name, "", "") if Path(name).is_file() or ":" not in name else name.rpartition(":")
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
        if path == "init.source" and "init" in config and config.init is None:
            from vidjax.converting.own_models import start_from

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
        if _is_part(value):
            value = bind(value)  # type: ignore[arg-type]
        elif isinstance(value, ConfigDict):
            value = value.copy_and_resolve_references()  # Variant tables are shared between loads.
        else:
            value = _validate(path, parameters(node.factory)[field], value)
        node[field] = value
    return config


def to_call(config: ConfigDict, prefix: str = "") -> Call:
    """Checks each field against the type that its factory declares, and freezes the result."""
    known = parameters(config.factory)
    arguments = {}
    for name, value in config.items():
        if name == "factory":
            continue
        if name not in known:
            raise UserError(f"The config has an unknown field {prefix + name!r}. {suggest(name, known)}")
        is_part = isinstance(value, ConfigDict)
        arguments[name] = (
            to_call(value, f"{prefix}{name}.") if is_part else _validate(prefix + name, known[name], value)
        )
    return Call(config.factory, arguments)


def flatten(call: Call, prefix: str = "", *, changed_only: bool = False) -> dict[str, Any]:
    """Every field by its dotted name, or each that is not at its default. A factory is its public name."""
    fields = {f"{prefix}factory": call.to_json()["class"]}
    for name, value in call.arguments.items():
        if isinstance(value, Call):
            fields |= flatten(value, f"{prefix}{name}.", changed_only=changed_only)
            if changed_only and value.factory is parameters(call.factory)[name].default:
                del fields[f"{prefix}{name}.factory"]
        elif not changed_only or value != parameters(call.factory)[name].default:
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
