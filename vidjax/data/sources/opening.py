"""Recognises which source a DATA argument is."""

import dataclasses
import logging
import re
from collections.abc import Sequence

from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example, unnamed_columns
from vidjax.data.kinds import ANY_SUFFIX, Kind, suffix_of
from vidjax.data.sources import annotations, dmvr, masked_folders, modelnet, prepared, public, tfds
from vidjax.data.sources.folders import read_folders
from vidjax.data.sources.location import Data, DataLike
from vidjax.data.sources.tables import column_name
from vidjax.data.sources.values import named_label_columns, select_columns, with_numeric_labels
from vidjax.errors import UserError
from vidjax.storage import as_path, path_text

logger = logging.getLogger(__name__)


def open_dataset(data: DataLike, kind: Kind | None, numeric_columns: Sequence[str] | None = None) -> Dataset:
    """Reads any DATA argument.

    Args:
        kind: the media that the model takes, or None for whatever the data holds.
        numeric_columns: a task's. Unless it is None, labels are read as numbers: those columns, if any.
    """
    if isinstance(data, Dataset):
        dataset = dataclasses.replace(data, kind=kind or data.kind)
        return dataset if numeric_columns is None else _with_numbers(dataset, numeric_columns)
    data = data if isinstance(data, Data) else Data(path_text(data))
    if numeric_columns is not None:
        data = dataclasses.replace(data, numeric=True)
    dataset = _read(data, kind, numeric_columns or ())
    dataset = dataclasses.replace(dataset, location=data.location, kind=kind)
    if data.numeric:
        dataset = _with_numbers(dataset, numeric_columns or ())
    if pattern := data.group_pattern:
        dataset = dataset.map_examples(lambda example: _with_group(example, pattern))
    if data.fold is not None and not dataset.has_own_folds:
        dataset = dataset.in_fold(data.fold, data.folds)
    return dataset


def _with_numbers(dataset: Dataset, columns: Sequence[str]) -> Dataset:
    dataset = with_numeric_labels(dataset)
    return select_columns(dataset, columns) if columns else dataset


def _with_model_columns(data: Data, columns: Sequence[str]) -> Data:
    """A table is read by the columns that the model predicts, unless the user names some."""
    if data.label_column or tuple(columns) == unnamed_columns(len(columns)):
        return data
    return dataclasses.replace(data, label_column=",".join(map(column_name, columns)))


def _with_group(example: Example, pattern: str) -> Example:
    """The group is what the pattern's parentheses match in the path, or else all that it matches."""
    match = re.search(pattern, example.path)
    if match is None:
        raise UserError(f"--data-group-pattern {pattern!r} does not match {example.path}.")
    return dataclasses.replace(example, group="/".join(match.groups("")) or match[0])


def _read(data: Data, kind: Kind | None, numeric_columns: Sequence[str]) -> Dataset:
    if dataset := _read_fixed_layout(data, kind):
        data.refuse_column_options(f"{data.location} has a fixed layout", but=("label",))
        if dataset.has_values and data.label_column:
            return select_columns(dataset, named_label_columns(data, dataset.class_names))
        return dataset
    path = as_path(data.location)
    table_data = _with_model_columns(data, numeric_columns)
    if not path.is_dir():
        if suffix_of(path.name) in ANY_SUFFIX:
            raise UserError(f"{path} is one media file. DATA is a folder of them, or a file that lists them.")
        return annotations.read_annotations([path], table_data, kind)
    if _may_be_annotated(data) and (files := annotations.find_annotations(path, table_data, kind)):
        logger.info(f"Reading the annotations in {files[0]}.")
        return annotations.read_annotations(files, table_data, kind)
    data.refuse_column_options(f"{path} is read as class folders, with no table")
    return read_folders(path, data, kind)


def _read_fixed_layout(data: Data, kind: Kind | None) -> Dataset | None:
    """Masks, records, prepared data and public datasets. None for a table or for class folders."""
    if kind == "masked_image" or (kind is None and masked_folders.has_masks(data)):
        return masked_folders.read_masked_folders(data, verify=kind is not None)
    if data.location.startswith("tfds:"):
        return tfds.read_tfds(data, kind)
    path = as_path(data.location)
    if prepared.is_prepared(path):
        return prepared.read_prepared(path)
    if tfds.is_builder_directory(path):
        return tfds.read_tfds(data, kind)
    if records := dmvr.find_records(path):
        return dmvr.read_records(records, data)
    if not path.exists():
        raise UserError(
            f"{data.location} does not exist. DATA is a folder, an annotation file, a record pattern or "
            "tfds:NAME."
        )
    if kind in ("points", None) and (dataset := modelnet.read_modelnet(path, data)):
        return dataset
    if not path.is_dir() or _may_be_annotated(data):
        return public.read_public(path, data, kind)
    return None


def _may_be_annotated(data: Data) -> bool:
    return data.format not in ("folders", "images")
