"""CVRL pretraining on Kinetics-600.

    vidjax train --config cvrl/pretrain_kinetics600 --data kinetics600 --workdir runs/pretrain

The authors' linear top-1 is 70.4 for R3D-50 and 72.9 for R3D-152 (2x). It has not been reproduced here.
The rate of 0.32 is theirs, but their code multiplies the gradient by the number of devices and ours does not:
expect to raise it.
"""

from ml_collections import ConfigDict

from cvrl_jax.recipe import SIZES, pretraining_recipe
from vidjax.config import Variants

VARIANTS: Variants = {"epochs_200": {"num_epochs": 200}, **SIZES}


def get_config() -> ConfigDict:
    return pretraining_recipe({"num_epochs": 800})
