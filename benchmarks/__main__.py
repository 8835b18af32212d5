"""vidjax beside its peers: `python -m benchmarks`, or `make bench`. It prints tables and writes JSON."""

import argparse
import itertools
import json
import re
import sys
from pathlib import Path
from typing import Any

from benchmarks import buckets, commands, from_files, gpu_steps, growth, loading, models
from benchmarks.harness import cpu_name, print_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", default="", metavar="PATTERN", help="rows whose names match this regular expression"
    )
    parser.add_argument("--list", action="store_true", help="print the rows' names")
    parser.add_argument("--quick", action="store_true", help="small models, few files, and no torch.compile")
    parser.add_argument("--json", type=Path, default=Path("build/bench.json"), help="(default: %(default)s)")
    parser.add_argument(
        "--peer-python", default=sys.executable, help="a Python that has benchmarks/peers.txt"
    )
    parser.add_argument(
        "--compiler-python", default=sys.executable, help="a Python that has vidjax's `compile` extra"
    )
    parser.add_argument("--peer-modes", nargs="+", choices=("eager", "compiled"))
    parser.add_argument("--dtypes", nargs="+", choices=("float32", "bfloat16"), default=["float32"])
    parser.add_argument(
        "--batch-sizes", nargs="+", type=int, default=[1], help="each side is taken at its best"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--videos", type=Path, help="for loading: your own videos, in place of generated ones"
    )
    parser.add_argument(
        "--gil", action="store_true", help="for loading: measure the GIL too, which needs ptrace"
    )
    options = parser.parse_args()
    options.peer_modes = options.peer_modes or ["eager", "compiled"][: 1 if options.quick else 2]

    every = dict(
        itertools.chain(
            models.jobs(options),
            gpu_steps.jobs(options),
            commands.jobs(options),
            growth.jobs(options),
            buckets.jobs(options),
            loading.jobs(options),
            from_files.jobs(options),
        )
    )
    chosen = [name for name in every if re.search(options.only, name)]
    if options.list or not chosen:
        print(*chosen or every, sep="\n")
        raise SystemExit(0 if chosen else f"No row matches {options.only!r}; those above exist.")
    rows: list[dict[str, Any]] = []
    options.json.parent.mkdir(parents=True, exist_ok=True)
    for name in chosen:
        print(f"Measuring {name}", file=sys.stderr, flush=True)
        rows += [{"row": name, **row} for row in every[name]()]
        options.json.write_text(
            json.dumps({"cpu": cpu_name(), "command": sys.argv[1:], "rows": rows}, indent=1)
        )
    sides = [side for row in rows for side in row.pop("details", {}).values()]
    print(cpu_name(), *dict.fromkeys(f"{side['versions']} on {side['device']}" for side in sides), sep="; ")
    for _, table in itertools.groupby(rows, key=list):
        print()
        print_table(list(table))


if __name__ == "__main__":
    main()
