"""Turns what a user hands to `predict` or `embed` into examples: files, folders, arrays and windows."""

import dataclasses
import math
import os
from collections.abc import Iterable, Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np

from vidjax.data import Example, Inputs, VideoClips, Waveforms, sampling
from vidjax.data.kinds import SUFFIXES, Kind, suffix_of
from vidjax.data.names import natural_order
from vidjax.data.sources import find_files
from vidjax.data.sources.arrays import InMemory
from vidjax.data.sources.walking import join, walk
from vidjax.errors import MediaError, UserError
from vidjax.storage import BucketPath, Path, PathLike, as_path, path_text

type Files = PathLike | np.ndarray | Iterable[PathLike | np.ndarray]

_SHORTEST_AUDIO_WINDOW = 0.01
# The axes of one example. An array with more is a batch of them.
_NUM_AXES: dict[Kind, int] = {"video": 4, "image": 3, "masked_image": 3, "audio": 1, "points": 2}


@runtime_checkable
class _ArrayLike(Protocol):
    """An array of NumPy, JAX or PyTorch."""

    def __array__(self) -> np.ndarray: ...


def examples_of(files: Files, kind: Kind) -> list[Example]:
    examples: list[Example] = []
    for file in _items(files, kind):
        if not _is_path(file):
            examples.append(Example(f"array {len(examples)}", storage=InMemory(np.asarray(file))))
        elif as_path(file).is_dir():
            examples += map(Example, _files_below(as_path(file), kind))
        else:
            examples.append(Example(path_text(file)))
    return examples


def windows_of(
    examples: list[Example], inputs: Inputs, window: float | None, step: float | None
) -> Iterator[list[Example] | MediaError]:
    """For each example, its windows. They start `step` seconds apart, or end to end."""
    if not isinstance(inputs, VideoClips | Waveforms):
        raise UserError(f"Only a video or audio model works by windows, and this one takes {inputs.kind}.")
    if step is None:
        step = window
    shortest = 1 / inputs.fps if isinstance(inputs, VideoClips) else _SHORTEST_AUDIO_WINDOW
    if not (window and step and all(shortest <= seconds < math.inf for seconds in (window, step))):
        raise UserError(f"A window and its step must each last at least {shortest:g} seconds.")
    for example in examples:
        try:
            spans = sampling.windows(inputs.duration(example), window, step)
        except MediaError as error:
            yield error
        else:
            yield [dataclasses.replace(example, start=start, end=end) for start, end in spans]


def _is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike | BucketPath)


def _items(files: Any, kind: Kind) -> Iterable[Any]:
    if _is_path(files):
        return [files]
    if isinstance(files, _ArrayLike):
        array = np.asarray(files)
        holds_numbers = array.dtype.kind not in "USO"  # Rather than paths, or arrays of several sizes.
        return [array] if holds_numbers and array.ndim <= _NUM_AXES[kind] else array
    return files


def _files_below(folder: Path, kind: Kind) -> list[str]:
    if kind != "masked_image":
        return find_files(folder, kind)
    # A segmentation model takes the frames of videos, as well as images.
    names = ["/".join(parts) for parts in walk(folder)]
    videos = [join(folder, name) for name in names if suffix_of(name) in SUFFIXES["video"]]
    has_images = any(suffix_of(name) in SUFFIXES["image"] for name in names)
    images = find_files(folder, kind) if has_images or not videos else []
    return images + sorted(set(videos) - set(images), key=natural_order)
