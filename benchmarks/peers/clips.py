"""Datasets of clips for a DataLoader. They decode with torchcodec, or with PyAV where that is missing.

All the frames that an item needs come from one pass of the decoder.
"""

import importlib.util
import random
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

type Settings = dict[str, Any]  # The fields of `VideoClips`.

DECODER = "torchcodec" if importlib.util.find_spec("torchcodec") else "PyAV"
# Imported before the DataLoader forks, so that no worker spends time on it.
if DECODER == "torchcodec":
    from torchcodec.decoders import VideoDecoder
else:
    import av


class TorchcodecVideo:
    def __init__(self, path: Path):
        self._decoder = VideoDecoder(path, seek_mode="approximate", num_ffmpeg_threads=1)
        self.num_frames = len(self._decoder)
        self.fps = self._decoder.metadata.average_fps

    def read(self, indices: list[int]) -> torch.Tensor:
        """[N, 3, H, W], for rising indices."""
        return self._decoder.get_frames_at(indices).data


class PyAVVideo:
    """For files of a constant frame rate, and for one `read`."""

    def __init__(self, path: Path):
        self._container: Any = av.open(str(path))
        self._stream: Any = self._container.streams.video[0]
        self._stream.cctx.thread_count = 1
        self.num_frames = self._stream.frames
        self.fps = float(self._stream.average_rate or 0)

    def read(self, indices: list[int]) -> torch.Tensor:
        ticks_per_frame = 1 / (self._stream.average_rate * self._stream.time_base)
        wanted = {self._stream.start_time + round(index * ticks_per_frame) for index in indices}
        converter = av.video.reformatter.VideoReformatter()
        frames = []
        with self._container:
            self._container.seek(min(wanted), stream=self._stream)
            for frame in self._container.decode(self._stream):
                if frame.pts in wanted:
                    frames.append(converter.reformat(frame, format="rgb24", threads=1).to_ndarray())
                if len(frames) == len(wanted):
                    break
        return torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2)


def _examples(folder: Path) -> list[tuple[Path, int]]:
    paths = sorted(folder.glob("train/*/*.mp4"))
    classes = sorted({path.parent.name for path in paths})
    return [(path, classes.index(path.parent.name)) for path in paths]


def _read_clips(path: Path, settings: Settings, places: list[float]) -> tuple[torch.Tensor, np.ndarray]:
    """The distinct frames [N, 3, H, W], and each clip's [clips, T] among them. Places are from 0 to 1."""
    video = TorchcodecVideo(path) if DECODER == "torchcodec" else PyAVVideo(path)
    offsets = np.arange(settings["num_frames"]) * settings["stride"] * video.fps / settings["fps"]
    starts = np.array(places) * (video.num_frames - 1 - offsets[-1])
    indices = (starts[:, None] + offsets).astype(int)
    distinct = np.unique(indices)
    return video.read(distinct.tolist()), np.searchsorted(distinct, indices)


class TrainingClips(Dataset):
    """An item is a video's repeats, or its pair, as uint8 [clips, T, 3, H, W], and its label.

    All the epochs are laid end to end, so that the workers never drain between two.
    """

    def __init__(self, folder: Path, settings: Settings, *, length: int, repeats: int, is_pair: bool):
        examples = _examples(folder)
        rng = random.Random(0)
        self._order: list[tuple[Path, int]] = []
        while len(self._order) < length:
            self._order += rng.sample(examples, len(examples))
        del self._order[length:]
        self._settings = settings
        self._repeats = repeats
        self._is_pair = is_pair

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        path, label = self._order[index]
        rng = random.Random(index)
        if self._is_pair:
            gap = 1 - rng.random() ** 0.5  # Its density falls linearly.
            first = rng.uniform(0, 1 - gap)
            places = [first, first + gap]
        else:
            places = [rng.random() for _ in range(self._repeats)]
        frames, clips = _read_clips(path, self._settings, places)
        return torch.stack([self._crop(frames, clip, rng) for clip in clips]), label

    def _crop(self, frames: torch.Tensor, clip: np.ndarray, rng: random.Random) -> torch.Tensor:
        settings = self._settings
        size = frames.shape[-2:]
        if settings["crop_area"]:
            box = v2.RandomResizedCrop.get_params(frames, settings["crop_area"], settings["crop_aspect"])
            top, left, height, width = box
        else:
            side = min(size) / settings["resize_ratio"]
            height, width = (min(full, round(side / rng.uniform(*settings["scale_jitter"]))) for full in size)
            top = rng.randint(0, size[0] - height)
            left = rng.randint(0, size[1] - width)
        # Channels last, for which resizing uint8 is fastest.
        cropped = frames.movedim(1, -1)[:, top : top + height, left : left + width]
        if not np.array_equal(clip, range(len(frames))):
            cropped = cropped[clip]
        return functional.resize(cropped.contiguous().movedim(-1, 1), [settings["crop_size"]] * 2)


class Views(Dataset):
    """An item is a landscape video's views, as uint8 [views, T, 3, H, W], and its label."""

    def __init__(self, folder: Path, settings: Settings):
        self._examples = _examples(folder)
        self._settings = settings

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        path, label = self._examples[index]
        settings = self._settings
        side = settings["view_size"] or settings["crop_size"]
        frames, clips = _read_clips(path, settings, spread(settings["num_clips"]))
        frames = functional.resize(frames, [round(side * settings["resize_ratio"])])
        top = (frames.shape[-2] - side) // 2
        lefts = [round(place * (frames.shape[-1] - side)) for place in spread(settings["num_crops"])]
        views = [frames[clip, :, top : top + side, left : left + side] for clip in clips for left in lefts]
        return torch.stack(views), label


def spread(count: int) -> list[float]:
    return [0.5] if count == 1 else np.linspace(0, 1, count).tolist()
