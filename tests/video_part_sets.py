"""Config fields that, between them, use every video part. Run alone, it steps each on eight devices."""

import json

import jax
import numpy as np

import vivit_jax
from vidjax.config import bind, load_config

SMALL = {
    "backbone.width": 16,
    "backbone.mlp_width": 16,
    "backbone.num_heads": 2,
    "backbone.depth": 1,
    "inputs.num_frames": 4,
    "inputs.crop_size": 16,
}
PART_SETS = {
    "attentive": {
        "backbone.attention": vivit_jax.VideoRotaryAttention,
        "backbone.positions": vivit_jax.Positions,
        "backbone.pooling": bind(vivit_jax.AttentivePool, depth=1),
    },
    "mean_then_norm": {
        "backbone.positions": vivit_jax.FlatSinePositions,
        "backbone.pooling": bind(vivit_jax.MeanThenNormPool, norm_epsilon=1e-5),
    },
    "first_patch": {"backbone.pooling": vivit_jax.FirstPatchPool},
}


def facts_of_steps(parts):
    """Three steps, because the learning rate and the head both start at zero."""
    from vidjax.parallel import sharding
    from vidjax.training.experiment import Experiment

    mesh = sharding.make_mesh(fsdp=8)
    fields = SMALL | parts | {"backbone.width": 256, "backbone.mlp_width": 256}
    experiment = Experiment.from_config(load_config("vivit/demo", fields))
    learner = experiment.learner(experiment.starting_point(("a", "b"))[0], 16)
    inputs = np.random.default_rng(0).integers(256, size=(16, 4, 16, 16, 3), dtype=np.uint8)
    batch = sharding.to_global({"inputs": inputs, "targets": np.eye(2, dtype="f")[np.arange(16) % 2]}, mesh)
    state = learner.initial_state(mesh)
    before = {name: np.array(weight) for name, weight in state.weights.items()}
    step = learner.jit_step(mesh)
    for _ in range(3):
        state = step(state, batch)[0]
    weights = state.weights
    return {
        "finite": all(np.isfinite(weight).all() for weight in weights.values()),
        "unchanged": [name for name, weight in weights.items() if np.array_equal(weight, before[name])],
        "fraction_on_a_device": sum(weight.addressable_shards[0].data.nbytes for weight in weights.values())
        / sum(weight.nbytes for weight in weights.values()),
    }


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 8)
    jax.config.update("jax_disable_most_optimizations", True)
    print(json.dumps({name: facts_of_steps(parts) for name, parts in PART_SETS.items()}))
