"""Fine-tuning or linear evaluation on HMDB51, over its three splits.

    vidjax train --config cvrl/hmdb51 --sweep splits --config.init.source=runs/pretrain \\
        --data hmdb51 --workdir runs/hmdb51

The authors did not release this recipe, so sweep the rate. It has not been run here.
"""

from ml_collections import ConfigDict

from cvrl_jax.recipe import TRANSFER, TRANSFER_SWEEPS, TRANSFER_VARIANTS, labelled_recipe

VARIANTS, SWEEPS = TRANSFER_VARIANTS, TRANSFER_SWEEPS


def get_config() -> ConfigDict:
    return labelled_recipe(TRANSFER)
