"""Recognises which source a DATA argument is."""

import dataclasses
import logging
import re

from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example
from vidjax.data.kinds import ANY_SUFFIX, Kind, suffix_of
from vidjax.data.sources import annotations, dmvr, masked_folders, modelnet, prepared, public, tfds
from vidjax.data.sources.folders import read_folders
from vidjax.data.sources.location import Data, DataLike
from vidjax.errors import UserError
from vidjax.storage import (
    as_path,
    path_text,
)

logger = logging.getLogger(__name__)


def open_dataset(data: DataLike, kind: Kind | None) -> Dataset:
    """`kind` is the media that the model takes, or None for whatever the data holds."""
    if isinstance(data, Dataset):
        return dataclasses.replace(data, kind=kind or data.kind)
    data = data if isinstance(data, Data) else Data(path_text(data))
    dataset = dataclasses.replace(_read(data, kind), location=data.location, kind=kind)
    if data.group_pattern:
        splits = {
            split: [_with_group(example, data.group_pattern) for example in examples]
            for split, examples in dataset.splits.items()
        }
        dataset = dataclasses.replace(dataset, splits=splits)
    if data.fold is not None and not dataset.has_own_folds:
        dataset = dataset.in_fold(data.fold, data.folds)
    return dataset


def _with_group(example: Example, pattern: str) -> Example:
    """The group is what the pattern's parentheses match in the path, or else all that it matches."""
    match = re.search(pattern, example.path)
    if match is None:
        raise UserError(f"--data-group-pattern {pattern!r} does not match {example.path}.")
    return dataclasses.replace(example, group="/".join(match.groups("")) or match[0])


def _read(data: Data, kind: Kind | None) -> Dataset:
    if dataset := _read_fixed_layout(data, kind):
        data.refuse_column_options(f"{data.location} has a fixed layout", but=("label",))
        return dataset
    path = as_path(data.location)
    if not path.is_dir():
        if suffix_of(path.name) in ANY_SUFFIX:
            raise UserError(f"{path} is one media file. DATA is a folder of them, or a file that lists them.")
        return annotations.read_annotations([path], data, kind)
    if _may_be_annotated(data) and (files := annotations.find_annotations(path, data, kind)):
        logger.info(f"Reading the annotations in {files[0]}.")
        return annotations.read_annotations(files, data, kind)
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
