"""Count a dataset, and find its missing, broken and duplicated files.

    vidjax check my_videos

It decodes every frame. The exit status is 1 if there is a problem. Short and rotated videos are listed too,
but are no problem: the first loop, and the second are turned upright.
"""

import argparse
import statistics
from collections import Counter
from typing import TYPE_CHECKING, Any

from vidjax.cli import options
from vidjax.errors import listing

if TYPE_CHECKING:
    from vidjax.workflows.check import Report

_MAX_NOTES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser, positional=True)
    options.add_workers(parser)
    parser.add_argument(
        "--config", default="vivit/finetune", help="whose clip length counts as short (default: %(default)s)"
    )
    parser.add_argument("--quick", action="store_true", help="open each file without decoding it all")


def run(arguments: argparse.Namespace) -> int:
    from vidjax.config import to_call
    from vidjax.data.sources import open_dataset
    from vidjax.workflows.check import check

    config = options.read_config(arguments)
    inputs = to_call(config.inputs).build()
    task_class: Any = to_call(config.task).factory
    kind = None if inputs.kind in ("video", "masked_image") else inputs.kind
    dataset = open_dataset(options.read_data(arguments), kind, task_class.numeric_columns)
    report = check(
        dataset,
        options.read_workers(arguments),
        clip_seconds=inputs.sample_seconds or 0,
        fps=inputs.untimed_fps,
        quick=arguments.quick,
    )
    if dataset.has_values:
        _print_values(report)
    else:
        _print_counts(report, dataset.class_names)
    _print_findings(report)
    return int(any(report.problems.values()))


def _print_counts(report: "Report", class_names: tuple[str, ...]) -> None:
    used = dict.fromkeys(name for counts in report.counts.values() for name in counts)
    names = dict.fromkeys([*(name for name in class_names if name in used), *used])
    rows: list[list[object]] = [
        ["class", *report.counts],
        *([name, *(counts[name] for counts in report.counts.values())] for name in names),
        ["examples", *report.totals.values()],
    ]
    width = max(len(str(row[0])) for row in rows)
    for name, *cells in rows:
        print(f"{name:<{width}}" + "".join(f"{cell:>9}" for cell in cells))
    print()


def _print_values(report: "Report") -> None:
    for split, columns in report.values.items():
        print(f"{split}: {report.totals[split]} examples")
        for name, numbers in columns.items():
            print(
                f"  {name}: {min(numbers):.7g} to {max(numbers):.7g}, mean {statistics.fmean(numbers):.5g}, "
                f"standard deviation {statistics.pstdev(numbers):.5g}"
            )
    print()


def _print_findings(report: "Report") -> None:
    def tally(counts: Counter[str]) -> str:
        return listing((f"{value} ({count})" for value, count in counts.most_common()), 8) or "none"

    print(f"frame rates: {tally(report.frame_rates)}\nsizes: {tally(report.sizes)}")
    if seconds := report.seconds:
        print(f"seconds: {min(seconds):.2f} to {max(seconds):.2f}, median {statistics.median(seconds):.2f}")
    if shortcut := report.shortcut:
        print(
            f"one blurred frame (4x4 colours) names the class of {shortcut.accuracy:.0%} of "
            f"{shortcut.num_examples} training examples; chance is {shortcut.chance:.0%}"
        )
        if shortcut.accuracy - shortcut.chance > (1 - shortcut.chance) / 3:
            print("  So a model can score well from backgrounds alone. Validate on other scenes.")
    for findings, limit in ((report.notes, _MAX_NOTES), (report.problems, None)):
        for title, messages in findings.items():
            print(f"{title}: {len(messages)}", *messages[:limit], sep="\n  ")
            if limit is not None and len(messages) > limit:
                print("  ...")
    count = sum(map(len, report.problems.values()))
    print(f"\n{count} problem(s)." if count else "\nNo problems.")
