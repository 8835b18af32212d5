"""The Perceiver on AudioSet: raw audio and video together, or either alone, or mel spectrograms.

    vidjax train --config perceiver/audioset --data audioset --workdir runs/audioset

The paper's mAP is 43.5 for both, 38.3 for audio and 25.8 for video. It has not been reproduced here. The
paper does not give the band counts, the mel settings, the model's width or the optimiser.
"""

from ml_collections import ConfigDict

from perceiver_jax import AudioAndVideo, MelSpectrogram, Patches, RawAudio
from perceiver_jax.recipe import paper_recipe
from vidjax.augment import Augment
from vidjax.config import Variants, bind
from vidjax.data import ClipsWithSound, VideoClips, Waveforms
from vidjax.tasks import MultiLabelClassification

_CLIPS = {"num_frames": 32, "stride": 1, "num_clips": 16, "num_crops": 1}
_VIDEO = bind(Patches, patch_size=(2, 8, 8), num_bands=16)
_AUDIO_ALONE = {"inputs": bind(Waveforms, seconds=1.28, sample_rate=48_000, num_clips=16), "augment": None}

VARIANTS: Variants = {
    "audio": {**_AUDIO_ALONE, "backbone.modality": bind(RawAudio)},
    "mel": {**_AUDIO_ALONE, "backbone.modality": bind(MelSpectrogram)},
    "video": {"inputs": bind(VideoClips, **_CLIPS), "backbone.modality": _VIDEO},
    "mel_and_video": {"backbone.modality.audio": bind(MelSpectrogram)},
    "mel_and_video_tuned": {
        "backbone.modality.audio": bind(MelSpectrogram, time_mask=0.0, frequency_mask=0.0),
        "backbone.modality.audio_dropout": 0.1,
    },
    "no_video_dropout": {"backbone.modality.video_dropout": 0.0},
    "first_version": {
        "inputs.crop_size": 256,
        "inputs.num_clips": 8,
        "backbone.num_latents": 1024,
        "backbone.width": 512,
        "backbone.modality.audio": bind(RawAudio, samples_per_token=1, amplitude_bands=16, spacing="log"),
        "backbone.modality.video": bind(Patches, patch_size=(2, 4, 4), num_bands=16, spacing="log"),
        "backbone.modality.embedding_width": 8,
        "backbone.modality.video_dropout": 0.0,
    },
}


def get_config() -> ConfigDict:
    return paper_recipe(
        bind(ClipsWithSound, **_CLIPS),
        bind(AudioAndVideo, audio=bind(RawAudio), video=_VIDEO),
        {
            **{"backbone.num_cross_attends": 2, "backbone.num_towers": 2, "backbone.tower_depth": 8},
            **{"backbone.cross_sharing": "none", "backbone.tower_sharing": "none"},
            "task": bind(MultiLabelClassification),
            "augment": bind(Augment, flip=True),
            "num_epochs": 100,
        },
    )
