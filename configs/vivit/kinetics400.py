"""ViViT on Kinetics-400, with the paper's ablations.

    vidjax train --config vivit/kinetics400 --data kinetics400 --workdir runs/k400

The paper's top-1 for B/16x2 is 80.0, 78.8, 77.4 and 76.3 for Models 1 to 4. It has not been reproduced here.
"""

from ml_collections import ConfigDict

from vidjax.config import Sweeps, Variants
from vivit_jax.recipe import FAST, MODELS, SIZES_FROM_IMAGENET, paper_recipe

_MODEL_2 = MODELS["factorised_encoder"]
_LARGE_MODEL_2 = {**SIZES_FROM_IMAGENET["L"], **_MODEL_2, "backbone.temporal_depth": 24, "learning_rate": 0.1}
_FOUR_FRAME_TUBELETS = {"backbone.tubelet_size": (4, 16, 16)}

VARIANTS: Variants = {
    **FAST,
    **MODELS,
    **SIZES_FROM_IMAGENET,
    "factorised_encoder": {**_MODEL_2, "learning_rate": 0.05},
    "large_factorised_encoder": _LARGE_MODEL_2,
    "headline": {**_LARGE_MODEL_2, "inputs.num_frames": 128, "inputs.num_clips": 1},
    # Ablation: the embedding, at eight tokens along time.
    "uniform_frames": {"backbone.embedding": "uniform_frames", "backbone.num_sampled_frames": 8},
    **{
        name: {**_FOUR_FRAME_TUBELETS, "init.embedding_init": name}
        for name in ("random", "inflate", "central_frame")
    },
    # Ablation: the depth of the temporal encoder.
    **{
        f"temporal_depth_{depth}": {**_MODEL_2, "backbone.temporal_depth": depth, "learning_rate": 0.05}
        for depth in (0, 1, 4, 8, 12)
    },
    # Ablations: the number of tokens, along time and in space.
    **{f"tubelet_{length}": {"backbone.tubelet_size": (length, 16, 16)} for length in (4, 8)},
    **{f"frames_{count}": {"inputs.num_frames": count} for count in (64, 128)},
    **{f"crop_{side}": {"inputs.crop_size": side} for side in (288, 320)},
    "time_space": {**MODELS["factorised_self_attention"], "backbone.attention_order": "time_space"},
    # The paper scores its ablations on four views.
    "four_views": {"inputs.num_crops": 1},
}
SWEEPS: Sweeps = {
    name: [f"four_views,{variant}" for variant in variants]
    for name, variants in {
        "models": MODELS,
        "embedding": ("uniform_frames", "random", "inflate", "central_frame"),
        "temporal_depth": [f"temporal_depth_{depth}" for depth in (0, 1, 4, 8, 12)],
        "tubelets": ("", "tubelet_4", "tubelet_8"),
        "frames": ("", "frames_64", "frames_128"),
        "crops": ("", "crop_288", "crop_320"),
    }.items()
}


def get_config() -> ConfigDict:
    return paper_recipe({})
