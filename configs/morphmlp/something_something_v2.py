"""MorphMLP on Something-Something v2, from an ImageNet model.

    vidjax train --config morphmlp/something_something_v2 --config.init.source=runs/imagenet \\
        --data ssv2 --workdir runs/ssv2

`runs/imagenet` is a run of `morphmlp/imagenet`, or any other image MorphMLP, and gives the size.
The authors' top-1 is 67.1 and 68.3 for S at 16 and 32 frames, and 67.6 and 70.1 for B. It has not been
reproduced here.
"""

from ml_collections import ConfigDict

from morphmlp_jax.recipe import something_something_recipe
from vidjax.config import Variants

_B: dict[str, object] = {"backbone.size": "B", "backbone.stochastic_depth": 0.6}

VARIANTS: Variants = {
    "B": _B,
    "frames_32": {"inputs.num_frames": 32},
    "B_32": {**_B, "inputs.num_frames": 32, "num_epochs": 64},
    "scratch": {"init": None},
}


def get_config() -> ConfigDict:
    return something_something_recipe()
