"""Prints how the image parts' gradient on eight simulated devices compares with that on one."""

import json

import jax
import numpy as np

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 8)

from tests.image_part_models import CLIP_SHAPE, blueprint, features  # noqa: E402
from vidjax.parallel import sharding  # noqa: E402

rng = np.random.default_rng(0)
weights = {name: np.float32(rng.normal(0, 0.2, array.shape)) for name, array in blueprint.shapes.items()}
clips = np.float32(rng.normal(size=(8, *CLIP_SHAPE)))
gradient = jax.grad(lambda weights, clips: (features(weights, clips) ** 2).mean())
expected = jax.jit(gradient)(weights, clips)

mesh = sharding.make_mesh(fsdp=8)
placement = sharding.state_shardings(blueprint.shapes, mesh)
with jax.set_mesh(mesh):
    sharded = jax.jit(
        gradient, in_shardings=(placement, sharding.batch_sharding(mesh)), out_shardings=placement
    )
    actual = sharded(weights, clips)

facts = {
    "fraction_on_a_device": sharding.bytes_on_each_device(actual) / sharding.num_bytes(actual),
    "difference": max(
        float(np.abs(np.asarray(actual[name]) - np.asarray(expected[name])).max()) for name in weights
    ),
    "untrained": [name for name in weights if not np.asarray(actual[name]).any()],
}
print(json.dumps(facts))
