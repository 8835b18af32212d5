"""From files to batches: sources say what exists, `media` decodes, and inputs sample and crop."""

import importlib
from typing import TYPE_CHECKING, Any

from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example
from vidjax.data.inputs.base import Inputs
from vidjax.data.inputs.clips import VideoClips
from vidjax.data.inputs.clips_with_sound import ClipsWithSound
from vidjax.data.inputs.images import Images
from vidjax.data.inputs.images_with_masks import ImagesWithMasks
from vidjax.data.inputs.point_clouds import PointClouds
from vidjax.data.inputs.waveforms import Waveforms
from vidjax.data.sources.arrays import from_arrays
from vidjax.data.sources.location import Data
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
