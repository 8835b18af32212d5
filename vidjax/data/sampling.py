"""Which frames and which pixels make a clip. The formulas are those of the papers' official pipelines."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

type Size = tuple[int, int]  # (height, width)
type Box = tuple[int, int, int, int]  # (top, left, height, width)
type Boxes = Box | Sequence[Box]  # For all frames, or for each.
type Range = tuple[float, float]
# How a random box of a given range of areas is drawn: see `area_box`.
CropRule = Literal["inception", "tensorflow"]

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


def windows(duration: float, length: float, step: float) -> list[Range]:
    """The start and end of windows that cover a recording. The last is moved back to end with it."""
    slack = max(0.0, duration - length)
    starts = [min(index * step, slack) for index in range(math.ceil((slack - _TIMESTAMP_SLACK) / step) + 1)]
    return [(round(start, 6), round(min(start + length, duration), 6)) for start in starts]


def span_ticks(starts: np.ndarray | int, length: int, num_frames: int, stride: int) -> np.ndarray:
    """Ticks [..., num_frames], spread over the whole span. A short video holds its last frame."""
    offsets = np.linspace(0, num_frames * stride - 1, num_frames).astype(int)
    return np.minimum(np.asarray(starts)[..., None] + offsets, length - 1)


def random_in_segments(count: int, num_frames: int, rng: np.random.Generator) -> np.ndarray:
    """Of `count` frames, one from each of `num_frames` equal segments."""
    edges = np.round(np.arange(num_frames + 1) * (count - 1) / num_frames).astype(int)
    return rng.integers(edges[:-1], edges[1:], endpoint=True)


def spread_in_segments(count: int, num_frames: int, num_clips: int) -> np.ndarray:
    """[clips, frames]: each clip takes the same place in every segment."""
    segment = (count - 1) / num_frames
    places = np.floor(segment * np.arange(1, num_clips + 1) / (num_clips + 1))
    return (np.round(segment * np.arange(num_frames)) + places[:, None]).astype(int)


def covering_size(frame: Size, crop: Size, resize_ratio: float) -> Size:
    """The smallest size of the frame's own proportions that holds `resize_ratio` times the crop."""
    height, width = (round(side * resize_ratio) for side in crop)
    if height * frame[1] >= width * frame[0]:
        return height, frame[1] * height // frame[0]
    return frame[0] * width // frame[1], width


def box_before_resizing(box: Box, resized: Size, frame: Size) -> Box:
    """The pixels of a frame, at least one, that come closest to `box` of its resized copy."""
    top, left, height, width = box
    row_scale = frame[0] / resized[0]
    column_scale = frame[1] / resized[1]
    height = max(1, round(height * row_scale))
    width = max(1, round(width * column_scale))
    top = min(round(top * row_scale), frame[0] - height)
    left = min(round(left * column_scale), frame[1] - width)
    return top, left, height, width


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


def area_box(
    frame: Size, crop: Size, area: Range, aspect: Range, rule: CropRule, rng: np.random.Generator
) -> Box | None:
    """A box with `area` of the frame, and `aspect` times the crop's width over height. None if none is found.

    "inception" draws the area evenly and the aspect on a log scale. "tensorflow" draws the aspect evenly
    and then any height that fits, which favours small boxes.
    """
    least, most = (fraction * frame[0] * frame[1] for fraction in area)
    for _ in range(10 if rule == "inception" else 100):
        if rule == "inception":
            pixels = rng.uniform(*area) * frame[0] * frame[1]
            ratio = math.exp(rng.uniform(*np.log(aspect))) * crop[1] / crop[0]
            height = round(math.sqrt(pixels / ratio))
            width = round(math.sqrt(pixels * ratio))
        else:
            ratio = rng.uniform(*aspect) * crop[1] / crop[0]
            lowest = math.ceil(math.sqrt(least / ratio))
            highest = int(min(math.sqrt(most / ratio), frame[1] / ratio, frame[0]))
            height = int(rng.integers(lowest, highest + 1)) if lowest <= highest else 0
            width = round(height * ratio)
        if 0 < height <= frame[0] and 0 < width <= frame[1]:
            return place_box(frame, (height, width), rng)
    return None


def centre_box(frame: Size, crop: Size, resize_ratio: float) -> Box:
    scale = min(frame[0] / crop[0], frame[1] / crop[1]) / resize_ratio
    height, width = (max(1, int(side * scale + 1e-6)) for side in crop)
    return (frame[0] - height + 1) // 2, (frame[1] - width + 1) // 2, height, width


def each_box(boxes: Any, size: Size | None, frame: Size, count: int) -> tuple[list[Box], Size]:
    """The arguments of a read of `count` frames, with their defaults: the whole frame, at the box's size."""
    boxes = (0, 0, *frame) if boxes is None else boxes
    listed = [tuple(boxes)] if np.ndim(boxes) == 1 else [tuple(box) for box in boxes]
    return listed * count if len(listed) == 1 else listed, listed[0][2:] if size is None else size


def place_box(frame: Size, size: Size, rng: np.random.Generator) -> Box:
    return int(rng.integers(frame[0] - size[0] + 1)), int(rng.integers(frame[1] - size[1] + 1)), *size


def spread_corners(resized: Size, crop: Size, num_crops: int) -> list[tuple[int, int]]:
    """The (top, left) of crops spread along the side with more room, and centred on the other."""
    rows = resized[0] - crop[0]
    columns = resized[1] - crop[1]
    fractions = [0.5] if num_crops == 1 else np.linspace(0, 1, num_crops)
    if rows > columns:
        return [(math.ceil(rows * fraction), math.ceil(columns / 2)) for fraction in fractions]
    return [(math.ceil(rows / 2), math.ceil(columns * fraction)) for fraction in fractions]
