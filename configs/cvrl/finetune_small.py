"""Fine-tunes every layer of a pretrained backbone, on a laptop.

    vidjax train --config cvrl/finetune_small --config.init.source=runs/pretrain \\
        --data my_videos --workdir runs/final

The variant `scratch` shows what the labels alone would give.
"""

from ml_collections import ConfigDict

from cvrl_jax import R3D
from cvrl_jax.recipe import LAPTOP_SIZE, laptop_recipe
from vidjax.config import Variants, bind

VARIANTS: Variants = {
    "ten_percent": {"label_fraction": 0.1},
    "scratch": {"init": None, "backbone": bind(R3D, **LAPTOP_SIZE)},
}


def get_config() -> ConfigDict:
    return laptop_recipe(
        {"learning_rate": 1e-3, "batch_size": 16, "optimiser.weight_decay": 0.05, "task.label_smoothing": 0.1}
    )
