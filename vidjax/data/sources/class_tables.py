"""Files that name classes."""

import json
import re
import unicodedata
from collections import Counter
from typing import Any

from vidjax.data.sources.tables import read_table
from vidjax.data.sources.text import numbered_lines, read_text
from vidjax.errors import UserError
from vidjax.storage import (
    Path,
)


def read_class_table(path: Path) -> dict[int, str]:
    """Names by number, in rising order: from one name a line, from `3 name` lines, or from JSON."""
    pairs = _from_json(path) if path.suffix.lower() == ".json" else _from_lines(path)
    pairs = [(number, unicodedata.normalize("NFC", name)) for number, name in pairs]
    if not pairs:
        raise UserError(f"{path} names no class.")
    for column in zip(*pairs, strict=True):
        value, count = Counter(column).most_common(1)[0]
        if count > 1:
            raise UserError(f"{path} lists {value!r} twice.")
    return dict(sorted(pairs))


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}:{error.lineno}: not valid JSON ({error.msg}).") from error


def _from_lines(path: Path) -> list[tuple[int, str]]:
    lines = [line for _, line in numbered_lines(path)]
    if lines and re.fullmatch(r"(id|index)[,;\t ]+(name|label|class)", lines[0], re.IGNORECASE):
        lines = lines[1:]
    numbered = [match for line in lines if (match := re.fullmatch(r'(\d+)[,;\t ]+"?(.+?)"?', line))]
    return (
        [(int(match[1]), match[2]) for match in numbered]
        if len(numbered) == len(lines)
        else list(enumerate(lines))
    )


def _from_json(path: Path) -> list[tuple[int, str]]:
    content = read_json(path)
    if isinstance(content, list):
        return list(enumerate(map(str, content)))
    if isinstance(content, dict):
        if all(str(value).isdecimal() for value in content.values()):
            return [(int(number), name) for name, number in content.items()]
        if all(key.isdecimal() for key in content):
            return [(int(number), str(name)) for number, name in content.items()]
    raise UserError(f"{path} must be a list of class names, or an object that pairs names with numbers.")


def numbered_rows(path: Path, number_column: str, *columns: str) -> dict[int, dict[str, str]]:
    """The rows of a class file by their numbers, or nothing if the file is absent."""
    if not path.exists():
        return {}
    table = read_table(path, lambda header: {number_column, *columns} <= set(header))
    if table is None:
        raise UserError(f"{path} has no header with the columns {number_column} and {', '.join(columns)}.")
    rows = {}
    for where, cells in table.records:
        if not (number := re.fullmatch(r"(\d+)(\.0+)?", cells[number_column])):
            raise UserError(f"{where}: {number_column} is {cells[number_column]!r}, not a number.")
        rows[int(number[1])] = cells
    return dict(sorted(rows.items()))
