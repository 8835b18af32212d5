"""MorphMLP on Something-Something v1, from an ImageNet model, with the paper's ablations.

    vidjax train --config morphmlp/something_something_v1 --config.init.source=runs/imagenet \\
        --data ssv1 --workdir runs/ssv1

`runs/imagenet` is a run of `morphmlp/imagenet`, or any other image MorphMLP, and gives the size.
The authors' top-1 is 53.9 for S, and 55.1 and 57.4 for B at 16 and 32 frames. It has not been reproduced
here.
"""

from ml_collections import ConfigDict

from morphmlp_jax.recipe import TEMPORAL_ABLATIONS, something_something_recipe
from vidjax.config import Sweeps, Variants

VARIANTS: Variants = {
    "B": {"backbone.size": "B", "backbone.stochastic_depth": 0.5},
    "frames_32": {"inputs.num_frames": 32},
    "one_view": {"inputs.num_crops": 1},
    "scratch": {"init": None},
    **TEMPORAL_ABLATIONS,
}
SWEEPS: Sweeps = {"wiring": ["one_view", *(f"one_view,{name}" for name in TEMPORAL_ABLATIONS)]}


def get_config() -> ConfigDict:
    return something_something_recipe()
