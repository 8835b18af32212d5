"""From files to batches: sources say what exists, `media` decodes, and inputs sample and crop."""

import importlib
from typing import TYPE_CHECKING, Any

from vidjax.data.arrays import from_arrays
from vidjax.data.clips import VideoClips
from vidjax.data.clips_with_sound import ClipsWithSound
from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example
from vidjax.data.images import Images
from vidjax.data.images_with_masks import ImagesWithMasks
from vidjax.data.inputs import Inputs
from vidjax.data.location import Data
from vidjax.data.point_clouds import PointClouds
from vidjax.data.waveforms import Waveforms
from vidjax.errors import MediaError

if TYPE_CHECKING:
    from vidjax.data.media import read_audio, read_video

__all__ = [
    "ClipsWithSound",
    "Data",
    "Dataset",
    "Example",
    "Images",
    "ImagesWithMasks",
    "Inputs",
    "MediaError",
    "PointClouds",
    "VideoClips",
    "Waveforms",
    "from_arrays",
    "read_audio",
    "read_video",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that models and the train step work without PyAV.
    if name in ("read_audio", "read_video"):
        return getattr(importlib.import_module("vidjax.data.media"), name)
    raise AttributeError(f"module 'vidjax.data' has no attribute {name!r}")
