"""ViViT-L factorised encoder on Kinetics-600.

    vidjax train --config vivit/kinetics600 --data kinetics600 --workdir runs/k600

The paper's top-1 is 82.9. It has not been reproduced here. The rate of 0.05 is the official config's;
the paper gives 0.1.
"""

from ml_collections import ConfigDict

from vidjax.config import Variants, load_config
from vivit_jax.recipe import FAST, SIZES_FROM_IMAGENET

VARIANTS: Variants = {
    **FAST,
    **SIZES_FROM_IMAGENET,
    "frames_128": {"inputs.num_frames": 128, "inputs.num_clips": 1},
}


def get_config() -> ConfigDict:
    return load_config("vivit/kinetics400:large_factorised_encoder", {"learning_rate": 0.05})
