"""Reads a whole dataset, and reports what would go wrong with it."""

import contextlib
import dataclasses
import functools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vidjax.console import progress_bar
from vidjax.data.dataset import Dataset
from vidjax.data.examples import MEDIA_FILE, Example
from vidjax.data.inputs.point_clouds import PointClouds
from vidjax.data.masks import IGNORED, Masked
from vidjax.data.names import UNSPLIT
from vidjax.data.workers import Workers
from vidjax.errors import MediaError, UserError
from vidjax.storage import as_path
from vidjax.workflows.shortcuts import Shortcut, blurred_frame_shortcut

_FRAMES_AT_ONCE = 20_000
_THUMBNAIL = (16, 16)
_AUDIO_RATE = 8000
_BLANK_CONTRAST = 1  # Levels, which rounding alone can cause.


class Facts(NamedTuple):
    """Of one file. Audio has no size or rate, a still image no rate, and a cloud lasts for ever."""

    duration: float
    size: tuple[int, int] | None = None
    fps: float | None = None
    rotation: int = 0
    classes: tuple[str, ...] = ()  # Those in its mask.
    is_blank: bool = False


@dataclasses.dataclass
class Report:
    """`problems` make a result wrong or stop a run. `notes` are handled by a stated rule.

    `values` has the numeric labels, by split and column.
    """

    counts: dict[str, Counter[str]]
    totals: dict[str, int]
    values: dict[str, dict[str, list[float]]]
    frame_rates: Counter[str]
    sizes: Counter[str]
    seconds: list[float]
    problems: dict[str, list[str]]
    notes: dict[str, list[str]]
    shortcut: Shortcut | None = None


def check(
    dataset: Dataset, workers: Workers, *, clip_seconds: float, fps: float, quick: bool = False
) -> Report:
    """Decodes every frame, since damage can be anywhere. `quick` only opens each file."""
    # For each file, the split and the example of each use of it.
    uses: dict[Example, list[tuple[str, Example]]] = defaultdict(list)
    for split, examples in dataset.splits.items():
        for example in examples:
            uses[Example(example.path, storage=example.storage)].append((split, example))

    report = _empty_report(dataset, clip_seconds)
    with progress_bar() as progress:
        bar = progress.add_task("check", total=len(uses), status="")
        results = workers.map(functools.partial(_inspect, fps=fps, quick=quick), list(uses))
        for file, facts in zip(uses, results, strict=True):
            if not isinstance(facts, MediaError):
                _add_file(report, file, facts)
                for split, example in uses[file]:
                    _add_example(report, split, example, facts, clip_seconds)
            elif file.storage == MEDIA_FILE and not as_path(file.path).exists():
                report.problems["missing"].append(file.path)
            else:
                report.problems["broken"].append(str(facts))
            progress.advance(bar)

    report.problems["in more than one split"] = dataset.duplicates_across_splits()
    known = set(dataset.class_names)
    report.problems["classes not in training"] = [
        f"{name} ({split})" for split, counts in report.counts.items() for name in counts if name not in known
    ]
    if dataset.has_values:
        report.notes["constant columns"] = _constant_columns(report)
    training = dataset.splits.get(UNSPLIT) or dataset.splits.get("train")
    if training and not quick:
        report.notes["kept together by a hold-out or a fold"] = dataset.groups(training).notes
        report.shortcut = blurred_frame_shortcut(dataset, training, workers)
    return report


def _empty_report(dataset: Dataset, clip_seconds: float) -> Report:
    counts = {
        split: Counter(label for example in examples for label in example.labels)
        for split, examples in dataset.splits.items()
    }
    return Report(
        counts=counts,
        totals={split: len(examples) for split, examples in dataset.splits.items()},
        values={split: _by_column(examples) for split, examples in dataset.splits.items()},
        frame_rates=Counter(),
        sizes=Counter(),
        seconds=[],
        problems={"missing": list(dataset.missing), "broken": []},
        notes={_short_title(clip_seconds): [], "rotated": [], "blank": []},
    )


def _by_column(examples: Sequence[Example]) -> dict[str, list[float]]:
    columns = defaultdict(list)
    for example in examples:
        for name, number in example.values:
            columns[name].append(number)
    return dict(columns)


def _constant_columns(report: Report) -> list[str]:
    return [
        f"{name} is always {numbers[0]:.7g} ({split})"
        for split, columns in report.values.items()
        for name, numbers in columns.items()
        if min(numbers) == max(numbers)
    ]


def _short_title(clip_seconds: float) -> str:
    return f"shorter than a clip of {clip_seconds:.2g} s"


def _add_file(report: Report, file: Example, facts: Facts) -> None:
    if facts.size:
        height, width = facts.size
        report.sizes[f"{width}x{height}"] += 1
    if facts.fps:
        report.frame_rates[f"{facts.fps:.4g}"] += 1
    if facts.rotation:
        report.notes["rotated"].append(f"{file.path}: {facts.rotation} degrees")
    if facts.is_blank:
        report.notes["blank"].append(f"{file.path}: every frame is one flat colour, or its audio is silent")


def _add_example(report: Report, split: str, example: Example, facts: Facts, clip_seconds: float) -> None:
    report.counts[split].update(facts.classes)
    if not math.isfinite(facts.duration):
        return
    try:
        _, seconds = example.span(facts.duration)
    except MediaError as error:
        report.problems["broken"].append(str(error))
        return
    report.seconds.append(seconds)
    if seconds < clip_seconds:
        report.notes[_short_title(clip_seconds)].append(f"{example.path}: {seconds:.2f} s")


def _inspect(file: Example, *, fps: float, quick: bool) -> Facts:
    if file.storage.kind(file.path) == "points":
        PointClouds().views(file)
        facts = Facts(math.inf)
    elif file.storage.kind(file.path) == "audio":
        samples = file.storage.audio(file.path, _AUDIO_RATE, 0.0, None)
        facts = Facts(len(samples) / _AUDIO_RATE, is_blank=not samples.any())
    else:
        with contextlib.closing(file.storage.footage(file.path, fps)) as video:
            count = len(video.timestamps)
            is_blank = not quick
            for start in () if quick else range(0, count, _FRAMES_AT_ONCE):
                frames = video.read(np.arange(start, min(start + _FRAMES_AT_ONCE, count)), size=_THUMBNAIL)
                is_blank = is_blank and np.ptp(frames, axis=(1, 2)).max() <= _BLANK_CONTRAST
            rate = (count - 1) / (video.timestamps[-1] - video.timestamps[0]) if count > 1 else None
            facts = Facts(
                video.duration, video.size, rate and round(rate, 1), video.rotation, is_blank=is_blank
            )
    if isinstance(file.storage, Masked):
        try:
            values = np.unique(file.storage.mask(file.path))
        except UserError as error:
            raise MediaError(str(error)) from None
        facts = facts._replace(
            classes=tuple(file.storage.class_names[value] for value in values[values != IGNORED]),
            duration=math.inf,
        )
    return facts
