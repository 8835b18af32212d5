"""Numeric labels, which regression learns in place of classes."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example, Values, unnamed_columns
from vidjax.data.sources.cells import parse_number
from vidjax.data.sources.location import Data
from vidjax.data.sources.tables import Record, Table, column_name
from vidjax.errors import UserError, listing, suggest

_LARGEST = float(np.finfo(np.float32).max)


def named_label_columns(data: Data, headings: Sequence[str]) -> list[str]:
    """The names in `--data-label-column a,b`. A heading that holds a comma itself is one name."""
    text = data.label_column or ""
    if any("," in heading and column_name(heading) == column_name(text) for heading in headings):
        return [text]
    names = [name.strip() for name in text.split(",") if name.strip()]
    if len(set(map(column_name, names))) < len(names):
        raise UserError(f"--data-label-column {text} names a column twice.")
    return names


def read_values(table: Table, record: Record, columns: Sequence[str]) -> Values:
    """A row's numbers, under their headings. A row in which all are empty is unlabelled."""
    where, cells = record
    numbers = {table.headings[column]: parse_number(where, column, cells[column]) for column in columns}
    filled = {name: number for name, number in numbers.items() if number is not None}
    if filled and (empty := [name for name in numbers if name not in filled]):
        raise UserError(f"{where}: {empty[0]} is empty. Fill it in, or remove the row.")
    return checked_values(where, list(filled), list(filled.values()))


def checked_values(where: str, names: Sequence[str], numbers: Sequence[float]) -> Values:
    values = tuple(zip(names, map(float, numbers), strict=True))
    for name, number in values:
        if not abs(number) <= _LARGEST:
            raise UserError(f"{where}: {name} is {number}, but it must be a finite number that fits float32.")
    return values


def with_numeric_labels(dataset: Dataset) -> Dataset:
    """Reads classes that are named by numbers, such as folders of ages, as one numeric column."""
    if dataset.has_values or not dataset.class_names:
        return dataset
    names = unnamed_columns(1)

    def convert(example: Example) -> Example:
        if not example.labels:
            return example
        label = ";".join(example.labels)
        number = parse_number(example.path, "the label", label, "a number, as regression needs")
        if number is None:
            raise UserError(f"{example.path}: the label is {label!r}, which is not a number.")
        return dataclasses.replace(example, labels=(), values=checked_values(example.path, names, [number]))

    return dataclasses.replace(dataset.map_examples(convert), class_names=names)


def select_columns(dataset: Dataset, wanted: Sequence[str]) -> Dataset:
    """Keeps those numeric columns, in that order and spelling.

    They are matched by name, or by position where the data or `wanted` has no names of its own.
    """
    held = dataset.class_names
    if not dataset.has_values or tuple(wanted) == held:
        return dataset
    if len(wanted) == len(held) and unnamed_columns(len(held)) in (held, tuple(wanted)):
        sources = list(held)
    else:
        by_name = {column_name(name): name for name in held}
        for name in wanted:
            if column_name(name) not in by_name:
                raise UserError(
                    f"The numbers read from {dataset.location} are {listing(held)}, but {name!r} is needed. "
                    f"Columns are matched by name. {suggest(name, held)}"
                )
        sources = [by_name[column_name(name)] for name in wanted]

    def select(example: Example) -> Example:
        if not example.values:
            return example
        numbers = dict(example.values)
        values = tuple((name, numbers[source]) for name, source in zip(wanted, sources, strict=True))
        return dataclasses.replace(example, values=values)

    return dataclasses.replace(dataset.map_examples(select), class_names=tuple(wanted))
