"""A small Perceiver on mel spectrograms, for any folder of recordings, on a laptop.

    vidjax train --config perceiver/audio_small --data my_sounds --workdir runs/sounds

A clip is one second long. For longer events, raise `inputs.seconds`.
"""

from ml_collections import ConfigDict

from perceiver_jax import MelSpectrogram
from perceiver_jax.recipe import laptop_recipe
from vidjax.augment import Augment
from vidjax.config import bind
from vidjax.data import Waveforms


def get_config() -> ConfigDict:
    inputs = bind(Waveforms, seconds=1.0, sample_rate=16_000, num_clips=3)
    spectrogram = bind(
        MelSpectrogram,
        sample_rate=inputs.get_ref("sample_rate"),
        num_frames=64,
        num_bins=32,
        patch_size=(2, 32),
        num_bands=4,
    )
    return laptop_recipe(inputs, spectrogram, {"augment": bind(Augment, mixup_alpha=0.3)})
