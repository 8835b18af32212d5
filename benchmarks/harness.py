"""Times two implementations in turn, each in its own process and environment.

A side is a module that calls `serve` with a class. Only the standard library is imported here.
"""

import contextlib
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

type Row = dict[str, Any]  # A table's cells by column. "details" goes only into the JSON.
type Job = tuple[str, Callable[[], list[Row]]]

_LONG_CALL_SECONDS = 12

ENVIRONMENT = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # The sides share a GPU.
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # The command turns huge pages on, so the peers get them too.
}


def matmul_side(device: str, is_float32: bool) -> int:
    """Of the square product that gives the matmul rate. A CPU may have to emulate bfloat16."""
    return 8192 if device != "cpu" else 4096 if is_float32 else 1536


def matmul_repeats(device: str) -> int:
    """A GPU needs a run of products, or the time would include a launch and a wait."""
    return 1 if device == "cpu" else 10


def serve(side: object) -> None:
    """Answers calls to the methods of `side`, one JSON line each."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints must not mix with the answers.
    for line in sys.stdin:
        method, arguments = json.loads(line)
        print(json.dumps(getattr(side, method)(**arguments)), file=answers, flush=True)


def timed(function: Callable[[], object]) -> float:
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def steady(function: Callable[[], object], last_seconds: float) -> float:
    """Times a call as if it were one of many. After a pause, memory has to be fetched from the system again.

    That can take a second, so an untimed call comes first, unless a call is so long that it hardly matters.
    """
    if last_seconds < _LONG_CALL_SECONDS:
        function()
    return timed(function)


def peak_host_bytes() -> int:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class Side(contextlib.AbstractContextManager["Side"]):
    def __init__(self, python: str, module: str):
        self._process = subprocess.Popen(
            [python, "-m", module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | ENVIRONMENT,
            cwd=Path(__file__).parents[1],
        )

    def call(self, method: str, **arguments: object) -> Any:
        assert self._process.stdin and self._process.stdout
        print(json.dumps([method, arguments]), file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            raise SystemExit(f"{self._process.args!r} failed in {method}; its error is above.")
        return json.loads(answer)

    def __exit__(self, *_: object) -> None:
        self._process.communicate()


def interleave(sides: Mapping[str, Side], rounds: int, **arguments: object) -> dict[str, list[Any]]:
    """Each side's `measure` in turn, so that a slow spell of the machine falls on all of them."""
    results: dict[str, list[Any]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, side in sides.items():
            results[name].append(side.call("measure", **arguments))
    return results


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> str:
    """The median of the ratios within each round, and their range."""
    ratios = [top / bottom for top, bottom in zip(numerators, denominators, strict=True)]
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})"


def print_table(rows: Sequence[Mapping[str, str]]) -> None:
    """As Markdown."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    for cells in (
        columns,
        ["---"] * len(columns),
        *([row.get(column, "") for column in columns] for row in rows),
    ):
        print(f"| {' | '.join(cells)} |")


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    match = (
        re.search(r"cpu family\s*: (.*)\nmodel\s*: (.*)\nmodel name\s*: (.*)", info.read_text())
        if info.exists()
        else None
    )
    name = f"{match[3]} (family {match[1]}, model {match[2]})" if match else platform.processor()
    return f"{name}, {os.cpu_count()} cores"
