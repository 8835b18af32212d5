"""Float32 means float32: left to themselves, GPUs multiply it as TF32 and TPUs as bfloat16.

These read the programs that are lowered for a GPU, with JAX's own default precision in force.
"""

import re

import jax
import jax.numpy as jnp
import pytest
from flax import nnx

from tests.support import REFERENCE, save_random_model
from vidjax.config import load_config
from vidjax.evaluation.forward import jit_forward
from vidjax.model.calls import Call
from vidjax.model.description import Description
from vidjax.parallel import sharding
from vidjax.training.experiment import Experiment
from vidjax.training.planning import describe_without_data
from vivit_jax import from_pretrained

CONFIGS = [
    "vivit/finetune",
    *(
        pytest.param(name, marks=pytest.mark.slow)
        for name in (
            "vivit/kinetics400:factorised_dot_product",
            "morphmlp/small",
            "morphmlp/segmentation_small",
            "cvrl/pretrain_small",
            "perceiver/video_small",
            "perceiver/audio_small",
            "perceiver/points_small",
            "perceiver/imagenet",
        )
    ),
]


class FlaxBackbone(nnx.Module):
    """A user's backbone, which says nothing of precision."""

    width = 8

    def __init__(self, *, input_shape, rngs):
        self.layer = nnx.Linear(input_shape[-1], self.width, rngs=rngs)

    def __call__(self, clips, *, key=None):
        return self.layer(clips).mean((1, 2, 3))


@pytest.fixture(autouse=True)
def default_precision():
    """The other tests ask for the highest precision, which would hide what these look for."""
    with jax.default_matmul_precision(None):
        yield


def lowered_for_gpu(function, *arguments):
    return function.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


def matmuls(program, dtype):
    """The lines of the matmuls and convolutions whose operands both have that dtype."""
    operands = rf": \(tensor<[\dx?]*{dtype}>, tensor<[\dx?]*{dtype}>\)"
    return re.findall(rf"stablehlo\.(?:dot_general|convolution).*{operands}", program)


def assert_float32_is_not_rounded(program):
    assert matmuls(program, "f32")
    assert [line for line in matmuls(program, "f32") if line.count("HIGHEST") != 2] == []


def train_step(experiment, description, keep=lambda state, metrics: (state, metrics)):
    """What the outputs that `keep` picks do not depend on is left out of the program."""
    learner, mesh = experiment.learner(description, 1000), sharding.abstract_mesh(1, 1)
    batch = learner.batch_shapes(experiment.batch_size)
    step = jax.jit(lambda state, batch: keep(*learner.jit_step(mesh)(state, batch)))
    return lowered_for_gpu(step, learner.sharded_shapes(mesh), batch)


def experiment_of(name, precision="float32"):
    return Experiment.from_config(load_config(name, {"init": None, "precision": precision, "batch_size": 2}))


@pytest.mark.parametrize("name", CONFIGS)
def test_a_float32_train_step(name):
    experiment = experiment_of(name)
    program = train_step(experiment, describe_without_data(experiment))
    assert_float32_is_not_rounded(program)
    assert not matmuls(program, "bf16")


@pytest.mark.parametrize("name", CONFIGS)
def test_the_float32_parts_of_a_bfloat16_train_step(name):
    experiment = experiment_of(name, "bfloat16")
    # Up to the loss: the gradient of bfloat16 attention scores has float32 operands, and may round them.
    program = train_step(experiment, describe_without_data(experiment), lambda _, metrics: metrics["loss"])
    assert_float32_is_not_rounded(program)
    assert any("DEFAULT" in line for line in matmuls(program, "bf16"))


@pytest.mark.parametrize("name", CONFIGS)
def test_a_module_called_directly(name):
    description = describe_without_data(experiment_of(name))
    inputs, blueprint = description.inputs, description.blueprint

    def forward(weights, views):
        return blueprint.assemble(weights)(inputs.normalise(inputs.to_float(views), jnp.float32))

    views = jax.ShapeDtypeStruct((2, *inputs.host_shape), inputs.host_dtype)
    assert_float32_is_not_rounded(lowered_for_gpu(jax.jit(forward), blueprint.shapes, views))


def test_a_module_from_pretrained():
    graph, state = nnx.split(model := from_pretrained(REFERENCE / "vivit" / "hf_vivit"))
    clips = jax.ShapeDtypeStruct((1, *model.backbone.input_shape), jnp.float32)
    forward = jax.jit(lambda state, clips: nnx.merge(graph, state)(clips))
    assert_float32_is_not_rounded(lowered_for_gpu(forward, state, clips))


def test_a_users_own_layers_in_training_and_evaluation():
    experiment = experiment_of("vivit/demo")
    description = Description(experiment.inputs, Call(FlaxBackbone, {}), experiment.task, ("a", "b"))
    assert_float32_is_not_rounded(train_step(experiment, description))

    forward = jit_forward(description, sharding.make_mesh(1), jnp.float32)
    views = jax.ShapeDtypeStruct((8, *description.inputs.host_shape), jnp.uint8)
    assert_float32_is_not_rounded(lowered_for_gpu(forward, description.blueprint.shapes, views))


def test_exported_stablehlo(tmp_path):
    save_random_model("vivit/demo", tmp_path / "model").export(tmp_path / "program.mlir")
    assert_float32_is_not_rounded((tmp_path / "program.mlir").read_text())
