"""R3D through XLA's real CUDA compiler, with no GPU. `make test-compile` runs it."""

import jax
import jax.numpy as jnp
import pytest

from cvrl_jax import R3D
from tests.compiler import needs_compiler
from tests.test_gpu_kernels import CUDNN_CONVOLUTION, compiled_gradient
from vidjax.model.blueprint import Blueprint

pytestmark = [pytest.mark.compiler, needs_compiler]


def test_r3d_trains_on_each_devices_own_clips_without_3d_convolutions_or_scatters():
    shape = (8, 32, 32, 3)
    blueprint = Blueprint(lambda rngs: R3D(input_shape=shape, depth=14, stem_width=8, rngs=rngs))

    def features(clips):
        weights = {
            name: jnp.full(array.shape, clips.mean(), array.dtype) for name, array in blueprint.shapes.items()
        }
        return blueprint.assemble(weights, jax.random.key(0))(clips)

    program = compiled_gradient(features, [(4, *shape)], num_devices=2)
    assert CUDNN_CONVOLUTION["bfloat16"] in program
    for unwanted in ("all-gather", "all-to-all", " scatter(", "dim_labels=bf012", "dim_labels=b012f"):
        assert unwanted not in program
