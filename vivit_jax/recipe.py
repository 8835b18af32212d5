"""What the ViViT configs share: the paper's training recipe, and tables of variants."""

from ml_collections import ConfigDict

from vidjax.augment import Augment
from vidjax.config import Variants, bind, override
from vidjax.data import VideoClips
from vidjax.tasks import Classification
from vidjax.training import optimisers, schedules
from vidjax.training.experiment import Experiment
from vivit_jax import ViViT, convert

MODELS: Variants = {
    "spatio_temporal": {"backbone.variant": "spatio_temporal"},
    "factorised_encoder": {"backbone.variant": "factorised_encoder"},
    "average_pool": {"backbone.variant": "factorised_encoder", "backbone.temporal_depth": 0},
    "factorised_self_attention": {"backbone.variant": "factorised_self_attention"},
    "factorised_dot_product": {"backbone.variant": "factorised_dot_product"},
}

# It takes less than half the arithmetic in each of the four models. See docs/recipes.md.
FAST: Variants = {"fast": {"backbone.tube_dropping": 0.6}}

IMAGENET_21K_VITS = {
    "Ti": "timm/vit_tiny_patch16_224.augreg_in21k",
    "S": "timm/vit_small_patch16_224.augreg_in21k",
    "B": "google/vit-base-patch16-224-in21k",
    "L": "google/vit-large-patch16-224-in21k",
    "H": "google/vit-huge-patch14-224-in21k",
}

SIZES: Variants = {size: {"backbone.size": size} for size in IMAGENET_21K_VITS}
SIZES["H"]["backbone.tubelet_size"] = (2, 14, 14)
SIZES_FROM_IMAGENET: Variants = {
    size: SIZES[size] | {"init.source": vit} for size, vit in IMAGENET_21K_VITS.items()
}


def paper_recipe(overrides: dict[str, object]) -> ConfigDict:
    """B/16x2 on 32 frames from an ImageNet-21k ViT, by momentum SGD at batch 64, with a cosine schedule."""
    config = bind(
        Experiment,
        allow_duplicates=True,
        inputs=bind(VideoClips, num_frames=32, stride=2, crop_size=224),
        backbone=bind(ViViT, size="B"),
        init=bind(convert, source=IMAGENET_21K_VITS["B"]),
        task=bind(Classification),
        augment=bind(Augment, flip=True, colour_jitter=0.8, greyscale=0.1),
        optimiser=bind(optimisers.sgd, momentum=0.9),
        schedule=bind(schedules.cosine, warmup_epochs=2.5),
        batch_size=64,
        learning_rate=0.1,
        num_epochs=30,
        clip_norm=1.0,
        log_every=100,
    )
    return override(config, overrides)


def small_dataset_regularisers(
    *, stochastic_depth: float, magnitude: float, smoothing: float, mixup: float
) -> dict[str, object]:
    """The paper's regularisers for Epic Kitchens and Something-Something, which replace colour jitter."""
    return {
        "backbone.stochastic_depth": stochastic_depth,
        "augment.colour_jitter": 0.0,
        "augment.greyscale": 0.0,
        "augment.randaugment_operations": 2,
        "augment.randaugment_magnitude": magnitude,
        "task.label_smoothing": smoothing,
        "augment.mixup_alpha": mixup,
    }
