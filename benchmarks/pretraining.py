"""Whether pretraining works: `python -m benchmarks.pretraining FOLDER [--data DATA]`.

It pretrains with consistent and with per-frame augmentation, and trains a linear probe on each backbone and
on an untrained one. Without --data, it generates 800 training and 400 held-out clips whose classes differ
only by motion. Runs in FOLDER that have finished are not trained again.
"""

import argparse
from pathlib import Path

import vidjax
from benchmarks.harness import print_table
from vidjax.checkpoints.run import Run
from vidjax.data.synthetic import write_motion_dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    data = options.data or options.folder / "videos"
    if not data.exists() and not options.data:
        write_motion_dataset(data.with_suffix(".partial"), train=200, val=100, test=0, seed=1)
        data.with_suffix(".partial").rename(data)

    def train(config: str, name: str, **fields: object) -> Run:
        """Scored only at its last step."""
        vidjax.train(
            config, data, options.folder / name, {"seed": options.seed, "eval_every": 10**9, **fields}
        )
        return Run(options.folder / name)

    def score(run: Run) -> str:
        last = run.metrics()[-1]
        return f"{last['val_top1']:.1%} of {last['val_num_examples']}"

    rows = [
        {
            "backbone": "untrained",
            "linear probe": score(train("cvrl/probe_small:untrained", "untrained_probe")),
        }
    ]
    for name, variant in (("consistent", ""), ("per_frame", "per_frame")):
        pretrained = train(f"cvrl/pretrain_small:{variant}", name)
        probe = train("cvrl/probe_small", f"{name}_probe", **{"init.source": str(pretrained.path)})
        rows.append({"backbone": name, "linear probe": score(probe), "nearest neighbours": score(pretrained)})
    print_table(rows)


if __name__ == "__main__":
    main()
