"""How far one blurred frame gives away a video's label. If it does, a model can learn backgrounds."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vidjax.data import sampling
from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example
from vidjax.data.workers import Workers
from vidjax.errors import MediaError

_MAX_EXAMPLES = 2000
_MIN_EXAMPLES = 8
_SIDE = 32


class Shortcut(NamedTuple):
    accuracy: float
    chance: float  # Of always naming the commonest class.
    num_examples: int


def blurred_frame_shortcut(
    dataset: Dataset, examples: Sequence[Example], workers: Workers
) -> Shortcut | None:
    """Names each example after the other recording whose middle frame, at 4x4 colours, is nearest."""
    labelled = [
        item for item in examples if len(item.labels) == 1 and item.storage.kind(item.path) == "video"
    ]
    order = np.random.default_rng(0).permutation(len(labelled))[:_MAX_EXAMPLES]
    sample = [labelled[index] for index in sorted(order)]
    results = zip(sample, workers.map(_blurred_frame, sample), strict=True)
    read = [(example, frame) for example, frame in results if not isinstance(frame, MediaError)]
    kept = [example for example, _ in read]
    names, labels = np.unique([example.labels[0] for example in kept], return_inverse=True)
    recordings = np.unique(dataset.identities(kept), return_inverse=True)[1]
    if len(names) < 2 or len(set(recordings.tolist())) < _MIN_EXAMPLES:
        return None
    colours = np.stack([frame for _, frame in read])  # [N, 48]
    distances = np.square(colours).sum(axis=1) - 2 * colours @ colours.T  # Up to a constant in each row.
    distances[recordings[:, None] == recordings] = np.inf
    accuracy = np.mean(labels[distances.argmin(axis=1)] == labels)
    return Shortcut(float(accuracy), float(np.bincount(labels).max() / len(labels)), len(labels))


def _blurred_frame(example: Example) -> np.ndarray:
    with contextlib.closing(example.storage.footage(example.path, 25.0)) as video:
        begin, seconds = example.span(video.duration)
        middle = sampling.frames_at(video.timestamps, np.array([begin + seconds / 2]))
        frame = video.read(middle, size=(_SIDE, _SIDE))
    return frame.reshape(4, _SIDE // 4, 4, _SIDE // 4, 3).mean(axis=(1, 3)).ravel()
