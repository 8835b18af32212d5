"""What the Perceiver configs share."""

from ml_collections import ConfigDict

from perceiver_jax import Perceiver
from vidjax.config import bind, override
from vidjax.tasks import Classification
from vidjax.training import optimisers, schedules
from vidjax.training.experiment import Experiment

# The released recipe decays everything but biases and norms.
_DECAYED = ("*/kernel", "*/latents", "*/query", "*/table", "*/embeddings/*")


def paper_recipe(inputs: ConfigDict, modality: ConfigDict, overrides: dict[str, object]) -> ConfigDict:
    """The paper's ImageNet recipe, LAMB with step decay. The rest is from Perceiver IO's released recipe."""
    config = bind(
        Experiment,
        allow_duplicates=True,
        inputs=inputs,
        backbone=bind(Perceiver, modality=modality),
        task=bind(Classification),
        optimiser=bind(optimisers.lamb, weight_decay=0.1, decayed=_DECAYED),
        schedule=bind(schedules.step_decay, warmup_epochs=0, milestones=(84 / 120, 102 / 120, 114 / 120)),
        batch_size=1024,
        learning_rate=0.004,
        num_epochs=120,
        clip_norm=10.0,
        log_every=100,
    )
    return override(config, overrides)


def laptop_recipe(inputs: ConfigDict, modality: ConfigDict, overrides: dict[str, object]) -> ConfigDict:
    """A Perceiver of under half a million parameters, from scratch with AdamW."""
    config = bind(
        Experiment,
        inputs=inputs,
        backbone=bind(
            Perceiver,
            modality=modality,
            num_latents=16,
            width=96,
            num_cross_attends=2,
            num_towers=2,
            tower_depth=1,
            num_heads=4,
            cross_heads=2,
            cross_width=96,
            widening=2,
            tower_sharing="none",
        ),
        task=bind(Classification, label_smoothing=0.1),
        optimiser=bind(optimisers.adamw),
        schedule=bind(schedules.cosine, warmup_epochs=5, max_warmup_share=0.1),
        batch_size=32,
        learning_rate=1e-3,
        num_epochs=40,
        min_steps=600,
        checkpoint_every=500,
    )
    return override(config, overrides)
