"""Each model beside its PyTorch peer. It runs on the GPU if there is one, and needs no TensorFlow or PyAV.

Both sides get the same weights and clips, and must give the same logits or loss before anything is timed.
"""

import argparse
import contextlib
import functools
import statistics
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.harness import Job, Row, Side, interleave, ratio
from benchmarks.turns import compile_together, sharing_the_machine

_VARIANTS = ("spatio_temporal", "factorised_encoder", "factorised_self_attention", "factorised_dot_product")
_VIVIT_B = {"width": 768, "depth": 12, "num_heads": 12, "mlp_width": 3072, "shape": (32, 224, 224, 3)}
_VIVIT_S = {"width": 384, "depth": 4, "num_heads": 6, "mlp_width": 1536, "shape": (8, 128, 128, 3)}
_CLIP, _SMALL_CLIP = (16, 224, 224, 3), (8, 96, 96, 3)

# The papers' sizes, and what --quick changes.
MODELS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    **{
        f"vivit {number}": (
            {
                "peer": "factorised_vivit.FactorisedViViT" if number > 1 else "from_transformers.ViViT",
                "variant": variant,
                **_VIVIT_B,
            },
            _VIVIT_S,
        )
        for number, variant in enumerate(_VARIANTS, 1)
    },
    "perceiver": (
        {
            "peer": "from_transformers.Perceiver",
            "shape": (224, 224, 3),
            "num_latents": 512,
            "width": 1024,
            "depth": 6,
            "cross_attends": 8,
        },
        {"num_latents": 64, "width": 512, "depth": 1, "cross_attends": 1},
    ),
    "morphmlp": (
        {"peer": "morphmlp.MorphMLP", "shape": _CLIP, "depths": (3, 4, 9, 3)},
        {"depths": (1, 1, 1, 1)},
    ),
    "r3d": (
        {"peer": "cvrl.R3D", "shape": _CLIP, "blocks": (3, 4, 6, 3)},
        {"shape": _SMALL_CLIP, "blocks": (1, 1, 1, 1)},
    ),
    "cvrl": (
        {"peer": "cvrl.Pretraining", "shape": _CLIP, "blocks": (3, 4, 6, 3)},
        {"shape": _SMALL_CLIP, "blocks": (1, 1, 1, 1)},
    ),
}


def jobs(options: argparse.Namespace) -> Iterator[Job]:
    for dtype in options.dtypes:
        for name, (settings, smaller) in MODELS.items():
            for work in ("pretrain",) if name == "cvrl" else ("forward", "train"):
                sizes = settings | smaller if options.quick else settings
                yield f"{name} {work} {dtype}", functools.partial(_compare, options, sizes, work, dtype)


def _compare(options: argparse.Namespace, settings: dict[str, Any], work: str, dtype: str) -> list[Row]:
    """With several batch sizes, each side is taken at its best."""
    sizes = dict.fromkeys(max(size, 1 + (work == "pretrain")) for size in options.batch_sizes)
    trials = [_measure(options, settings, work, dtype, size) for size in sizes]
    sides = {
        name: min((trial[name] for trial in trials), key=lambda side: statistics.median(side["seconds"]))
        for name in trials[0]
    }
    ours, rate = sides["vidjax"], max(side.get("matmul_rate", 0) for side in sides.values())
    seconds = statistics.median(ours["seconds"])

    share = ours["flops"] / ours["batch_size"] / seconds / rate

    def each(field: str, unit: float, form: str) -> str:
        return " / ".join(f"{side[field] / unit:{form}}" for side in sides.values())

    return [
        {
            "vidjax (s an example)": f"{seconds:.3g}",
            **{
                f"against {name}": ratio(side["seconds"], ours["seconds"])
                for name, side in sides.items()
                if side is not ours
            },
            "share of matmul rate": f"{share:.0%} of {rate / 1e9:.0f} GFLOP/s",
            "batch": each("batch_size", 1, "g"),
            "compilation (s)": each("compile_seconds", 1, ".0f"),
            "peak memory (GB)": each("peak_bytes", 1e9, ".1f"),
            "details": sides,
        }
    ]


def _measure(
    options: argparse.Namespace, settings: dict[str, Any], work: str, dtype: str, batch_size: int
) -> dict[str, Any]:
    rng, shape = np.random.default_rng(0), (batch_size, *(2,) * (work == "pretrain"), *settings["shape"])
    with contextlib.ExitStack() as stack:
        wait_for_turn = stack.enter_context(sharing_the_machine())
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        # Each clip has its own contrast, or batch norm would blow up the little that tells them apart.
        clips = rng.integers(256, size=shape) * rng.uniform(
            0.2, 1, (*shape[: -len(settings["shape"])], *[1] * len(settings["shape"]))
        )
        np.savez(
            f"{folder}/batch.npz", clips=clips.astype(np.uint8), labels=rng.integers(100, size=batch_size)
        )
        sides = {"vidjax": stack.enter_context(Side(sys.executable, "benchmarks.jax_side"))}
        sides |= {
            mode: stack.enter_context(Side(options.peer_python, "benchmarks.torch_side"))
            for mode in options.peer_modes
        }
        for mode in options.peer_modes:
            sides[mode].call("build", folder=folder, settings=settings)
        job = {"folder": folder, "work": work, "dtype": dtype}
        preparations = {
            "vidjax": functools.partial(sides["vidjax"].call, "prepare", settings=settings, **job)
        }
        for mode in options.peer_modes:
            preparations[mode] = functools.partial(
                sides[mode].call, "prepare", **job, compiled=mode == "compiled"
            )
        facts = compile_together(preparations)
        wait_for_turn()
        expected = sides["vidjax"].call("first_result")
        on_cpu = facts["vidjax"]["device"] == "cpu"
        for mode in options.peer_modes:
            # A forward pass returns its logits, and a train step its loss.
            # Batch norm over a few projections magnifies rounding: the official vectors allow 2e-3 there too.
            tolerance = 0.1 if dtype != "float32" or not on_cpu else 2e-3 if work == "pretrain" else 2e-4
            np.testing.assert_allclose(expected, facts[mode].pop("result"), rtol=0, atol=tolerance)
        rounds = interleave(sides, options.rounds, repeats=1 if on_cpu else 10)
        for name, side in sides.items():
            seconds = [each / batch_size for each in rounds[name]]
            facts[name] |= {
                "seconds": seconds,
                "batch_size": batch_size,
                "peak_bytes": side.call("peak_bytes"),
            }
            facts[name]["matmul_rate"] = side.call("matmul_rate")
    return facts
