"""The image MorphMLP on ImageNet, with the paper's ablations of the spatial layer.

    vidjax train --config morphmlp/imagenet --data tfds:imagenet2012 --workdir runs/imagenet

The authors released no code for this. The recipe is the usual one of DeiT, and has not been run here.
"""

from ml_collections import ConfigDict

from morphmlp_jax import MorphMLP, convert
from morphmlp_jax.recipe import SPATIAL_ABLATIONS, strong_augment
from vidjax.config import Sweeps, Variants, bind
from vidjax.data.inputs.images import IMAGENET_MEAN, IMAGENET_STD, Images
from vidjax.tasks import Classification
from vidjax.training import optimisers, schedules
from vidjax.training.experiment import Experiment

VARIANTS: Variants = {
    "S": {"backbone.size": "S", "backbone.stochastic_depth": 0.1},
    "B": {"backbone.size": "B", "backbone.stochastic_depth": 0.3},
    "L": {"backbone.size": "L", "backbone.stochastic_depth": 0.4},
    # A new backbone with no size set, so that the checkpoint gives it.
    "pretrained": {"init": bind(convert), "backbone": bind(MorphMLP, stochastic_depth=0.1)},
    **SPATIAL_ABLATIONS,
}
SWEEPS: Sweeps = {"spatial_layer": ["", *SPATIAL_ABLATIONS], "sizes": ["", "S", "B", "L"]}


def get_config() -> ConfigDict:
    return bind(
        Experiment,
        allow_duplicates=True,
        inputs=bind(Images, mean=IMAGENET_MEAN, std=IMAGENET_STD),
        backbone=bind(MorphMLP, size="T", stochastic_depth=0.1),
        task=bind(Classification, label_smoothing=0.1),
        augment=strong_augment(flip=True, operations=2, magnitude=9),
        optimiser=bind(optimisers.adamw, weight_decay=0.05),
        schedule=bind(schedules.cosine, warmup_epochs=5),
        batch_size=1024,
        learning_rate=1e-3,
        num_epochs=300,
        clip_norm=None,
        log_every=100,
    )
