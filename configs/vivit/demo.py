"""A tiny ViViT, trained from scratch with no download. `make demo` runs it on generated clips.

    python -m vidjax.data.synthetic motion
    vidjax train --config vivit/demo --data motion --workdir runs/demo

The first command writes the clips. Real videos need a pretrained model, such as `vivit/finetune`.
"""

from ml_collections import ConfigDict

from vidjax.augment import Augment
from vidjax.config import Variants, bind
from vidjax.data import VideoClips
from vidjax.tasks import Classification
from vidjax.training import optimisers, schedules
from vidjax.training.experiment import Experiment
from vivit_jax import ViViT
from vivit_jax.recipe import MODELS

VARIANTS: Variants = MODELS


def get_config() -> ConfigDict:
    return bind(
        Experiment,
        inputs=bind(
            VideoClips,
            num_frames=8,
            stride=2,
            crop_size=32,
            resize_ratio=1.0,
            scale_jitter=(1.0, 1.2),
            num_crops=1,
        ),
        backbone=bind(ViViT, width=64, depth=2, num_heads=4, mlp_width=128, tubelet_size=(4, 8, 8)),
        task=bind(Classification),
        augment=bind(Augment),
        optimiser=bind(optimisers.adamw),
        schedule=bind(schedules.cosine, warmup_epochs=5, max_warmup_share=0.1),
        batch_size=16,
        learning_rate=2e-3,
        num_epochs=60,
        checkpoint_every=200,
    )
