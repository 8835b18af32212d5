"""Writes mp4 files whose classes differ only by motion: `python -m vidjax.data.synthetic FOLDER`.

A shape drifts over a textured background and wraps around the edges. Its colour, size, speed and starting
point are drawn alike for every class, so no single frame says anything about the label.
"""

import sys
from pathlib import Path

import av
import numpy as np

DIRECTIONS = {"down": (1, 0), "left": (0, -1), "right": (0, 1), "up": (-1, 0)}


def write_video(path: Path, frames: np.ndarray, fps: int = 25) -> None:
    """Encodes uint8 RGB frames [T, H, W, 3] as H.264."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        # With AVX-512, x264's output otherwise differs from one run to the next.
        options = {"crf": "18", "preset": "veryfast", "x264-params": "cpu-independent=1"}
        stream = container.add_stream("libx264", rate=fps, options=options)
        stream.cctx.height, stream.cctx.width = frames.shape[1:3]
        stream.cctx.thread_count = 1  # The same bytes on every machine.
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


def drifting_shape(
    direction: str, rng: np.random.Generator, num_frames: int = 40, side: int = 64
) -> np.ndarray:
    background = rng.uniform(20, 90, 3) + rng.uniform(-15, 15, (8, 8, 1)).repeat(side // 8, 0).repeat(
        side // 8, 1
    )
    colour = rng.uniform(140, 255, 3)
    radius = side * rng.uniform(0.14, 0.22)
    norm = rng.choice([1.5, 2, 6])
    velocity = np.array(DIRECTIONS[direction]) * side * rng.uniform(0.025, 0.045)
    centres = rng.uniform(0, side, 2) + np.arange(num_frames)[:, None] * velocity  # [T, 2]
    offsets = (
        np.abs((np.arange(side) - centres[..., None] + side / 2) % side - side / 2) ** norm
    )  # [T, 2, side]
    distances = (offsets[:, 0, :, None] + offsets[:, 1, None, :]) ** (1 / norm)
    coverage = np.clip(radius - distances, 0, 1)[..., None]
    return (coverage * colour + (1 - coverage) * background).astype(np.uint8)


def write_motion_dataset(
    root: Path, *, train: int = 40, val: int = 10, test: int = 10, seed: int = 0
) -> None:
    """Writes `root/<split>/<direction>/<file>.mp4`; the counts are videos for each class."""
    rng = np.random.default_rng(seed)
    for split, count in {"train": train, "val": val, "test": test}.items():
        for direction in DIRECTIONS:
            for index in range(count):
                write_video(root / split / direction / f"{index:03}.mp4", drifting_shape(direction, rng))


if __name__ == "__main__":
    write_motion_dataset(Path(sys.argv[1]))
