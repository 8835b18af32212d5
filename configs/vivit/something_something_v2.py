"""ViViT-L factorised encoder on Something-Something v2. A flip swaps the left and right classes.

    vidjax train --config vivit/something_something_v2 --data ssv2 --workdir runs/ssv2 \\
        --config.init.source=runs/k400

`runs/k400` is your Kinetics-400 ViViT, which gives the size: `vivit/kinetics400:large_factorised_encoder`
trains a ViViT-L. The paper's top-1 is 65.9. It has not been reproduced here.
"""

from ml_collections import ConfigDict

from vidjax.config import Variants
from vivit_jax.recipe import FAST, MODELS, SIZES, paper_recipe, small_dataset_regularisers

VARIANTS: Variants = {
    **FAST,
    **{name: {"backbone.temporal_depth": None, **model} for name, model in MODELS.items()},
    **SIZES,
    "H": {**SIZES["H"], "inputs.crop_size": 252},
    "paper_settings": {
        "learning_rate": 0.5,
        "inputs.stride": 2,
        "inputs.crop_size": 224,
        "inputs.resize_ratio": 256 / 224,
    },
    "no_flip": {"augment.flip": False},
}


def get_config() -> ConfigDict:
    return paper_recipe(
        {
            **SIZES["L"],
            **MODELS["factorised_encoder"],
            "backbone.temporal_depth": 4,
            "init.source": None,
            "inputs.stride": 1,
            "inputs.fps": 12.0,  # The dataset's own rate, so that stride 1 takes every frame.
            "inputs.crop_size": 256,
            "inputs.resize_ratio": 288 / 256,
            # The numbers are the same classes' official ids, for data that is labelled with those.
            "augment.flip_swaps": (("left", "right"), ("86", "87"), ("93", "94"), ("166", "167")),
            "learning_rate": 0.4,
            "num_epochs": 35,
            **small_dataset_regularisers(stochastic_depth=0.3, magnitude=20, smoothing=0.3, mixup=0.3),
        }
    )
