"""Clips loaded for each second of CPU time, beside torchcodec, decord and JPEG records.

The decoder's rows load 32 frames at stride 2, cropped at random and resized to 224, and keep nothing between
clips. The other rows load as a config trains. Every side decodes on one thread, and a peer opens the file
afresh for each clip. torchcodec needs FFmpeg's shared libraries.

What needs PyAV is imported late, since a GPU machine may lack it.
"""

import argparse
import contextlib
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Job, Row, Side, ratio, timed
from vidjax.data import Data, Dataset, VideoClips
from vidjax.data.loading.batches import BatchLoader
from vidjax.data.loading.pipeline import schedule
from vidjax.data.loading.stream import TrainingStream
from vidjax.data.sources import open_dataset
from vidjax.data.workers import Workers
from vidjax.storage import as_path

CLIPS = VideoClips()
PEERS = ("torchcodec", "torchcodec, resizing as it decodes", "decord")
# Height, width and frames between keyframes: x264's default, and the two seconds of cameras and streams.
FOOTAGE = ((256, 340, 250), (720, 1280, 250), (720, 1280, 50))
JPEG = "JPEG records in tf.data"
NUM_EPOCHS = 15
CONFIGS = ("vivit/finetune", "vivit/kinetics400")

type Loaders = dict[str, dict[str, Any]]  # By label, the arguments of `LoadingSide.add`.


def draw_clips(dataset: Dataset, inputs: VideoClips, count: int) -> list[dict[str, Any]]:
    """The frames and boxes that every side loads: those of `inputs.sample`, seeded by the clip's number."""
    examples = dataset.for_evaluation("all")
    clips = []
    for number in range(count):
        index = number % len(examples)
        with inputs._open(examples[index]) as video:
            draw = inputs._draw(examples[index], video, np.random.default_rng(number))
        clips.append(
            {"example": index, "frames": draw.indices.tolist(), "box": draw.boxes[0], "size": inputs.crop}
        )
    return clips


def inputs_of(config: str) -> VideoClips:
    from vidjax.config import load_config
    from vidjax.training.experiment import Experiment

    return Experiment.from_config(load_config(config)).inputs.build()


def prepared_copy(raw: Dataset, folder: Path, clips: VideoClips | None = None) -> Dataset:
    from vidjax.workflows.prepare import Settings, prepare

    prepare(raw, as_path(folder), Settings(clips=clips), Workers())
    return open_dataset(Data(str(folder)), "video")


def paths_of(dataset: Dataset) -> list[str]:
    return [example.path for example in dataset.for_evaluation("all")]


def megabytes_in(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.iterdir()) / 1e6


def as_mp4(prepared: Dataset, folder: Path) -> list[str]:
    """The prepared packets, unchanged, in files that the peers can open."""
    import av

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
    """In RGB, over all the frames that were kept."""
    errors = []
    for pair in zip(raw.for_evaluation("all"), prepared.for_evaluation("all"), strict=True):
        source, copy = (example.storage.footage(example.path, 25) for example in pair)
        expected = source.read(
            np.searchsorted(source.timestamps, copy.timestamps), size=copy.size, precise=True
        )
        actual = copy.read(np.arange(len(copy.timestamps)), precise=True)
        errors.append(np.mean((expected.astype(np.float32) - actual) ** 2))
    return float(10 * np.log10(255**2 / np.mean(errors)))


def race(
    options: argparse.Namespace,
    name: str,
    loaders: Loaders,
    clips: list[dict[str, Any]],
    megabytes: dict[str, float],
) -> list[Row]:
    """A row for each loader. `megabytes` has the size of a video, for some of them."""
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(Side(sys.executable, "benchmarks.loading_side"))
        peers = stack.enter_context(Side(options.peer_python, "benchmarks.loading_side"))
        sides = {label: peers if loader["loader"] in PEERS else ours for label, loader in loaders.items()}
        images = [sides[label].call("add", label=label, clips=clips, **loaders[label]) for label in loaders]
        for label, image in zip(loaders, images, strict=True):
            # Resizing differs a little between libraries; frames and boxes may not.
            np.testing.assert_allclose(image, images[0], atol=4, err_msg=label)
        rates: dict[str, list[float]] = {label: [] for label in loaders}
        for _ in range(options.rounds):
            for label, side in sides.items():
                rates[label].append(side.call("measure", label=label))
        print("; ".join(side.call("versions") for side in (ours, peers)))
    best_peer = max((rates[peer] for peer in PEERS if peer in rates), key=statistics.median)
    return [
        {
            "files": name,
            "loader": label,
            "clips per CPU-second": f"{statistics.median(measured):.1f}",
            "against the best raw-video peer": ratio(measured, best_peer),
            "MB a video": f"{megabytes[label]:.2f}" if label in megabytes else "",
        }
        for label, measured in rates.items()
    ]


def decoder(
    options: argparse.Namespace, name: str, raw: Dataset, scratch: Path, *, with_records: bool
) -> list[Row]:
    """With no copy and no index kept."""
    paths = paths_of(raw)
    loaders: Loaders = {"vidjax": {"loader": "vidjax", "source": raw.location}}
    loaders |= {peer: {"loader": peer, "source": paths} for peer in PEERS}
    megabytes = dict.fromkeys(loaders, sum(Path(path).stat().st_size for path in paths) / 1e6 / len(paths))
    if with_records:
        prepared = prepared_copy(raw, scratch / "prepared")
        print(f"{name}: the prepared copy has a PSNR of {psnr(raw, prepared):.1f} dB.")
        copies = as_mp4(prepared, scratch)
        loaders["vidjax, prepared"] = {"loader": "vidjax", "source": prepared.location}
        megabytes["vidjax, prepared"] = megabytes_in(scratch / "prepared") / len(paths)
        for peer in (PEERS[0], PEERS[2]):
            loaders[f"{peer}, on the prepared packets"] = {"loader": peer, "source": copies}
        loaders[JPEG] = {"loader": "jpeg", "source": paths, "records": str(scratch / "jpeg")}
    rows = race(options, name, loaders, draw_clips(raw, CLIPS, 4 if options.quick else 16), megabytes)
    if with_records:  # The records exist only now.
        rows[-1]["MB a video"] = f"{megabytes_in(scratch / 'jpeg') / len(paths):.2f}"
    return rows


def epochs(options: argparse.Namespace, name: str, raw: Dataset, scratch: Path, *, config: str) -> list[Row]:
    """All that a run loads for training, with the making of its shrunken copy."""
    paths = paths_of(raw)
    label = f"vidjax, {NUM_EPOCHS} epochs of {config}"
    loaders: Loaders = {
        label: {
            "loader": "vidjax training",
            "source": raw.location,
            "config": config,
            "num_epochs": NUM_EPOCHS,
        },
        "torchcodec": {"loader": "torchcodec", "source": paths},
    }
    return race(options, name, loaders, draw_clips(raw, inputs_of(config), NUM_EPOCHS * len(paths)), {})


def prepared_for_config(options: argparse.Namespace, name: str, raw: Dataset, scratch: Path) -> list[Row]:
    """Read from its shards, with no copy."""
    config = CONFIGS[1]
    inputs = inputs_of(config)
    paths = paths_of(raw)
    prepared = prepared_copy(raw, scratch / "prepared", inputs)
    print(f"{name}: prepared for {config}, it has a PSNR of {psnr(raw, prepared):.1f} dB.")
    label = f"vidjax, prepared for {config}"
    loaders: Loaders = {
        label: {"loader": "vidjax training", "source": prepared.location, "config": config, "num_epochs": 1},
        "torchcodec": {"loader": "torchcodec", "source": paths},
    }
    megabytes = {label: megabytes_in(scratch / "prepared") / len(paths)}
    return race(options, name, loaders, draw_clips(raw, inputs, 8 if options.quick else 48), megabytes)


def pipeline_rate(folder: str, count: int, processes: bool, steps: int = 12) -> float:
    """Clips a second of wall time through the training pipeline, once it is running."""
    examples = open_dataset(Data(folder), "video").for_evaluation("all")
    stream, workers = (
        TrainingStream(examples, CLIPS, lambda _: np.zeros(1, np.float32), 0, 0),
        Workers(count, processes=processes),
    )
    batches = schedule(
        BatchLoader(stream, steps=range(2 + steps), batch_size=8, rows=range(8), workers=workers)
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


def workers(options: argparse.Namespace, name: str, raw: Dataset, scratch: Path) -> list[Row]:
    prepared = prepared_copy(raw, scratch / "prepared")
    return scaling(options, name, Path(raw.location)) + scaling(options, "prepared", Path(prepared.location))


def jobs(options: argparse.Namespace) -> list[Job]:
    def job(title: str, footage: tuple[int, int, int], measure: Callable[..., list[Row]], **more: Any) -> Job:
        height, width, gop = footage
        name = "your videos" if options.videos else f"{width}x{height}, GOP {gop}"

        def run() -> list[Row]:
            from benchmarks.footage import footage_files

            folder = options.videos or footage_files(height, width, gop)[0].parent
            raw = open_dataset(Data(str(folder.resolve())), "video")
            with tempfile.TemporaryDirectory() as scratch:
                return measure(options, name, raw, Path(scratch), **more)

        return f"loading: {title}, {name}", run

    small, *large = FOOTAGE
    found = [job("decoder", small, decoder, with_records=True)]
    if not (options.quick or options.videos):
        found += [job("decoder", footage, decoder, with_records=False) for footage in large]
    found.append(job("prepared for a config", small, prepared_for_config))
    if not options.quick:
        for footage in large[: 1 if options.videos else None]:
            found += [job(f"epochs of {config}", footage, epochs, config=config) for config in CONFIGS]
        found.append(job("workers", small, workers))
    return found
