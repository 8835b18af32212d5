"""The Perceiver on ImageNet, with the paper's ablations, permuted ImageNet and its baselines.

    vidjax train --config perceiver/imagenet --data tfds:imagenet2012 --workdir runs/imagenet

The paper's top-1 is 78.0. It has not been reproduced here.
"""

from ml_collections import ConfigDict

from cvrl_jax import R3D
from perceiver_jax import CrossAttention, OnGrid, Patches, PlainTransformer, Shuffled, convert
from perceiver_jax.recipe import paper_recipe
from vidjax.augment import Augment
from vidjax.config import Sweeps, Variants, bind
from vidjax.data.inputs.images import IMAGENET_MEAN, IMAGENET_STD, Images
from vivit_jax import ViViT

_ORDERS = {
    "": bind(Patches),
    "_permuted": bind(Shuffled, modality=bind(Patches)),
    "_permuted_randomly": bind(Shuffled, modality=bind(Patches), each_example=True),
}
_VIT = bind(ViViT, size="B", tubelet_size=(1, 16, 16))

VARIANTS: Variants = {
    **{f"cross_attends_{count}": {"backbone.num_cross_attends": count} for count in (1, 2, 4)},
    "at_start": {"backbone.placement": "at_start"},
    "unshared": {"backbone.cross_sharing": "none", "backbone.tower_sharing": "none"},
    **{
        f"no_towers_{count}": {
            "backbone.num_towers": 0,
            "backbone.num_cross_attends": count,
            "backbone.cross_sharing": "none",
        }
        for count in (4, 8, 12)
    },
    "learned_positions": {"backbone.modality.positions": "learned", "backbone.num_cross_attends": 1},
    "first_version": {
        "backbone.num_latents": 1024,
        "backbone.width": 512,
        "backbone.tower_sharing": "after_first",
        "backbone.modality.spacing": "log",
    },
    "perceiver_io": {"backbone.num_cross_attends": 1, "backbone.decoder": "query"},
    "textbook_cross_attention": {"backbone.cross_attention": CrossAttention},
    "finetune": {
        "init": bind(convert, source="deepmind/vision-perceiver-fourier"),
        "learning_rate": 2e-4,
        "num_epochs": 10,
    },
    **{order[1:]: {"backbone.modality": modality} for order, modality in _ORDERS.items() if order},
    # The baselines, on the same Fourier features.
    **{
        f"vit{order}": {"backbone": bind(OnGrid, modality=modality, network=_VIT)}
        for order, modality in _ORDERS.items()
    },
    **{
        f"resnet{order}": {"backbone": bind(OnGrid, modality=modality, network=bind(R3D))}
        for order, modality in _ORDERS.items()
    },
    **{
        f"transformer{order}": {"backbone": bind(PlainTransformer, modality=modality), "inputs.crop_size": 64}
        for order, modality in _ORDERS.items()
    },
}
SWEEPS: Sweeps = {
    "cross_attends": ["cross_attends_1", "cross_attends_2", "cross_attends_4", "", "at_start", "unshared"],
    "no_towers": [f"no_towers_{count}" for count in (4, 8, 12)],
    "permuted": [
        f"{model}{order}".lstrip("_") for model in ("", "resnet", "vit", "transformer") for order in _ORDERS
    ],
}


def get_config() -> ConfigDict:
    augment = bind(
        Augment, flip=True, randaugment_operations=4, randaugment_magnitude=5, randaugment_geometric=True
    )
    return paper_recipe(
        bind(Images, mean=IMAGENET_MEAN, std=IMAGENET_STD), bind(Patches), {"augment": augment}
    )
