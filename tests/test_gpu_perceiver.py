"""The Perceiver through XLA's real CUDA compiler, with no GPU. `make test-compile` runs it."""

import re

import jax
import jax.numpy as jnp
import pytest

from perceiver_jax import Patches, Perceiver
from tests.compiler import needs_compiler
from vidjax.hardware import ACCELERATORS
from vidjax.model.blueprint import Blueprint
from vidjax.model.calls import Call
from vidjax.parallel import sharding
from vidjax.workflows.absent_devices import absent_mesh
from vidjax.workflows.compiling import compile_without_device

pytestmark = [pytest.mark.compiler, needs_compiler]


def gradient_on_two_devices(shape):
    sizes = {"num_cross_attends": 1, "num_towers": 0}
    blueprint = Blueprint(
        lambda rngs: Perceiver(input_shape=shape, modality=Call(Patches), **sizes, rngs=rngs)
    )

    with absent_mesh(ACCELERATORS["h100"], 2) as mesh, jax.default_matmul_precision("default"):

        def loss(weights, clips):
            with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
                model = blueprint.assemble(weights, compute_dtype=jnp.bfloat16)
                return model(clips).astype(jnp.float32).sum()

        clips = jax.ShapeDtypeStruct((2, *shape), jnp.float32, sharding=sharding.batch_sharding(mesh))
        lowered = jax.jit(jax.grad(loss)).lower(blueprint.shapes, clips)
        compiled, _ = compile_without_device(lowered, ACCELERATORS["h100"])
    return compiled


def test_each_device_attends_to_its_own_image_and_stores_no_scores():
    text = gradient_on_two_devices((224, 224, 3)).as_text()
    assert len(re.findall(r'custom_call_target="__cudnn\$fmhaSoftmax', text)) == 2  # Forward and backward.
    assert "all-gather" not in text
    assert not re.search(r"512,(56,896|50176)\]", text)


def test_each_device_trains_on_two_million_inputs_in_little_memory():
    compiled = gradient_on_two_devices((32, 256, 256, 3))
    assert compiled.memory_analysis().temp_size_in_bytes < 1e9  # All the scores would take 4 GB.
    assert "all-gather" not in compiled.as_text()
    assert re.search(r"bf16\[(1,)?512,65536\]", compiled.as_text())  # One frame's attention weights.
