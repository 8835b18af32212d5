"""Turns the rows of any source into a dataset, with one class table and the checks that all sources share."""

import dataclasses
import functools
import logging
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example
from vidjax.data.names import UNSPLIT, natural_order
from vidjax.data.sources.cells import whole_number
from vidjax.data.sources.class_tables import read_class_table
from vidjax.data.sources.location import Data
from vidjax.errors import UserError, listing, suggest
from vidjax.storage import as_path

logger = logging.getLogger(__name__)

# Class names by their numbers, in the order of the model's outputs.
type ClassTable = Mapping[int, str]


class Row(NamedTuple):
    where: str  # The file and line, for messages.
    split: str
    example: Example


def class_table(data: Data) -> ClassTable | None:
    return read_class_table(as_path(data.classes), data.encoding) if data.classes else None


def assemble(
    location: object,
    rows: Iterable[Row],
    table: ClassTable | None = None,
    label_offset: int = 0,
    missing: Sequence[str] = (),
    *,
    verbatim: bool = False,
) -> Dataset:
    """Without a `table`, the classes are the training labels in natural order.

    Unless `verbatim`, "07" and "7.0" are the class "7": spreadsheets rewrite numbers.
    """
    known = set(table.values()) if table else set()

    @functools.cache
    def class_of(label: str) -> str:
        # macOS stores accents decomposed, and the same class must match on every system.
        name = unicodedata.normalize("NFC", label)
        number = None if name.startswith(("-", "+")) else whole_number(name)
        if number is not None:
            number -= label_offset
        if not table:
            return name if number is None or (verbatim and not label_offset) else str(number)
        if name in known:
            return name
        if number is None or number not in table:
            hint = (
                suggest(name, known)
                if number is None
                else f"Its numbers run from {min(table)} to {max(table)}."
            )
            raise UserError(f"the label {label!r} is not in the class table. {hint}")
        return table[number]

    splits: dict[str, dict[object, Row]] = {}
    num_repeats = 0
    for where, split, example in rows:
        try:
            labels = tuple(map(class_of, example.labels))
        except UserError as error:
            raise UserError(f"{where}: {error}") from None
        members = splits.setdefault(split, {})
        identity = (example.path, example.start, example.end, example.storage)
        if earlier := members.get(identity):
            if earlier.example.group != example.group:
                raise UserError(f"{where}: {earlier.where} puts the same example in another group.")
            if earlier.example.values != example.values:
                raise UserError(f"{where}: {earlier.where} gives the same example other numbers.")
            num_repeats += 1
            labels = earlier.example.labels + labels
        if len(labels) > 1:
            labels = tuple(dict.fromkeys(labels))
        members[identity] = Row(
            where, split, example if labels == example.labels else dataclasses.replace(example, labels=labels)
        )
    if num_repeats:
        logger.info(
            f"{location}: {num_repeats} row(s) name an example again; each example counts once, with all its "
            "labels."
        )
    if not splits:
        raise UserError(
            f"{location} lists no example"
            + (f" whose file exists: {listing(missing, 3)}." if missing else ".")
        )
    if UNSPLIT in splits and len(splits) > 1:
        raise UserError(f"{next(iter(splits[UNSPLIT].values())).where}: it has no split, but other rows do.")
    for members in splits.values():
        unlabelled = [row.where for row in members.values() if not (row.example.labels or row.example.values)]
        if 0 < len(unlabelled) < len(members):
            raise UserError(
                f"{unlabelled[0]}: the label is missing, but other rows of the split have one. Fill it in, "
                "or remove the row."
            )

    named = [
        row
        for split, members in splits.items()
        if split == "train" or "train" not in splits
        for row in members.values()
    ]
    class_names = tuple(table.values()) if table else _classes_in(named)
    examples = {split: [row.example for row in members.values()] for split, members in splits.items()}
    numeric_rows = [row for members in splits.values() for row in members.values() if row.example.values]
    if numeric_rows:
        class_names = _numeric_columns(numeric_rows)
    return Dataset(str(location), examples, class_names, missing)


def _numeric_columns(rows: Sequence[Row]) -> tuple[str, ...]:
    """Their names, which all of a dataset's tables must share."""
    first = rows[0]
    names = tuple(dict(first.example.values))
    for row in rows:
        if (others := tuple(dict(row.example.values))) != names:
            raise UserError(
                f"{row.where}: its numbers are {listing(others)}, but at {first.where} they are "
                f"{listing(names)}. Name them alike."
            )
    return names


def _classes_in(rows: Sequence[Row]) -> tuple[str, ...]:
    first_seen = {label: row.where for row in reversed(rows) for label in row.example.labels}
    spellings: dict[str, str] = {}
    for name in sorted(first_seen, key=natural_order):
        other = spellings.setdefault(" ".join(name.casefold().split()), name)
        if other != name:
            raise UserError(
                f"{first_seen[name]}: the class {name!r} differs only in case or spacing from {other!r} "
                f"({first_seen[other]}). Spell them alike, or list both in a file given as --data-classes."
            )
    return tuple(spellings.values())
