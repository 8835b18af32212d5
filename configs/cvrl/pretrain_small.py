"""Pretrains a small R3D on any folder of videos, with or without labels, on a laptop.

    vidjax train --config cvrl/pretrain_small --data footage --workdir runs/pretrain

`cvrl/probe_small` and `cvrl/finetune_small` go on from it. There are no flips, which would teach the model to
confuse left and right.
"""

from ml_collections import ConfigDict

from cvrl_jax import R3D, ClipPairs, Contrastive, PairAugment
from cvrl_jax.recipe import AUGMENTATIONS, INTERVALS, LAPTOP_CLIPS, LAPTOP_SIZE
from morphmlp_jax import MorphMLP
from morphmlp_jax.recipe import LAPTOP_SIZE as SMALL_MORPHMLP
from vidjax.config import Sweeps, Variants, bind
from vidjax.training import optimisers, schedules
from vidjax.training.experiment import Experiment
from vivit_jax import ViViT

VARIANTS: Variants = {
    **INTERVALS,
    **AUGMENTATIONS,
    "vivit": {"backbone": bind(ViViT, width=64, depth=4, num_heads=4, mlp_width=256, tubelet_size=(2, 8, 8))},
    "morphmlp": {"backbone": bind(MorphMLP, **SMALL_MORPHMLP)},
}
SWEEPS: Sweeps = {"augmentation": ["", *AUGMENTATIONS]}


def get_config() -> ConfigDict:
    return bind(
        Experiment,
        inputs=bind(ClipPairs, **LAPTOP_CLIPS, crop_area=(0.5, 1.0), crop_aspect=(3 / 4, 4 / 3)),
        backbone=bind(R3D, **LAPTOP_SIZE),
        task=bind(Contrastive, hidden_width=256, hidden_depth=1, projection_width=64),
        augment=bind(PairAugment, flip=0.0),
        optimiser=bind(optimisers.adamw),
        schedule=bind(schedules.cosine, warmup_epochs=5, max_warmup_share=0.1),
        batch_size=16,
        learning_rate=2e-3,
        num_epochs=30,
        min_steps=1000,
        checkpoint_every=200,
    )
