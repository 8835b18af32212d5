"""Gives an image model every frame of a video, a few at a time."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from vidjax.data.examples import Example
from vidjax.data.sources.arrays import InMemory
from vidjax.data.storage import Footage
from vidjax.errors import MediaError

_MAX_DECODED_BYTES = 64 * 2**20
_MAX_GROUP_SIZE = 256
_UNTIMED_FPS = 25.0  # For frames that have no timestamps, such as an array's.


@dataclasses.dataclass(frozen=True)
class Frame:
    """`example` holds `image`, uint8 [H, W, 3]. `start` and `end` are the seconds in which it is shown."""

    example: Example
    image: np.ndarray
    number: int
    start: float
    end: float


def stills_and_frames(examples: Sequence[Example]) -> Iterator[list[Example] | list[Frame] | MediaError]:
    """In order: groups of still images, groups of one video's frames, and an error for each broken file.

    A video that is damaged part of the way through gives the groups before the damage, and then its error.
    """
    stills: list[Example] = []
    for example in examples:
        try:
            with contextlib.closing(example.storage.footage(example.path, _UNTIMED_FPS)) as footage:
                is_still = len(footage.timestamps) == 1
                if stills and (not is_still or len(stills) == _MAX_GROUP_SIZE):
                    yield stills
                    stills = []
                if is_still:
                    stills.append(example)
                else:
                    yield from _frame_groups(example.path, footage)
        except MediaError as error:
            if stills:
                yield stills
                stills = []
            yield error
    if stills:
        yield stills


def _frame_groups(path: str, footage: Footage) -> Iterator[list[Frame]]:
    height, width = footage.size
    group_size = int(np.clip(_MAX_DECODED_BYTES // (3 * height * width), 1, _MAX_GROUP_SIZE))
    times = [*footage.timestamps.tolist(), footage.duration]
    for numbers in itertools.batched(range(len(footage.timestamps)), group_size):
        images = footage.read(np.array(numbers))
        yield [
            Frame(Example(path, storage=InMemory(image)), image, number, times[number], times[number + 1])
            for number, image in zip(numbers, images, strict=True)
        ]
