"""Clips of video, each with the sound of the same seconds."""

import dataclasses
import math
from typing import Any

import numpy as np

from vidjax.data.examples import Example
from vidjax.data.inputs.clips import VideoClips
from vidjax.data.inputs.waveforms import draw_waveform
from vidjax.errors import UserError


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClipsWithSound(VideoClips):
    """A model gets {"audio": [samples, 1], "video": [T, H, W, 3]}. A video with no audio track is broken.

    On the host the two are one row of bytes, so that they batch and travel as any other sample does. Where a
    short video loops, its sound loops with it.
    """

    sample_rate: int = 48_000

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_positive("sample_rate")
        if self.frame_sampling != "stride" or self.view_size:
            raise UserError("Clips with sound take only frame_sampling='stride', and no view_size.")

    @property
    def uses_sound(self) -> bool:
        return True

    @property
    def shape(self) -> Any:
        return {"audio": (round(self.seconds * self.sample_rate), 1), "video": super().shape}

    @property
    def host_shape(self) -> tuple[int, ...]:
        return (4 * self.shape["audio"][0] + math.prod(self.shape["video"]),)

    def to_float(self, batch: Any) -> Any:
        split = 4 * self.shape["audio"][0]
        video = super().to_float(batch[:, split:].reshape(-1, *self.shape["video"]))
        return {"audio": batch[:, :split].view(np.float32)[..., None], "video": video}

    def normalise(self, batch: Any, dtype: Any) -> Any:
        return batch | {"video": super().normalise(batch["video"], dtype)}

    def draw(self, values: Any) -> np.ndarray:
        """Below each frame is its part of the sound."""
        frames = values["video"]
        (num_frames, height, width, _) = values["video"].shape
        sound = draw_waveform(values["audio"][:, 0], max(height // 3, 8), num_frames * width)
        return np.concatenate([frames, np.stack(np.split(sound, num_frames, axis=1))], axis=1)

    def spread(self, values: Any, grid: np.ndarray) -> np.ndarray:
        """The grid is the video's."""
        heat = super().spread(values["video"], grid)
        return np.pad(
            heat,
            [(0, 0), (0, self.draw(values).shape[1] - heat.shape[1]), (0, 0)],
            constant_values=heat.min(),
        )

    def _finish(
        self, example: Example, clips: np.ndarray, begin: float, start: int, length: int
    ) -> np.ndarray:
        count = self.shape["audio"][0]
        rate = self.sample_rate
        if start + self.num_frames * self.stride <= length:
            sound = example.storage.audio(example.path, rate, begin + start / self.fps, count / rate)
        else:
            whole = example.storage.audio(example.path, rate, begin, length / self.fps)
            sound = np.take(whole, round(start / self.fps * rate) + np.arange(count), mode="wrap")
        sounds = np.broadcast_to(sound.view(np.uint8), (len(clips), 4 * count))
        return np.concatenate([sounds, clips.reshape(len(clips), -1)], axis=1)
