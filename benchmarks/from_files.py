"""Each family from video files to trained weights, and through `evaluate`, beside a PyTorch script.

Both sides first compile, in a short run. A timed run then lasts from the request for the first batch until
the weights are on disk. It shows each video 15 times, and starts with nothing cached, so it pays for the
first pass. The models are the papers' on a GPU, and a laptop's on a CPU. They start from random weights.

It needs neither TensorFlow nor torchcodec, and each row names what loaded its clips. On a GPU, a family is
sized for one command of ten minutes.
"""

import argparse
import contextlib
import dataclasses
import functools
import math
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import Job, Row, Side
from benchmarks.turns import compile_together, sharing_the_machine

type Settings = dict[str, Any]

_FOOTAGE = {"720p": (720, 1280), "256p": (256, 340)}
_FRAMES_BETWEEN_KEYFRAMES = 250
_CLIPS_PER_VIDEO = 15
_NUM_GPU_VIDEOS = 96
_NUM_DISTINCT_VIDEOS = 16  # Making one takes longer than training on it.


@dataclasses.dataclass(frozen=True)
class Family:
    """`fields` change the config, and `peer` holds the settings of the peer's model.

    The `laptop_` ones are added on a CPU. `evaluated_config` is for a family that pretrains without labels.
    """

    config: str
    fields: Settings
    peer: Settings
    gpu_batch_size: int
    laptop_fields: Settings
    laptop_peer: Settings
    evaluated_config: str | None = None


def _backbone(sizes: Settings) -> Settings:
    return {f"backbone.{name}": size for name, size in sizes.items()}


_SMALL_VIVIT = {"width": 192, "depth": 4, "num_heads": 3, "mlp_width": 768}
_SMALL_PERCEIVER = {"num_latents": 64, "width": 256, "tower_depth": 2}
_SMALL_MORPHMLP = {"depths": (1, 1, 1, 1), "chunk_lengths": (4, 8, 8, 4)}
_SMALL_R3D = {"blocks": (1, 1, 1, 1)}

FAMILIES = {
    "vivit": Family(
        "vivit/kinetics400",
        fields={},
        peer={"width": 768, "depth": 12, "num_heads": 12, "mlp_width": 3072},
        gpu_batch_size=8,
        laptop_fields={**_backbone(_SMALL_VIVIT), "inputs.num_frames": 16, "inputs.crop_size": 96},
        laptop_peer=_SMALL_VIVIT,
    ),
    "perceiver": Family(
        "perceiver/audioset:video",
        fields={},
        peer={"num_latents": 512, "width": 1024, "tower_depth": 8},
        gpu_batch_size=8,
        laptop_fields={**_backbone(_SMALL_PERCEIVER), "inputs.num_frames": 16, "inputs.crop_size": 64},
        laptop_peer=_SMALL_PERCEIVER,
    ),
    "morphmlp": Family(
        "morphmlp/kinetics400",
        fields={"backbone.stochastic_depth": 0.0},  # The peer has none.
        peer={"depths": (3, 4, 9, 3), "chunk_lengths": (14, 28, 28, 49)},
        gpu_batch_size=16,
        laptop_fields={**_backbone(_SMALL_MORPHMLP), "inputs.crop_size": 64},
        laptop_peer=_SMALL_MORPHMLP,
    ),
    "cvrl": Family(
        "cvrl/pretrain_kinetics400",
        fields={},
        peer={"blocks": (3, 4, 6, 3)},
        gpu_batch_size=16,
        laptop_fields={
            **_backbone(_SMALL_R3D),
            "inputs.num_frames": 8,
            "inputs.crop_size": 48,
            "inputs.view_size": None,
        },
        laptop_peer=_SMALL_R3D,
        evaluated_config="cvrl/supervised_kinetics",
    ),
}


def jobs(options: argparse.Namespace) -> Iterator[Job]:
    """A family's rows share its compilations. With --quick there is only 256p, and each video shows twice."""
    for name in FAMILIES:
        yield f"{name} from files", functools.partial(_compare, options, name)
    yield "training process", functools.partial(_training_process, options)


def _training_process(options: argparse.Namespace) -> list[Row]:
    from benchmarks import feeding  # Here, since it imports JAX and PyAV.

    return feeding.measure(num_steps=8 if options.quick else 24)


def _compare(options: argparse.Namespace, name: str) -> list[Row]:
    family = FAMILIES[name]
    with contextlib.ExitStack() as stack:
        wait_for_turn = stack.enter_context(sharing_the_machine())
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ours = stack.enter_context(Side(sys.executable, "benchmarks.from_files_jax"))
        peer = stack.enter_context(Side(options.peer_python, "benchmarks.from_files_torch"))
        is_small = ours.call("start", scratch=str(scratch)) == "cpu" or options.quick
        num_videos = 4 if is_small else _NUM_GPU_VIDEOS
        batch_size = 4 if is_small else family.gpu_batch_size
        num_steps = num_videos * (2 if options.quick else _CLIPS_PER_VIDEO) // batch_size
        footage = {
            label: _videos(*size, num_videos)
            for label, size in _FOOTAGE.items()
            if label == "256p" or not options.quick
        }

        fields = family.fields | (family.laptop_fields if is_small else {})
        recipe = ours.call(
            "configure",
            config=family.config,
            evaluated_config=family.evaluated_config or family.config,
            fields=fields | {"batch_size": batch_size, "num_steps": num_steps},
        )
        few_videos = footage["256p"][:_NUM_DISTINCT_VIDEOS]
        warm_up_ours = functools.partial(ours.call, "warm_up", folder=_dataset(few_videos, scratch))
        warm_up_peer = functools.partial(
            peer.call,
            "warm_up",
            family=name,
            sizes=family.laptop_peer if is_small else family.peer,
            recipe=recipe,
            compiled="compiled" in options.peer_modes,
            folder=_dataset(few_videos, scratch),
        )
        facts = compile_together({"vidjax": warm_up_ours, "PyTorch": warm_up_peer})
        # `benchmarks.models` checks that the peers compute our functions. This checks their sizes.
        counts = [side["num_parameters"] for side in facts.values()]
        assert math.isclose(*counts, rel_tol=0.005), f"The models have {counts} parameters."

        wait_for_turn()
        rows = []
        for work in ("train", "evaluate"):
            for label, videos in footage.items():
                our_result = ours.call(work, folder=_dataset(videos, scratch))
                peer_result = peer.call(work, folder=_dataset(videos, scratch))
                rows.append(_row(work, label, our_result, peer_result, facts))
                if (name, work, label) == ("vivit", "train", next(iter(footage))):
                    prepared = ours.call("prepare", folder=_dataset(videos, scratch))
                    our_result = ours.call("train", folder=prepared["folder"])
                    our_result["set_up_seconds"] += prepared["seconds"]
                    rows.append(_row(work, f"{label}, prepared for vidjax", our_result, peer_result, facts))
    return rows


def _row(work: str, files: str, ours: Settings, peer: Settings, facts: dict[str, Settings]) -> Row:
    """Where a cell has two numbers, ours is first."""
    results = {"vidjax": ours, "PyTorch": peer}
    assert ours["num_clips"] == peer["num_clips"], results
    sides = {name: facts[name] | result for name, result in results.items()}
    return {
        "work": work,
        "files": files,
        "clips/s": " / ".join(f"{side['num_clips'] / side['seconds']:.1f}" for side in sides.values()),
        "against PyTorch": f"{peer['seconds'] / ours['seconds']:.2f}x",
        "input wait": f"{ours['input_wait']:.0%}" if work == "train" else "",
        "set-up (s)": f"{ours['set_up_seconds']:.0f}" if work == "train" else "",
        "first run (s)": " / ".join(f"{side['first_seconds'][work]:.0f}" for side in sides.values()),
        "used": " / ".join(side["used"] for side in sides.values()),
        "details": sides,
    }


def _videos(height: int, width: int, count: int) -> list[Path]:
    """Both sides take a copy for a video of its own, and decode it again."""
    from benchmarks.footage import footage_files

    distinct = footage_files(height, width, _FRAMES_BETWEEN_KEYFRAMES, min(count, _NUM_DISTINCT_VIDEOS))
    return [distinct[index % len(distinct)] for index in range(count)]


def _dataset(videos: list[Path], scratch: Path) -> str:
    """New copies in two classes, so that nothing that a process remembers of a path serves another run."""
    from benchmarks.footage import write_footage

    folder = Path(tempfile.mkdtemp(dir=scratch))
    for index, video in enumerate(videos):
        class_folder = folder / "train" / "ab"[index % 2]
        class_folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(video, class_folder / f"{index}.mp4")
    # Neither side loads it. Without a validation split, vidjax would hold out some of the others.
    (folder / "val/a").mkdir(parents=True)
    write_footage(folder / "val/a/unused.mp4", _NUM_DISTINCT_VIDEOS, 32, 32, _FRAMES_BETWEEN_KEYFRAMES)
    return str(folder)
