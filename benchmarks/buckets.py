"""Training on prepared data from an S3 server whose every request takes 50 ms, beside the same on disk."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Job, Row, ratio

_LATENCY = 0.05
_NUM_VIDEOS = 32
# The first is limited by its model and the second by loading, as a run on an accelerator would be.
_RUNS = {
    "ViViT-Ti, 16x96x96": [
        *("--config=vivit/finetune", "--config.init=None", "--config.num_steps=12"),
        *("--config.backbone.width=192", "--config.backbone.depth=12"),
        *("--config.backbone.num_heads=3", "--config.backbone.mlp_width=768"),
    ],
    "vivit/demo, 32 frames a clip": [
        *("--config=vivit/demo", "--config.num_steps=40"),
        *("--config.inputs.num_frames=32", "--config.inputs.stride=2"),
    ],
}


def jobs(options: argparse.Namespace) -> list[Job]:
    return [("buckets", lambda: measure(options.rounds))]


def measure(rounds: int) -> list[Row]:
    from benchmarks.footage import footage_files
    from benchmarks.s3_server import BUCKET, S3Server
    from vidjax.storage import BucketPath, as_path, upload_folder

    server = S3Server()
    os.environ.update(server.environment)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            videos, prepared = Path(scratch, "videos"), Path(scratch, "prepared")
            sources = footage_files()
            for number in range(_NUM_VIDEOS):
                source = sources[number % len(sources)]
                (videos / source.stem).mkdir(parents=True, exist_ok=True)
                shutil.copy(source, videos / source.stem / f"{number}.mp4")
            _vidjax("prepare", str(videos), str(prepared))
            remote = as_path(BUCKET) / "prepared"
            assert isinstance(remote, BucketPath)
            upload_folder(prepared, remote)
            server.set_latency(_LATENCY)
            return [
                _compare(name, flags, str(prepared), str(remote), rounds) for name, flags in _RUNS.items()
            ]
    finally:
        server.close()


def _compare(name: str, flags: list[str], local: str, remote: str, rounds: int) -> Row:
    rates = [(_clips_per_second(flags, local), _clips_per_second(flags, remote)) for _ in range(rounds)]
    on_disk, in_bucket = zip(*rates, strict=True)
    return {
        "run": name,
        "clips/s on disk": f"{statistics.median(on_disk):.1f}",
        "clips/s in the bucket": f"{statistics.median(in_bucket):.1f}",
        "ratio": ratio(in_bucket, on_disk),
    }


def _clips_per_second(flags: list[str], data: str) -> float:
    """After the first four steps, which prefetching during compilation would flatter."""
    with tempfile.TemporaryDirectory() as workdir, tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache  # Or a round would read an earlier one's shrunken copy.
        watching = ("--config.eval_every=0", "--config.log_every=4")
        _vidjax("train", *flags, *watching, "--data", data, "--workdir", workdir)
        rows = Path(workdir, "metrics.jsonl").read_text().splitlines()[1:]
    return statistics.harmonic_mean(json.loads(row)["clips_per_second"] for row in rows)


def _vidjax(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "vidjax", *arguments], check=True, stdout=sys.stderr)
