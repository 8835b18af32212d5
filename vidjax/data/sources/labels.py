"""A column of label cells: names, numbers, lists of them, or one-hot rows."""

import ast
import functools
import re
from collections.abc import Sequence
from typing import Any

from vidjax.data.sources.cells import EMPTY, NUMBER, plain_spaces, whole_number
from vidjax.data.sources.location import Data
from vidjax.data.sources.rows import class_table
from vidjax.errors import UserError

type Labels = tuple[str, ...]

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# How NumPy and PyTorch print a value: array([2, 9], dtype=int32), tensor(2), np.int64(2).
_PRINTED = re.compile(r"\b(?:array|tensor|np\.\w+)\(([^()]*?)(?:, *(?:dtype|device)=[^()]*)?\)")
_SPREADSHEET_ERROR = re.compile(r"#(REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|NOT CALCULATED)")
_BITS = {"0": False, "1": True, "False": False, "True": True, "false": False, "true": True}


def read_labels(cells: Sequence[tuple[str, Any]], data: Data, *, several: bool) -> list[Labels]:
    """The labels of each (file and line, cell). `;` and `|` always part labels, and commas do if `several`.

    It takes a whole column, since only that can tell one-hot rows from lists of class numbers.
    """
    names = list((class_table(data) or {}).values())
    known = frozenset(names)

    @functools.cache
    def parse(cell: str | tuple[str, ...]) -> Labels:
        if cell in known:
            return (str(cell),)
        items = _split(cell, several=several) if isinstance(cell, str) else list(cell)
        items = [plain_spaces(item) for item in items]
        return tuple(item if item in known else _checked(item) for item in items if item not in EMPTY)

    rows = []
    for where, cell in cells:
        try:
            rows.append(parse(_flat(cell)))
        except UserError as error:
            raise UserError(f"{where}: {error}") from None
    if not _are_one_hot(cells, rows):
        return rows

    width = max(map(len, rows))
    if names and len(names) != width:
        raise UserError(
            f"{cells[0][0]}: one-hot rows have {width} places, but {data.classes} has {len(names)}."
        )
    names = names or [str(position + data.label_offset) for position in range(width)]
    return [tuple(name for name, item in zip(names, row, strict=False) if _bit(item)) for row in rows]


def _flat(cell: Any) -> str | tuple[str, ...]:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, list) and all(isinstance(item, str) for item in cell):
        return tuple(cell)
    raise UserError(f"the label must be a name, a number or a list of them, but it is {cell!r}.")


def _split(cell: str, *, several: bool) -> list[str]:
    cell = _PRINTED.sub(r"\1", cell).strip(", ")
    if (items := _bracketed(cell)) is not None:
        return items
    if "\n" in cell or "\r" in cell:
        raise UserError("the label runs over several lines. Is a quote left open?")
    if re.search(r"[;|]", cell):
        items = re.split(r"[;|]", cell)
    elif several:
        items = re.split(r"[,\s]+" if re.fullmatch(r"[\d.,\s]+", cell) else ",", cell)
    else:
        items = [cell]
    return [item.strip() for item in items]


def _bracketed(cell: str) -> list[str] | None:
    """The items of a list as Python, JSON or NumPy prints it. None for a name, such as "(none)"."""
    if cell[:1] + cell[-1:] not in ("[]", "()", "{}"):
        return None
    inside = cell[1:-1]
    items = re.findall(rf"{_QUOTED}|[^,;\s]+", inside)
    if all(re.fullmatch(_QUOTED, item) or NUMBER.fullmatch(item) or item in _BITS for item in items):
        return [_unquoted(item) for item in items]
    if cell[0] == "{" or re.match(r"\s*[\[({]|.*\.\.\.", inside):
        raise UserError(f"the label {cell!r} is not a plain list of names or numbers.")
    if cell[0] == "[" and "]" not in inside:
        return [_unquoted(item.strip()) for item in re.split(r"[,;|]", inside)]
    return None


def _unquoted(item: str) -> str:
    if not re.fullmatch(_QUOTED, item):
        return item
    try:
        return ast.literal_eval(item).strip()
    except (SyntaxError, ValueError) as error:
        raise UserError(f"the label {item} is not a well-formed string.") from error


def _checked(label: str) -> str:
    """Refuses what no one means as the name of a class."""
    if (number := whole_number(label)) is not None:
        return str(number) if number < 0 or label.endswith(".") else label
    if NUMBER.fullmatch(label):
        several = " If it is two labels, part them with `;`." if "," in label else ""
        raise UserError(
            f"the label {label!r} is a decimal number, not a class.{several} To predict numbers, train the "
            "task Regression, as in `vivit/finetune:regression`, and give other commands --data-numeric. If "
            "classes do have such names, list them in a file given as --data-classes."
        )
    if re.fullmatch(r"[\[\](){}\d.,\s]+", label) and re.search(r"[\[\](){},\s]", label):
        raise UserError(
            f"the label {label!r} is neither one number nor a whole list. Write several as 2;9 or "
            '"[2, 9]", or give --data-format multi_label.'
        )
    if re.search(r"[\x00-\x1f]", label):
        raise UserError(f"the label {label!r} holds a control character.")
    if label.count("[") != label.count("]") or _SPREADSHEET_ERROR.fullmatch(label):
        raise UserError(f"the label {label!r} is part of a list or a spreadsheet's error, not a class.")
    return label


def _bit(item: str) -> bool | None:
    number = whole_number(item)
    return _BITS.get(item if number is None else str(number))


def _are_one_hot(cells: Sequence[tuple[str, Any]], rows: Sequence[Labels]) -> bool:
    """Whether every row has a 0 or 1 for each class. Refuses a column in which only some do."""
    distinct = set(rows) - {()}
    bits = {row: tuple(map(_bit, row)) for row in distinct if len(row) > 1}
    bits = {row: values for row, values in bits.items() if None not in values}
    if bits and len(bits) == len(distinct) and len(set(map(len, bits))) == 1:
        if set(bits.values()) == {(False, True)}:
            raise UserError(f"{cells[0][0]}: every label is [0, 1], which could be one-hot or two classes.")
        return True
    # A list of class numbers has no reason to repeat one.
    repeating = {row for row, values in bits.items() if len(set(values)) < len(values)}
    if not repeating:
        return False
    where, row = next((where, row) for (where, _), row in zip(cells, rows, strict=True) if row in repeating)
    odd = next(
        place
        for (place, _), other in zip(cells, rows, strict=True)
        if other and (other not in bits or len(other) != len(row))
    )
    raise UserError(f"{odd}: the label is not a one-hot row of {len(row)} places, as at {where}.")
