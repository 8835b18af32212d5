"""Which checkpoint and recipe to fine-tune with: `python -m benchmarks.starting_points FOLDER DATA...`.

Each DATA has `train` and `val` folders of classes. `DATA:2` trains on two videos a class, drawn by the seed.
Every run is scored once, at its last step. A finished run in FOLDER is not trained again.
"""

import argparse
import json
import logging
import os
import random
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import vidjax
from benchmarks.harness import print_table
from vidjax.checkpoints.run import Run
from vidjax.config import load_config
from vidjax.training.experiment import Experiment

PEER = "pytorch"
# Variants of `vivit/finetune`, and the same default fine-tune in PyTorch.
RECIPES = (
    "Ti",
    PEER,
    "layer_decay",
    "ema",
    "lora",
    "fast",
    "linear_probe",
    "attentive_probe",
    "dinov2",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--recipes", nargs="+", default=RECIPES)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", nargs="+", default=[], metavar="FIELD=VALUE", help="for every run")
    parser.add_argument("--peer-python", default=sys.executable, help="one that has benchmarks/peers.txt")
    options = parser.parse_args()
    logging.getLogger("vidjax").setLevel(logging.ERROR)

    rows = []
    for recipe in options.recipes:
        row = {"recipe": recipe}
        seconds = []
        for data in options.data:
            results = [_result(options, recipe, data, seed) for seed in range(options.seeds)]
            row[Path(data).name] = mean_and_range([result["top1"] for result in results])
            seconds += [result["seconds"] for result in results]
        rows.append(row | {"median CPU seconds": f"{statistics.median(seconds):.0f}"})
    print_table(rows)


def mean_and_range(accuracies: list[float]) -> str:
    return f"{statistics.mean(accuracies):.0%} ({100 * min(accuracies):.0f}-{100 * max(accuracies):.0f})"


def training_videos(data: str, seed: int) -> list[Path]:
    location, _, count = data.partition(":")
    rng = random.Random(seed)
    videos = []
    for class_folder in sorted(Path(location, "train").iterdir()):
        members = sorted(class_folder.iterdir())
        videos += rng.sample(members, int(count)) if count else members
    return videos


def _result(options: argparse.Namespace, recipe: str, data: str, seed: int) -> dict[str, float]:
    name = "+".join([recipe, Path(data).name, f"seed={seed}", *options.set])
    file = options.folder / f"{name}.json"
    if not file.exists():
        videos = _videos(data, seed, options.folder)
        fields = {"seed": seed, "eval_every": 10**9, **dict(text.split("=", 1) for text in options.set)}
        began = _cpu_seconds()
        if recipe == PEER:
            top1 = _peer_score(options.peer_python, videos, fields)
        else:
            workdir = options.folder / "run"
            shutil.rmtree(workdir, ignore_errors=True)
            vidjax.train(f"vivit/finetune:{recipe}", videos, workdir, fields)
            top1 = Run(workdir).metrics()[-1]["val_top1"]
        file.write_text(json.dumps({"top1": top1, "seconds": _cpu_seconds() - began}))
        print(name, file.read_text(), file=sys.stderr, flush=True)
    return json.loads(file.read_text())


def _cpu_seconds() -> float:
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def _videos(data: str, seed: int, folder: Path) -> Path:
    """The dataset, or a copy with fewer training videos."""
    folder.mkdir(parents=True, exist_ok=True)
    location, _, count = data.partition(":")
    source = Path(location)
    if not count:
        return source
    subset = folder / f"{source.name}-{count}-{seed}"
    shutil.copytree(source / "val", subset / "val", dirs_exist_ok=True)
    for video in training_videos(data, seed):
        copy = subset / video.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(video, copy)
    return subset


def _peer_score(python: str, videos: Path, fields: dict[str, Any]) -> float:
    experiment = Experiment.from_config(load_config("vivit/finetune", fields))
    num_steps = experiment.total_steps(len(list(videos.glob("train/*/*"))))
    settings = json.dumps(experiment.fields() | {"num_steps": num_steps}, default=repr)
    command = [python, "-m", "benchmarks.peers.finetune", str(videos), settings]
    return float(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout)


if __name__ == "__main__":
    main()
