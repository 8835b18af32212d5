"""Class files in JSON or YAML: a list of names, or a mapping between names and numbers."""

import functools
from collections.abc import Iterable
from typing import Any

from vidjax.data.sources.cells import whole_number
from vidjax.data.sources.class_columns import ClassEntry, entries_of_table
from vidjax.data.sources.tables import column_name, table_of_objects
from vidjax.data.sources.text import read_json, read_text
from vidjax.errors import UserError
from vidjax.storage import Path

# Where Hugging Face, Ultralytics, COCO and others keep the classes in a larger file.
_KEYS = ("id2label", "label2id", "class_to_idx", "names", "class_names", "classes", "labels", "categories")


def entries_of_mapping(path: Path, encoding: str | None) -> list[ClassEntry]:
    if path.suffix.lower() == ".json":
        content = read_json(path, encoding, object_pairs_hook=functools.partial(_without_repeats, path))
    else:
        content = _read_yaml(path, encoding)
    key = None
    if isinstance(content, dict):
        nested = {
            column_name(name): value for name, value in content.items() if isinstance(value, list | dict)
        }
        key = next((name for name in _KEYS if name in nested), None)
        content = nested[key] if key else content

    if isinstance(content, list) and content and all(isinstance(item, dict) for item in content):
        objects = [(f"{path}, entry {number}", item) for number, item in enumerate(content, start=1)]
        table = table_of_objects(path, objects, lambda _: True)
        assert table is not None
        return entries_of_table(table)
    if isinstance(content, list):
        return [ClassEntry(str(path), number, _name(path, name)) for number, name in enumerate(content)]
    if isinstance(content, dict):
        return [
            ClassEntry(str(path), number, _name(path, name)) for number, name in _pairs(path, content, key)
        ]
    raise UserError(f"{path} must be a list of class names, or a mapping that pairs names with numbers.")


def _pairs(path: Path, content: dict[str, Any], key: str | None) -> list[tuple[int, Any]]:
    by_key = [
        (number, value) for name, value in content.items() if (number := whole_number(name)) is not None
    ]
    by_value = [
        (number, name) for name, value in content.items() if (number := whole_number(str(value))) is not None
    ]
    if len(by_key) == len(by_value) == len(content):  # The names are numbers too.
        if key in ("id2label", "names"):
            return by_key
        if key in ("label2id", "class_to_idx") or all(isinstance(value, int) for value in content.values()):
            return by_value
        if sorted(by_key) != sorted(by_value):
            raise UserError(
                f"{path}: either number of a pair could be the name. Put the pairs under id2label."
            )
    pairs = max(by_key, by_value, key=len)
    if len(pairs) < len(content):
        is_by_key = pairs is by_key
        odd = next(
            name for name in content if whole_number(name if is_by_key else str(content[name])) is None
        )
        raise UserError(f"{path}: the entry {odd!r} does not pair a class name with a whole number.")
    return pairs


def _name(path: Path, value: Any) -> str:
    if isinstance(value, list) and len(value) == 2 and str(value[0]).removeprefix("n").isdecimal():
        value = value[1]  # ImageNet's index gives a WordNet id and a name.
    if not isinstance(value, str | int | float):
        raise UserError(f"{path}: {value!r} is not the name of a class.")
    return str(value).strip()


def _without_repeats(path: Path, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Both parsers would keep the last of two equal keys."""
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise UserError(f"{path} lists {key!r} twice.")
        mapping[key] = value
    return mapping


def _read_yaml(path: Path, encoding: str | None) -> Any:
    """Every value stays text, so that a class called `no` is not False, nor 010 eight."""
    import yaml

    def plain(node: Any) -> Any:
        if isinstance(node, yaml.MappingNode):
            return _without_repeats(path, ((str(key.value), plain(value)) for key, value in node.value))
        if isinstance(node, yaml.SequenceNode):
            return [plain(item) for item in node.value]
        return node and node.value

    try:
        return plain(yaml.compose(read_text(path, encoding), yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
