"""Trains a linear classifier on a frozen backbone, on a laptop.

    vidjax train --config cvrl/probe_small --config.init.source=runs/pretrain \\
        --data my_videos --workdir runs/probe

The variant `untrained` probes a backbone with random weights, which shows what pretraining has added.
"""

from ml_collections import ConfigDict

from cvrl_jax import R3D
from cvrl_jax.recipe import LAPTOP_SIZE, LINEAR, laptop_recipe
from vidjax.config import Variants, bind

VARIANTS: Variants = {
    "svm": {"task.objective": "hinge"},
    "untrained": {"init": None, "backbone": bind(R3D, **LAPTOP_SIZE)},
}


def get_config() -> ConfigDict:
    return laptop_recipe({**LINEAR, "learning_rate": 0.3})
