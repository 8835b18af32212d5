"""Prints facts about a step on eight simulated devices, which need a process of their own."""

import json
import re

import jax
import numpy as np

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 8)

from tests.test_train_step import Plain  # noqa: E402
from vidjax.config import bind, load_config  # noqa: E402
from vidjax.parallel import sharding  # noqa: E402
from vidjax.training.experiment import Experiment  # noqa: E402

mesh = sharding.make_mesh(fsdp=8)
levels = np.arange(0, 240, 15, dtype=np.uint8)
inputs = np.broadcast_to(levels.reshape(16, 1, 1, 1, 1), (16, 8, 64, 64, 3))
batch = sharding.to_global({"inputs": inputs, "targets": np.eye(2, dtype="f")[np.arange(16) % 2]}, mesh)


def start(**overrides):
    experiment = Experiment.from_config(load_config("vivit/demo", {"inputs.crop_size": 64, **overrides}))
    learner = experiment.learner(experiment.starting_point(("a", "b"))[0], 16)
    return learner.jit_step(mesh), learner.initial_state(mesh)


step, state = start(**{"backbone.width": 128})
program = step.lower(state, batch).compile().as_text()
leaves = jax.tree.leaves(step(state, batch)[0])
step, state = start(backbone=bind(Plain))
facts = {
    "share_on_a_device": sum(leaf.addressable_shards[0].data.nbytes for leaf in leaves)
    / sum(leaf.nbytes for leaf in leaves),
    "gathered": re.findall(r"= (\S+) all-(?:gather|to-all)", program),
    "batch_norm_mean": float(step(state, batch)[0].weights["backbone/norm/mean"][0]),
    "global_mean": 0.5 * float(np.mean(levels / 127.5 - 1)),
}
print(json.dumps(facts))
