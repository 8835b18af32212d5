"""MorphMLP with Semantic FPN on ADE20K, from an ImageNet model.

    vidjax train --config morphmlp/ade20k --config.init.source=runs/imagenet \\
        --data ADEChallengeData2016 --workdir runs/ade20k

`runs/imagenet` is a run of `morphmlp/imagenet`, or any other image MorphMLP, and gives the size.
The authors released no code for this. The schedule is that of PVT's Semantic FPN, and has not been run here.
"""

from ml_collections import ConfigDict

from morphmlp_jax import MorphMLP, convert
from vidjax.augment import Augment
from vidjax.config import Variants, bind
from vidjax.data import ImagesWithMasks
from vidjax.data.inputs.images import IMAGENET_MEAN, IMAGENET_STD
from vidjax.tasks import Segmentation
from vidjax.training import optimisers, schedules
from vidjax.training.experiment import Experiment

VARIANTS: Variants = {
    **{size: {"backbone.size": size} for size in ("T", "S", "B", "L")},
    "batch_16": {"batch_size": 16, "learning_rate": 1e-4, "num_steps": 80_000},
    "scratch": {"init": None},
}


def get_config() -> ConfigDict:
    return bind(
        Experiment,
        allow_duplicates=True,
        inputs=bind(ImagesWithMasks, crop_size=512, mean=IMAGENET_MEAN, std=IMAGENET_STD),
        backbone=bind(MorphMLP, stochastic_depth=0.1),
        init=bind(convert),
        task=bind(Segmentation),
        augment=bind(Augment, flip=True, colour_jitter=0.5),
        optimiser=bind(optimisers.adamw, weight_decay=1e-4),
        schedule=bind(schedules.polynomial, power=0.9),
        batch_size=32,
        learning_rate=2e-4,
        num_steps=40_000,
        clip_norm=None,
        log_every=100,
    )
