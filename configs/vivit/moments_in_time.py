"""ViViT-L factorised encoder on Moments in Time.

    vidjax train --config vivit/moments_in_time --data moments --workdir runs/mit

The paper's top-1 is 38.5. It has not been reproduced here, and no official config exists to compare with.
"""

from ml_collections import ConfigDict

from vidjax.config import Variants
from vivit_jax.recipe import FAST, MODELS, SIZES_FROM_IMAGENET, paper_recipe

VARIANTS: Variants = {**MODELS, **SIZES_FROM_IMAGENET, **FAST}


def get_config() -> ConfigDict:
    return paper_recipe(
        {**SIZES_FROM_IMAGENET["L"], **MODELS["factorised_encoder"], "learning_rate": 0.25, "num_epochs": 10}
    )
