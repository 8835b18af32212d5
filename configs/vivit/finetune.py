"""Fine-tunes a public ViT-Ti on any folder of videos, on a laptop.

    vidjax train --config vivit/finetune --data my_videos --workdir runs/a

A clip is 16 frames over 1.9 seconds, at 96 pixels. There are no flips, since a class may depend on left and
right. With a GPU, use `vivit/finetune:best`, which starts from V-JEPA 2. The size follows `init.source`,
which can be any ViT or ViViT.
"""

from ml_collections import ConfigDict

from vidjax.augment import Augment
from vidjax.config import Variants, bind
from vidjax.data import VideoClips
from vidjax.tasks import AttentiveClassification, Classification, MultiLabelClassification, Regression
from vidjax.training import optimisers, schedules
from vidjax.training.experiment import Experiment
from vivit_jax import ViViT, convert
from vivit_jax.recipe import FAST, IMAGENET_21K_VITS, MODELS

_SIZES: Variants = {
    "Ti": {"init.source": "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"},
    "S": {"init.source": "timm/vit_small_patch16_224.augreg_in21k_ft_in1k", "learning_rate": 1e-4},
    "B": {"init.source": "google/vit-base-patch16-224", "learning_rate": 1e-4},
    "L": {"init.source": IMAGENET_21K_VITS["L"], "learning_rate": 5e-5},
    "H": {"init.source": IMAGENET_21K_VITS["H"], "learning_rate": 5e-5, "inputs.crop_size": 112},
}
_PROBE: dict[str, object] = {"frozen": ("backbone",), "learning_rate": 3e-3}

VARIANTS: Variants = {
    **FAST,
    **MODELS,
    "factorised_dot_product": {**MODELS["factorised_dot_product"], **_SIZES["S"]},  # Ti has three heads.
    **_SIZES,
    "full_size": {"inputs.num_frames": 32, "inputs.stride": 2, "inputs.crop_size": 224},
    "multi_label": {"task": bind(MultiLabelClassification)},
    "linear_probe": _PROBE,
    "attentive_probe": {**_PROBE, "task": bind(AttentiveClassification)},
    "regression": {"task": bind(Regression)},
    "dinov2": {"init.source": "facebook/dinov2-small", "learning_rate": 5e-5, "inputs.crop_size": 98},
    "best": {
        "init.source": "facebook/vjepa2-vitl-fpc64-256",
        "inputs.crop_size": 256,
        "inputs.stride": 3,  # The checkpoint's own spacing would make a clip four seconds long.
        "learning_rate": 1e-4,
        "layer_decay": 0.9,
        "remat": True,
    },
    # See docs/recipes.md.
    "layer_decay": {"layer_decay": 0.75},
    "ema": {"ema_decay": 0.999},
    "lora": {"lora_rank": 8, "learning_rate": 1e-3},
    "early_stopping": {"early_stopping_patience": 5},
}


def get_config() -> ConfigDict:
    return bind(
        Experiment,
        inputs=bind(
            VideoClips, num_frames=16, stride=3, crop_size=96, resize_ratio=1.0, scale_jitter=(1.0, 1.25)
        ),
        backbone=bind(ViViT),
        init=bind(convert, source=_SIZES["Ti"]["init.source"]),
        task=bind(Classification, label_smoothing=0.1),
        augment=bind(Augment),
        optimiser=bind(optimisers.adamw),
        schedule=bind(schedules.cosine, warmup_epochs=10, max_warmup_share=0.1),
        batch_size=8,
        learning_rate=2e-4,
        num_epochs=15,
        min_steps=200,
        checkpoint_every=100,
    )
