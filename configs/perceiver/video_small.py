"""A small Perceiver for any folder of videos, with or without their audio, on a laptop.

    vidjax train --config perceiver/video_small:with_sound --data my_videos --workdir runs/videos

It trains from scratch. With few videos, `vivit/finetune` is the better start.
"""

from ml_collections import ConfigDict

from perceiver_jax import AudioAndVideo, MelSpectrogram, Patches
from perceiver_jax.recipe import laptop_recipe
from vidjax.augment import Augment
from vidjax.config import Variants, bind
from vidjax.data import ClipsWithSound, VideoClips

_CLIPS = {"num_frames": 16, "stride": 3, "crop_size": 64, "resize_ratio": 1.0, "scale_jitter": (1.0, 1.25)}
_VIDEO = bind(Patches, patch_size=(4, 8, 8), num_bands=4, projection_width=64)
_AUDIO = bind(MelSpectrogram, sample_rate=16_000, num_frames=64, num_bins=32, patch_size=(2, 32), num_bands=4)

VARIANTS: Variants = {
    "with_sound": {
        "inputs": bind(ClipsWithSound, **_CLIPS, sample_rate=16_000),
        "backbone.modality": bind(AudioAndVideo, audio=_AUDIO, video=_VIDEO),
    },
}


def get_config() -> ConfigDict:
    return laptop_recipe(bind(VideoClips, **_CLIPS), _VIDEO, {"augment": bind(Augment), "batch_size": 16})
