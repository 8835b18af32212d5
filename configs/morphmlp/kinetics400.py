"""MorphMLP on Kinetics-400, from an ImageNet model.

    vidjax train --config morphmlp/kinetics400 --config.init.source=runs/imagenet \\
        --data kinetics400 --workdir runs/k400

`runs/imagenet` is a run of `morphmlp/imagenet`, or any other image MorphMLP, and gives the size.
The authors' top-1 is 78.7 and 79.7 for S at 16 and 32 frames, and 79.5 and 80.8 for B. It has not been
reproduced here.
"""

from ml_collections import ConfigDict

from morphmlp_jax.recipe import video_recipe
from vidjax.config import Variants

_B: dict[str, object] = {"backbone.size": "B", "backbone.stochastic_depth": 0.3}

VARIANTS: Variants = {
    "T": {"backbone.size": "T"},
    "B": _B,
    "L": {"backbone.size": "L", "backbone.stochastic_depth": 0.4},
    "frames_32": {"inputs.num_frames": 32},
    "B_32": {**_B, "inputs.num_frames": 32, "schedule.warmup_epochs": 30, "schedule.max_warmup_share": 0.5},
    "scratch": {"init": None},
}


def get_config() -> ConfigDict:
    return video_recipe(
        {
            "inputs.frame_sampling": "span",
            "inputs.stride": 4,
            "inputs.fps": 30.0,
            "inputs.num_crops": 1,
            "backbone.stochastic_depth": 0.1,
            "learning_rate": 2e-4,
            "schedule.warmup_epochs": 10,
            "schedule.final_share": 1e-6 / 2e-4,
        }
    )
