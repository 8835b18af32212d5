"""CVRL pretraining on Kinetics-400, with the paper's ablations and with other backbones.

    vidjax train --config cvrl/pretrain_kinetics400 --data kinetics400 --workdir runs/pretrain

The authors' linear top-1 is 63.8 after 200 epochs and 66.1 after 800. It has not been reproduced here.
The rate of 0.32 is theirs, but their code multiplies the gradient by the number of devices and ours does not:
expect to raise it.
"""

from ml_collections import ConfigDict

from cvrl_jax.recipe import AUGMENTATIONS, INTERVALS, SIZES, pretraining_recipe
from morphmlp_jax import MorphMLP
from vidjax.config import Sweeps, Variants, bind
from vidjax.training import optimisers
from vivit_jax import ViViT

# The paper has no recipe for these backbones. This is a starting point.
_ADAMW = {"optimiser": bind(optimisers.adamw), "learning_rate": 5e-4, "clip_norm": 1.0}

VARIANTS: Variants = {
    "epochs_800": {"num_epochs": 800},
    **SIZES,
    **INTERVALS,
    **AUGMENTATIONS,
    "vivit": {"backbone": bind(ViViT, size="B"), **_ADAMW},
    "morphmlp": {"backbone": bind(MorphMLP, size="S"), **_ADAMW},
}
SWEEPS: Sweeps = {"intervals": list(INTERVALS), "augmentation": ["", *AUGMENTATIONS]}


def get_config() -> ConfigDict:
    return pretraining_recipe({})
