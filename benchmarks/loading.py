"""Clips loaded for each second of CPU time, beside torchcodec, decord and JPEG records.

A clip is 32 frames at stride 2, cropped at random and resized to 224. Every side opens the file afresh for
each clip, with no index kept, and decodes on one thread. torchcodec needs FFmpeg's shared libraries.
"""

import argparse
import contextlib
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import av
import numpy as np

from benchmarks.footage import footage_files
from benchmarks.harness import Row, Side, ratio, timed
from vidjax.data import Data, Dataset, VideoClips, sampling
from vidjax.data.loading.pipeline import training_batches
from vidjax.data.loading.stream import BrokenFiles, TrainingStream
from vidjax.data.media import Video
from vidjax.data.sources import open_dataset, packed
from vidjax.data.workers import Workers
from vidjax.storage import (
    as_path,
)
from vidjax.workflows.prepare import Settings, prepare

CLIPS = VideoClips()
PEERS = ("torchcodec", "torchcodec, resizing as it decodes", "decord")
# Height, width and frames between keyframes: x264's default, and the two seconds of cameras and streams.
FOOTAGE = ((256, 340, 250), (720, 1280, 250), (720, 1280, 50))


def draw_clips(dataset: Dataset, count: int) -> list[dict[str, Any]]:
    """The frames and boxes that every side loads."""
    rng, examples, clips = np.random.default_rng(0), dataset.for_evaluation("all"), []
    for number in range(count):
        with Video(examples[number % len(examples)].path) as video:
            start = sampling.random_start(len(video.timestamps), CLIPS.num_frames, CLIPS.stride, rng)
            resized = sampling.covering_size(video.size, CLIPS.crop, CLIPS.resize_ratio)
            box = sampling.random_box(video.size, resized, CLIPS.crop, CLIPS.scale_jitter, rng)
            frames = sampling.clip_ticks(start, len(video.timestamps), CLIPS.num_frames, CLIPS.stride)
        clips.append({"example": number % len(examples), "frames": frames.tolist(), "box": box})
    return clips


def as_mp4(prepared: Dataset, folder: Path) -> list[str]:
    """The prepared packets, unchanged, in files that the peers can open."""
    paths = []
    for number, example in enumerate(prepared.for_evaluation("all")):
        paths.append(str(folder / f"{number}.mp4"))
        video: Any = example.storage.footage(example.path, 25)
        (folder / "raw").write_bytes(
            b"".join(bytes(packet) for _, packet in video._packets(0, len(video.timestamps)))
        )
        with av.open(str(folder / "raw")) as raw, av.open(paths[-1], "w") as container:
            stream = container.add_stream_from_template(raw.streams.video[0])
            for index, packet in enumerate(packet for packet in raw.demux(video=0) if packet.size):
                packet.stream, packet.pts = stream, index * int(1 / (25 * (packet.time_base or 1)))
                packet.dts = packet.pts
                container.mux(packet)
    return paths


def psnr(raw: Dataset, prepared: Dataset) -> float:
    """In RGB, over all frames."""
    errors = []
    for pair in zip(raw.for_evaluation("all"), prepared.for_evaluation("all"), strict=True):
        source, copy = (example.storage.footage(example.path, 25) for example in pair)
        frames = np.arange(len(copy.timestamps))
        errors.append(
            np.mean(
                (
                    np.float32(source.read(frames, size=copy.size, precise=True))
                    - copy.read(frames, precise=True)
                )
                ** 2
            )
        )
    return float(10 * np.log10(255**2 / np.mean(errors)))


def compare(
    options: argparse.Namespace, name: str, folder: Path, scratch: Path, *, with_records: bool
) -> list[dict[str, str]]:
    raw = open_dataset(Data(str(folder)), "video")
    paths, clips = (
        [example.path for example in raw.for_evaluation("all")],
        draw_clips(raw, 4 if options.quick else 16),
    )
    loaders: dict[str, dict[str, Any]] = {
        "vidjax": {"loader": "vidjax", "source": str(folder)},
        **{peer: {"loader": peer, "source": paths} for peer in PEERS},
    }
    megabytes = dict.fromkeys(loaders, sum(Path(path).stat().st_size for path in paths) / 1e6)
    if with_records:
        prepare(raw, as_path(scratch / "prepared"), Settings(), Workers())
        prepared = open_dataset(Data(str(scratch / "prepared")), "video")
        print(
            f"{name}: the prepared copy has a PSNR of {psnr(raw, prepared):.1f} dB, in groups of "
            f"{packed.GROUP}."
        )
        copies = as_mp4(prepared, scratch)
        loaders["vidjax, prepared"] = {"loader": "vidjax", "source": prepared.location}
        loaders |= {
            f"{peer}, on the prepared packets": {"loader": peer, "source": copies}
            for peer in (PEERS[0], PEERS[2])
        }
        loaders["JPEG records in tf.data"] = {
            "loader": "jpeg",
            "source": paths,
            "records": str(scratch / "jpeg"),
        }

    with contextlib.ExitStack() as stack:
        ours, peers = (
            stack.enter_context(Side(python, "benchmarks.loading_side"))
            for python in (sys.executable, options.peer_python)
        )
        sides = {label: peers if loader["loader"] in PEERS else ours for label, loader in loaders.items()}
        pictures = {
            label: sides[label].call("add", label=label, clips=clips, **loader)
            for label, loader in loaders.items()
        }
        for (
            label,
            picture,
        ) in pictures.items():  # Resizing differs a little between libraries; frames and boxes may not.
            np.testing.assert_allclose(picture, pictures["vidjax"], atol=4, err_msg=label)
        rates: dict[str, list[float]] = {label: [] for label in loaders}
        for _ in range(options.rounds):
            for label, side in sides.items():
                rates[label].append(side.call("measure", label=label))
        versions = [side.call("versions") for side in (ours, peers)]
    if with_records:
        print("; ".join(versions))
        megabytes["vidjax, prepared"] = (
            sum(path.stat().st_size for path in (scratch / "prepared").iterdir()) / 1e6
        )
        megabytes["JPEG records in tf.data"] = (
            sum(path.stat().st_size for path in (scratch / "jpeg").iterdir()) / 1e6
        )
    best_peer = max((rates[peer] for peer in PEERS), key=statistics.median)
    return [
        {
            "files": name,
            "loader": label,
            "clips per CPU-second": f"{statistics.median(measured):.1f}",
            "against the best raw-video peer": ratio(measured, best_peer),
            "MB a video": f"{megabytes[label] / len(paths):.2f}" if label in megabytes else "",
        }
        for label, measured in rates.items()
    ]


def pipeline_rate(folder: str, count: int, processes: bool, steps: int = 12) -> float:
    """Clips a second of wall time through the training pipeline, once it is running."""
    examples = open_dataset(Data(folder), "video").for_evaluation("all")
    stream, workers = (
        TrainingStream(examples, CLIPS, lambda _: np.zeros(1, np.float32), 0, 0),
        Workers(count, processes=processes),
    )
    batches = training_batches(
        stream, steps=range(2 + steps), batch_size=8, rows=range(8), workers=workers, broken=BrokenFiles(0)
    )
    next(batches), next(batches)
    return 8 * steps / timed(lambda: sum(1 for _ in batches))


def gil_share(options: argparse.Namespace, folder: Path, processes: bool) -> float:
    """The share of wall time that the training process holds the GIL while one worker loads, by py-spy."""
    call = f"pipeline_rate({str(folder)!r}, 1, {processes}, steps)"
    program = f"from benchmarks.loading import *\nfor steps in (1, 999): {call}; print(flush=True)"
    with (
        subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as loader,
        tempfile.NamedTemporaryFile() as profile,
    ):
        assert loader.stdout and loader.stdout.readline()
        spy: list[str | Path] = [
            Path(options.peer_python).with_name("py-spy"),
            "record",
            "--gil",
            "--nonblocking",
            "--rate",
            "200",
            "--duration",
            "10",
        ]
        subprocess.run(
            [*spy, "--format", "raw", "--output", profile.name, "--pid", str(loader.pid)],
            check=True,
            capture_output=True,
        )
        loader.kill()
        return sum(map(int, re.findall(r" (\d+)$", Path(profile.name).read_text(), re.MULTILINE))) / 2000


def scaling(options: argparse.Namespace, name: str, folder: Path) -> list[dict[str, str]]:
    rows = []
    for kind, processes in (("threads", False), ("processes", True)):
        one, two = zip(
            *(
                [pipeline_rate(str(folder), count, processes) for count in (1, 2)]
                for _ in range(options.rounds)
            ),
            strict=True,
        )
        rates = {
            "one (clips/s)": f"{statistics.median(one):.1f}",
            "two (clips/s)": f"{statistics.median(two):.1f}",
        }
        rows.append({"files": name, "workers": kind, **rates, "two against one": ratio(two, one)})
        if options.gil:
            rows[-1]["GIL held"] = f"{gil_share(options, folder, processes):.1%}"
    return rows


def measure(options: argparse.Namespace) -> list[Row]:
    folders = (
        {"your videos": options.videos}
        if options.videos
        else {
            f"{width}x{height}, GOP {gop}": footage_files(height, width, gop)[0].parent
            for height, width, gop in FOOTAGE[: 1 if options.quick else None]
        }
    )
    first, rows = next(iter(folders)), []
    with tempfile.TemporaryDirectory() as scratch:
        for name, folder in folders.items():
            rows += compare(options, name, folder.resolve(), Path(scratch), with_records=name == first)
        if not options.quick:
            rows += scaling(options, first, folders[first]) + scaling(
                options, "prepared", Path(scratch) / "prepared"
            )
    return rows
