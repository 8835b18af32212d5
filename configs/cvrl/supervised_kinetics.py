"""The supervised baseline: an R3D from scratch on Kinetics-400 or -600.

    vidjax train --config cvrl/supervised_kinetics --data kinetics400 --workdir runs/supervised

The official code's top-1 is 77.0 on Kinetics-400 and 79.5 on -600. It has not been reproduced here.
"""

from ml_collections import ConfigDict

from cvrl_jax.recipe import FROM_SCRATCH, SIZES, labelled_recipe
from vidjax.config import Variants

VARIANTS: Variants = SIZES


def get_config() -> ConfigDict:
    return labelled_recipe(
        {
            **FROM_SCRATCH,
            "inputs.crop_area": (0.08, 1.0),
            "task.dropout": 0.5,
            "optimiser.nesterov": True,
            "optimiser.weight_decay": 1e-4,
            "learning_rate": 0.8,
            "num_epochs": 200,
            "schedule.warmup_epochs": 5,
        }
    )
