"""A model beside its PyTorch peer, forward and train step: `python -m benchmarks.models vivit`.

It runs on the GPU if there is one, and needs neither TensorFlow nor PyAV. Both sides get the same weights
and clips, and must give the same logits before anything is timed.
"""

import argparse
import contextlib
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Side, cpu_name, interleave, print_table, ratio
from vivit_jax import SIZES


def compare(
    options: argparse.Namespace, model: dict[str, Any], work: str, dtype: str, folder: str
) -> dict[str, Any]:
    settings = {"folder": folder, "settings": model, "work": work, "dtype": dtype}
    with contextlib.ExitStack() as stack:
        sides = {"vidjax": stack.enter_context(Side(sys.executable, "benchmarks.jax_side"))}
        facts = {"vidjax": sides["vidjax"].call("prepare", **settings)}
        for mode in options.peer_modes:
            sides[mode] = stack.enter_context(Side(options.peer_python, "benchmarks.torch_side"))
            facts[mode] = sides[mode].call("prepare", **settings, compiled=mode == "compiled")
            # A forward pass returns its logits, and a train step its loss.
            tolerance = 2e-4 if dtype == "float32" and facts[mode]["device"] == "cpu" else 0.1
            np.testing.assert_allclose(
                facts["vidjax"]["result"], facts[mode]["result"], rtol=0, atol=tolerance
            )
        rounds = interleave(sides, options.rounds, repeats=1 if facts["vidjax"]["device"] == "cpu" else 10)
        for name, side in sides.items():
            seconds, rates = zip(*rounds[name], strict=True)
            facts[name] |= {
                "seconds": seconds,
                "matmul_rates": rates,
                "peak_bytes": side.call("peak_bytes"),
                "result": None,
            }
    matmul_rate = max(statistics.median(side["matmul_rates"]) for side in facts.values())
    return {"work": work, "dtype": dtype, "matmul_rate": matmul_rate, "sides": facts}


def table_row(result: dict[str, Any]) -> dict[str, str]:
    ours, *_ = sides = list(result["sides"].values())
    row = {"work": f"{result['work']}, {result['dtype']}"}
    row |= {
        f"{name} (s)": f"{statistics.median(side['seconds']):.3g}" for name, side in result["sides"].items()
    }
    row |= {
        f"against {name}": ratio(side["seconds"], ours["seconds"])
        for name, side in result["sides"].items()
        if side is not ours
    }
    share = ours["flops"] / statistics.median(ours["seconds"]) / result["matmul_rate"]
    row["share of matmul rate"] = f"{share:.0%} of {result['matmul_rate'] / 1e9:.0f} GFLOP/s"
    row["first call (s)"] = " / ".join(f"{side['first_call']:.0f}" for side in sides)
    row["peak memory (GB)"] = " / ".join(f"{side['peak_bytes'] / 1e9:.1f}" for side in sides)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peer-python", default=sys.executable, help="a Python that has benchmarks/peers.txt"
    )
    parser.add_argument(
        "--peer-modes", nargs="+", choices=("eager", "compiled"), default=["eager", "compiled"]
    )
    parser.add_argument("--work", nargs="+", choices=("forward", "train"), default=["forward", "train"])
    parser.add_argument("--dtypes", nargs="+", choices=("float32", "bfloat16"), default=["float32"])
    parser.add_argument("model", choices=("vivit", "perceiver"))
    parser.add_argument("--cross-attends", type=int, choices=(1, 2, 4, 8), default=8, help="of the Perceiver")
    parser.add_argument("--size", choices=SIZES, default="B", help="of ViViT, as are --frames and --side")
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--frames", type=int, default=32)
    parser.add_argument("--side", type=int, default=224, help="height and width in pixels")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, help="also write every measurement here")
    options = parser.parse_args()

    sizes = {"frames": options.frames, "side": options.side, "cross_attends": options.cross_attends}
    model = {"model": options.model, **sizes, **vars(SIZES[options.size])}
    shape = (options.frames, options.side, options.side, 3) if options.model == "vivit" else (224, 224, 3)
    with tempfile.TemporaryDirectory() as folder:
        rng = np.random.default_rng(0)
        clips = rng.integers(256, size=(options.batch_size, *shape), dtype=np.uint8)
        np.savez(f"{folder}/batch.npz", clips=clips, labels=rng.integers(100, size=len(clips)))
        with Side(options.peer_python, "benchmarks.torch_side") as peer:
            peer.call("write_model", folder=folder, settings=model)
        results = [
            compare(options, model, work, dtype, folder) for dtype in options.dtypes for work in options.work
        ]

    sides = results[0]["sides"].values()
    print(f"{options.model}, batch {clips.shape}, on {next(iter(sides))['device']}; {cpu_name()}")
    print("; ".join(dict.fromkeys(side["versions"] for side in sides)), end="\n\n")
    print_table([table_row(result) for result in results])
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
