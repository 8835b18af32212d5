"""What the MorphMLP configs share."""

from ml_collections import ConfigDict

from morphmlp_jax import MorphMLP, convert
from morphmlp_jax.converting.official_layout import VIDEO_MEAN, VIDEO_STD
from vidjax.augment import Augment
from vidjax.config import Variants, bind, override
from vidjax.data import VideoClips
from vidjax.tasks import Classification
from vidjax.training import optimisers, schedules
from vidjax.training.experiment import Experiment

LAPTOP_SIZE = {"depths": (1, 1, 2, 1), "widths": (32, 64, 96, 128), "chunk_lengths": (4, 8, 8, 4)}

SPATIAL_ABLATIONS: Variants = {
    "sum": {"backbone.combination": "sum"},
    "no_vertical": {"backbone.branches": ("horizontal", "channel")},
    "no_horizontal": {"backbone.branches": ("vertical", "channel")},
    "no_channel": {"backbone.branches": ("vertical", "horizontal")},
    "channel_only": {"backbone.branches": ("channel",)},
    "chunks_short": {"backbone.chunk_lengths": (7, 7, 7, 7)},
    "chunks_constant": {"backbone.chunk_lengths": (14, 14, 14, 49)},
    "convolution_free": {"backbone.embedding": "linear"},
}
TEMPORAL_ABLATIONS: Variants = {
    "parallel": {"backbone.wiring": "parallel"},
    "time_space": {"backbone.wiring": "time_space"},
    "space_time": {"backbone.wiring": "space_time"},
    "no_time": {"backbone.temporal": False},
    "official_init": {"backbone.temporal_init": "official"},
}


def strong_augment(*, flip: bool, operations: int, magnitude: float) -> ConfigDict:
    return bind(
        Augment,
        flip=flip,
        randaugment_operations=operations,
        randaugment_magnitude=magnitude,
        randaugment_geometric=True,
        randaugment_increasing=True,
        erasing=0.25,
        mixup_alpha=0.8,
        cutmix_alpha=1.0,
    )


def video_recipe(overrides: dict[str, object]) -> ConfigDict:
    """The official recipe: from an ImageNet model, on 64 videos a step, each sampled twice."""
    config = bind(
        Experiment,
        allow_duplicates=True,
        inputs=bind(VideoClips, num_frames=16, crop_area=(0.08, 1.0), mean=VIDEO_MEAN, std=VIDEO_STD),
        backbone=bind(MorphMLP),
        init=bind(convert),
        task=bind(Classification, label_smoothing=0.1),
        augment=strong_augment(flip=True, operations=4, magnitude=7),
        optimiser=bind(optimisers.adamw, weight_decay=0.05),
        schedule=bind(schedules.cosine),
        batch_size=128,
        repeats=2,
        num_epochs=60,
        clip_norm=20.0,
        log_every=100,
    )
    return override(config, overrides)


def something_something_recipe() -> ConfigDict:
    """Segments, three crops of one clip, and no flips: many classes name a direction."""
    return video_recipe(
        {
            "inputs.frame_sampling": "segments",
            "inputs.source_fps": 12.0,
            "inputs.resize_ratio": 1.0,
            "inputs.num_clips": 1,
            "inputs.num_crops": 3,
            "backbone.stochastic_depth": 0.3,
            "augment.flip": False,
            "learning_rate": 4e-4,
            "schedule.warmup_epochs": 5,
            "schedule.final_share": 1e-6 / 4e-4,
        }
    )
