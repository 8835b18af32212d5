"""How well checkpoints tell classes apart untrained: `python -m benchmarks.frozen_features DATA...`.

Each video is embedded once, so this reaches models that are too large to fine-tune on a CPU. A logistic
regression is fitted on `train` and scored on `val`. DATA is as in `benchmarks.starting_points`.
"""

import argparse
import functools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vidjax
from benchmarks.harness import print_table
from benchmarks.starting_points import mean_and_range, training_videos
from vidjax.config import load_config
from vidjax.workflows.convert import convert

SOURCES = (
    "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "google/vit-base-patch16-224",
    "facebook/dinov2-small",
    "facebook/vjepa2-vitl-fpc64-256",
)
# Every model sees the same one view. Patches of 14 and of 16 pixels both divide it.
_VIEW = {
    "inputs.crop_size": 112,
    "inputs.stride": 3,
    "inputs.fps": 25.0,
    "inputs.num_clips": 1,
    "inputs.num_crops": 1,
}
_NUM_SEEDS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--sources", nargs="+", default=SOURCES)
    options = parser.parse_args()
    rows = []
    for source in options.sources:
        with tempfile.TemporaryDirectory() as folder:
            convert(load_config("vivit/finetune", _VIEW), source, f"{folder}/model")
            embed = functools.cache(vidjax.load(f"{folder}/model").embed)
            row = {"checkpoint": source}
            for data in options.data:
                row[Path(data).name] = mean_and_range(
                    [_top1(embed, data, seed) for seed in range(_NUM_SEEDS)]
                )
        print(row, file=sys.stderr, flush=True)
        rows.append(row)
    print_table(rows)


def _top1(embed: Callable[[Path], np.ndarray], data: str, seed: int) -> float:
    def features_and_labels(videos: list[Path]) -> tuple[np.ndarray, list[str]]:
        return np.concatenate([embed(video) for video in videos]), [video.parent.name for video in videos]

    classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
    classifier.fit(*features_and_labels(training_videos(data, seed)))
    validation = sorted(Path(data.partition(":")[0]).glob("val/*/*"))
    return classifier.score(*features_and_labels(validation))


if __name__ == "__main__":
    main()
