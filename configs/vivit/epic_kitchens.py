"""ViViT-L factorised encoder on Epic Kitchens 100, with verb and noun heads and the regulariser ablation.

    vidjax train --config vivit/epic_kitchens --data epic --workdir runs/epic --config.init.source=runs/k400

`runs/k400` is your Kinetics-400 ViViT, which gives the size: `vivit/kinetics400:large_factorised_encoder`
trains a ViViT-L. Each class is called `<verb> <noun>`. The paper's top-1 is 44.0 for actions, 66.4 for verbs
and 56.8 for nouns. It has not been reproduced here.
"""

from ml_collections import ConfigDict

from vidjax.config import Variants, bind
from vidjax.tasks import VerbNounClassification
from vivit_jax.recipe import (
    FAST,
    IMAGENET_21K_VITS,
    MODELS,
    SIZES,
    paper_recipe,
    small_dataset_regularisers,
)

# The ablation adds one regulariser at a time to B/16x2, so each row is the next with one taken away.
_WITH_SMOOTHING = {**SIZES["B"], "augment.mixup_alpha": 0.0}
_WITH_RANDAUGMENT = {**_WITH_SMOOTHING, "task.label_smoothing": 0.0}
_WITH_STOCHASTIC_DEPTH = {
    **_WITH_RANDAUGMENT,
    "augment.randaugment_operations": 0,
    "augment.colour_jitter": 0.8,
}
_WITH_KINETICS_START = {**_WITH_STOCHASTIC_DEPTH, "backbone.stochastic_depth": 0.0}

VARIANTS: Variants = {
    **FAST,
    **{name: {"backbone.temporal_depth": None, **model} for name, model in MODELS.items()},
    **SIZES,
    "crop_flip_colour": {**_WITH_KINETICS_START, "init.source": IMAGENET_21K_VITS["B"]},
    "with_kinetics_start": _WITH_KINETICS_START,
    "with_stochastic_depth": _WITH_STOCHASTIC_DEPTH,
    "with_randaugment": _WITH_RANDAUGMENT,
    "with_label_smoothing": _WITH_SMOOTHING,
    "with_mixup": SIZES["B"],
}


def get_config() -> ConfigDict:
    return paper_recipe(
        {
            **SIZES["L"],
            **MODELS["factorised_encoder"],
            "backbone.temporal_depth": 4,
            "init.source": None,
            "task": bind(VerbNounClassification),
            "inputs.stride": 1,
            "learning_rate": 0.5,
            "num_epochs": 50,
            **small_dataset_regularisers(stochastic_depth=0.2, magnitude=15, smoothing=0.2, mixup=0.1),
        }
    )
