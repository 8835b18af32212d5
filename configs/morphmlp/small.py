"""A small MorphMLP, trained from scratch on any folder of videos, on a laptop.

    vidjax train --config morphmlp/small --data my_videos --workdir runs/morph

A clip is 8 frames over one second, at 64 pixels. There are no flips, since a class may name a direction.
"""

from ml_collections import ConfigDict

from morphmlp_jax import MorphMLP
from morphmlp_jax.recipe import LAPTOP_SIZE, TEMPORAL_ABLATIONS
from vidjax.augment import Augment
from vidjax.config import Sweeps, Variants, bind
from vidjax.data import VideoClips
from vidjax.tasks import Classification
from vidjax.training import optimisers, schedules
from vidjax.training.experiment import Experiment

VARIANTS: Variants = {
    **TEMPORAL_ABLATIONS,
    "sum": {"backbone.combination": "sum"},
    "convolution_free": {"backbone.embedding": "linear"},
}
SWEEPS: Sweeps = {"wiring": ["", *TEMPORAL_ABLATIONS]}


def get_config() -> ConfigDict:
    return bind(
        Experiment,
        inputs=bind(
            VideoClips, num_frames=8, stride=3, crop_size=64, resize_ratio=1.0, scale_jitter=(1.0, 1.25)
        ),
        backbone=bind(MorphMLP, **LAPTOP_SIZE, stochastic_depth=0.1),
        task=bind(Classification, label_smoothing=0.1),
        augment=bind(Augment),
        optimiser=bind(optimisers.adamw),
        schedule=bind(schedules.cosine, warmup_epochs=10, max_warmup_share=0.1),
        batch_size=8,
        learning_rate=1e-3,
        num_epochs=15,
        min_steps=1000,
        checkpoint_every=200,
        scan_layers=False,
    )
