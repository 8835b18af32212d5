"""Which frames and which pixels make a clip. The formulas are those of the official ViViT pipeline."""

import math

import numpy as np

Size = tuple[int, int]  # (height, width)
Box = tuple[int, int, int, int]  # (top, left, height, width)

# Containers round timestamps to as little as a millisecond.
_TIMESTAMP_SLACK = 2e-3


def num_ticks(duration: float, fps: float) -> int:
    """How many frames a video would have if it were resampled to `fps`."""
    return max(1, round(duration * fps))


def frames_at(timestamps: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """The index of the frame that a player shows at each time."""
    return np.maximum(np.searchsorted(timestamps, seconds + _TIMESTAMP_SLACK, side="right") - 1, 0)


def random_start(length: int, num_frames: int, stride: int, rng: np.random.Generator) -> int:
    return int(rng.integers(max(length - (num_frames - 1) * stride, 1)))


def spread_starts(length: int, num_frames: int, stride: int, num_clips: int) -> np.ndarray:
    """Clips spread from the start of the video to its end; a single clip is centred."""
    slack = max(0, length - num_frames * stride)
    return np.array([slack // 2]) if num_clips == 1 else np.arange(num_clips) * slack // (num_clips - 1)


def clip_ticks(starts: np.ndarray | int, length: int, num_frames: int, stride: int) -> np.ndarray:
    """Ticks [..., num_frames]. A video shorter than the clip loops."""
    return (np.asarray(starts)[..., None] + np.arange(num_frames) * stride) % length


def covering_size(frame: Size, crop: Size, resize_ratio: float) -> Size:
    """The smallest size of the frame's own proportions that holds `resize_ratio` times the crop."""
    height, width = (round(side * resize_ratio) for side in crop)
    if height * frame[1] >= width * frame[0]:
        return height, frame[1] * height // frame[0]
    return frame[0] * width // frame[1], width


def random_box(
    frame: Size, resized: Size, crop: Size, jitter: tuple[float, float], rng: np.random.Generator
) -> Box:
    """The part of the frame that resizing, scale jitter and a random crop would keep.

    Cutting this box first and resizing once does the work of those three steps.
    """
    height, width = (
        min(side, max(1, round(side * kept / (resized_side * rng.uniform(*jitter)))))
        for side, resized_side, kept in zip(frame, resized, crop, strict=True)
    )
    return place_box(frame, (height, width), rng)


def place_box(frame: Size, size: Size, rng: np.random.Generator) -> Box:
    return int(rng.integers(frame[0] - size[0] + 1)), int(rng.integers(frame[1] - size[1] + 1)), *size


def spread_corners(resized: Size, crop: Size, num_crops: int) -> list[tuple[int, int]]:
    """The (top, left) of crops spread along the side with more room, and centred on the other."""
    rows, columns = resized[0] - crop[0], resized[1] - crop[1]
    shares = [0.5] if num_crops == 1 else np.linspace(0, 1, num_crops)
    if rows > columns:
        return [(math.ceil(rows * share), math.ceil(columns / 2)) for share in shares]
    return [(math.ceil(rows / 2), math.ceil(columns * share)) for share in shares]
