"""Generated videos that cost about as much to decode as web video does."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
from filelock import FileLock
from PIL import Image

NUM_FRAMES, FPS = 250, 25


def texture(rng: np.random.Generator, height: int, width: int) -> Image.Image:
    """Noise whose detail falls off with frequency, as a photograph's does, and whose colour is smoother."""
    frequency = np.maximum(np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)), 2 / width)

    def noise(falloff: float) -> np.ndarray:
        spectrum = np.fft.rfft2(rng.normal(size=(height, width))) / frequency**falloff
        field = np.fft.irfft2(spectrum, (height, width))
        return (field - field.mean()) / field.std()

    luma = 128 + 60 * np.tanh(1.5 * noise(1.25))
    return Image.fromarray(
        np.clip(luma[..., None] + 16 * np.stack([noise(1.8) for _ in range(3)], -1), 0, 255).astype(np.uint8)
    )


def write_footage(path: Path, seed: int, height: int, width: int, gop: int) -> None:
    """Ten seconds of a swaying camera and three turning objects, at x264's defaults, with B-frames."""
    rng = np.random.default_rng(seed)
    scene, thing = (
        texture(rng, 3 * height // 2, 3 * width // 2),
        texture(rng, height // 3, height // 4).convert("RGBA"),
    )
    speeds, phases = rng.uniform(0.01, 0.04, (4, 3)), rng.uniform(0, 6, (4, 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=FPS, height=height, width=width)
        stream.cctx.gop_size = gop
        for time in range(NUM_FRAMES):
            (x, y, zoom), *things = 0.5 + 0.5 * np.sin(speeds * time + phases)
            left, top, scale = x * width / 4, y * height / 4, 1 + zoom / 5
            frame = scene.resize(
                (width, height),
                Image.Resampling.BILINEAR,
                (left, top, left + scale * width, top + scale * height),
            )
            for x, y, turn in things:
                turned = thing.rotate(90 * turn, Image.Resampling.BILINEAR, expand=True)
                frame.paste(turned, (int(x * width * 0.8), int(y * height * 0.7)), turned)
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())


def footage_files(height: int = 256, width: int = 340, gop: int = 250, count: int = 4) -> list[Path]:
    """Videos that are written once and kept under build/."""

    def video(seed: int) -> Path:
        path = Path(f"build/footage/{width}x{height}-{gop}/{seed}.mp4").resolve()
        unfinished = path.parents[1] / f"unfinished-{path.parent.name}-{seed}.mp4"
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(unfinished.with_suffix(".lock")):  # Another benchmark may want it too.
            if not path.exists():
                write_footage(unfinished, seed, height, width, gop)
                unfinished.rename(path)
        return path

    with ThreadPoolExecutor() as pool:
        return list(pool.map(video, range(count)))
