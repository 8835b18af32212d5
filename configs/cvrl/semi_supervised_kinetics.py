"""Fine-tuning on 10% or 1% of each class of Kinetics-400 or -600.

    vidjax train --config cvrl/semi_supervised_kinetics --config.init.source=runs/pretrain \\
        --data kinetics400 --workdir runs/semi_supervised

The authors released neither this recipe nor their subsets, so sweep the rate. It has not been run here.
"""

from ml_collections import ConfigDict

from cvrl_jax.recipe import BASELINES, labelled_recipe
from vidjax.config import Sweeps, Variants

VARIANTS: Variants = {"one_percent": {"label_fraction": 0.01, "num_epochs": 100}, **BASELINES}
SWEEPS: Sweeps = {
    "fractions": ["", "one_percent"],
    "baselines": [f"{name},{fraction}" for name in BASELINES for fraction in ("", "one_percent")],
    "rates": [f"learning_rate={rate}" for rate in (0.05, 0.2, 0.8)],
}


def get_config() -> ConfigDict:
    return labelled_recipe({"label_fraction": 0.1, "learning_rate": 0.2, "num_epochs": 50})
