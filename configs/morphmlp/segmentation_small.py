"""A small MorphMLP with Semantic FPN, trained from scratch on any folder of images and masks, on a laptop.

    vidjax train --config morphmlp/segmentation_small --data my_images --workdir runs/masks
    vidjax predict runs/masks street.jpg

An image is scored with its short side at 192 pixels. There are no flips, since a class may name a side.
"""

from ml_collections import ConfigDict

from morphmlp_jax import MorphMLP
from morphmlp_jax.recipe import LAPTOP_SIZE
from vidjax.augment import Augment
from vidjax.config import Variants, bind
from vidjax.data import ImagesWithMasks
from vidjax.tasks import Segmentation
from vidjax.training import optimisers, schedules
from vidjax.training.experiment import Experiment

VARIANTS: Variants = {"flip": {"augment.flip": True}}


def get_config() -> ConfigDict:
    return bind(
        Experiment,
        inputs=bind(ImagesWithMasks, crop_size=160, resize_ratio=1.2, scale_jitter=(0.8, 1.3)),
        backbone=bind(MorphMLP, **LAPTOP_SIZE),
        task=bind(Segmentation, neck_width=32, head_width=32),
        augment=bind(Augment, colour_jitter=0.5),
        optimiser=bind(optimisers.adamw),
        schedule=bind(schedules.cosine, warmup_epochs=5, max_warmup_share=0.1),
        batch_size=4,
        learning_rate=3e-3,
        num_epochs=20,
        min_steps=1000,
        checkpoint_every=200,
        scan_layers=False,
    )
