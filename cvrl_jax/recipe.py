"""What the CVRL configs share."""

from ml_collections import ConfigDict

from cvrl_jax import R3D, ClipPairs, Contrastive, PairAugment, convert
from cvrl_jax.converting.layouts import UNIT_MEAN, UNIT_STD
from cvrl_jax.pairs import GAP_DISTRIBUTIONS
from vidjax.augment import Augment
from vidjax.config import Sweeps, Variants, bind, override
from vidjax.data import VideoClips
from vidjax.tasks import Classification
from vidjax.training import optimisers, schedules
from vidjax.training.experiment import Experiment

LAPTOP_CLIPS = {"num_frames": 8, "stride": 2, "crop_size": 32, "resize_ratio": 1.0}
LAPTOP_SIZE = {"depth": 14, "stem_width": 16}

SIZES: Variants = {
    "r3d101": {"backbone.depth": 101},
    "r3d152_2x": {"backbone.depth": 152, "backbone.stem_width": 128},
}
INTERVALS: Variants = {name: {"inputs.interval": name} for name in GAP_DISTRIBUTIONS if name != "none"}
AUGMENTATIONS: Variants = {
    "temporal_only": {"inputs.crops": "centre", "augment": None},
    "spatial_only": {"inputs.interval": "none"},
    "per_frame": {"inputs.crops": "each_frame", "augment.consistent": False},
    # The paper's algorithm, where the official code treats the two clips differently.
    "symmetric": {"augment.blur": (1.0, 1.0), "augment.solarise": (0.0, 0.0)},
}
LINEAR: dict[str, object] = {"frozen": ("backbone",), "task.normalise_features": True}
FROM_SCRATCH: dict[str, object] = {"init": None, "inputs.mean": UNIT_MEAN, "inputs.std": UNIT_STD}
# What labelled training can start from, other than a pretrained run.
BASELINES: Variants = {"imagenet_inflated": {"init.source": "timm/resnet50.a1_in1k"}, "scratch": FROM_SCRATCH}
TRANSFER: dict[str, object] = {"batch_size": 128, "learning_rate": 0.16, "num_epochs": 50}
TRANSFER_VARIANTS: Variants = {"linear": {**LINEAR, "learning_rate": 0.8, "num_epochs": 100}, **BASELINES}
TRANSFER_SWEEPS: Sweeps = {"splits": [f"data.fold={fold}" for fold in (1, 2, 3)]}


def pretraining_recipe(overrides: dict[str, object]) -> ConfigDict:
    config = bind(
        Experiment,
        allow_duplicates=True,
        inputs=bind(ClipPairs, mean=UNIT_MEAN, std=UNIT_STD),
        backbone=bind(R3D),
        task=bind(Contrastive),
        augment=bind(PairAugment),
        optimiser=bind(optimisers.sgd, weight_decay=1e-6),
        schedule=bind(schedules.cosine, warmup_epochs=5, from_start=True),
        batch_size=1024,
        # The paper's rate. The official code sums the gradient over its devices, and does not say how many it
        # had. Ours is the same on any number, so to match an official run on R devices, multiply this by R.
        learning_rate=0.32,
        num_epochs=200,
        clip_norm=None,
        log_every=100,
    )
    return override(config, overrides)


def labelled_recipe(overrides: dict[str, object]) -> ConfigDict:
    """32 frames from a checkpoint, by momentum SGD, scored on 10 clips times 3 crops of 256 pixels."""
    inputs = bind(
        VideoClips,
        num_frames=32,
        crop_area=(0.3, 1.0),
        crop_aspect=(0.5, 2.0),
        crop_rule="tensorflow",
        view_size=256,
        resize_ratio=1.0,
        num_clips=10,
        num_crops=3,
    )
    config = bind(
        Experiment,
        allow_duplicates=True,
        inputs=inputs,
        backbone=bind(R3D),
        init=bind(convert),
        task=bind(Classification, view_mean="probabilities"),
        augment=bind(Augment, flip=True),
        optimiser=bind(optimisers.sgd),
        schedule=bind(schedules.cosine, warmup_epochs=0, from_start=True),
        batch_size=1024,
        clip_norm=None,
        log_every=100,
    )
    return override(config, overrides)


def laptop_recipe(overrides: dict[str, object]) -> ConfigDict:
    """Labelled training from `cvrl/pretrain_small`, on its clips. No flips: a class may name a direction."""
    config = bind(
        Experiment,
        inputs=bind(VideoClips, **LAPTOP_CLIPS, scale_jitter=(1.0, 1.25)),
        backbone=bind(R3D),
        init=bind(convert),
        task=bind(Classification),
        augment=bind(Augment),
        optimiser=bind(optimisers.adamw, weight_decay=0.0),
        schedule=bind(schedules.cosine, warmup_epochs=5, max_warmup_share=0.1),
        batch_size=32,
        num_epochs=15,
        min_steps=300,
        checkpoint_every=200,
    )
    return override(config, overrides)
