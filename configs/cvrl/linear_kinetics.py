"""Linear evaluation of a frozen backbone on Kinetics-400 or -600.

    vidjax train --config cvrl/linear_kinetics --config.init.source=runs/pretrain \\
        --data kinetics400 --workdir runs/linear

The features have unit length, which is why the rate is so high. The authors' top-1 on Kinetics-400 is 66.1,
and 53.5 for the inflated ImageNet baseline. It has not been reproduced here.
"""

from ml_collections import ConfigDict

from cvrl_jax.recipe import BASELINES, LINEAR, labelled_recipe
from vidjax.config import Variants

VARIANTS: Variants = {"svm": {"task.objective": "hinge", "learning_rate": 1.0}, **BASELINES}


def get_config() -> ConfigDict:
    return labelled_recipe({**LINEAR, "learning_rate": 32.0, "num_epochs": 100, "schedule.warmup_epochs": 5})
