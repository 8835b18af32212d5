"""Each family's train step, with its paper's augmentation, gives on a GPU what it gives on a CPU."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, Mesh

from benchmarks.kernel_times import random_batch
from vidjax.config import load_config
from vidjax.hardware import cuda_capability
from vidjax.layers.batch_axis import MESH_AXES
from vidjax.layers.kernels.token_means import weighted_token_means
from vidjax.parallel import sharding
from vidjax.training.experiment import Experiment
from vidjax.training.planning import describe_without_data

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.optimised,
    pytest.mark.skipif(cuda_capability() < 8, reason="needs an NVIDIA GPU from Ampere on"),
]

# Small, but with the shapes that choose a GPU's kernels: 145 tokens for cuDNN, and 128 latents.
SMALL = {
    "vivit/kinetics400": {
        "backbone.width": 128,
        "backbone.depth": 3,
        "backbone.num_heads": 2,
        "backbone.mlp_width": 256,
        "inputs.num_frames": 8,
        "inputs.crop_size": 96,
    },
    "perceiver/imagenet": {
        "backbone.num_latents": 128,
        "backbone.width": 512,
        "backbone.tower_depth": 1,
        "backbone.num_towers": 2,
        "backbone.num_cross_attends": 2,
        "inputs.crop_size": 64,
    },
    "morphmlp/kinetics400": {
        "backbone.depths": (1, 1, 1, 1),
        "backbone.chunk_lengths": (4, 8, 8, 4),
        "inputs.crop_size": 64,
    },
    "cvrl/pretrain_kinetics400": {
        "backbone.blocks": (1, 1, 1, 1),
        "inputs.num_frames": 8,
        "inputs.crop_size": 64,
        "inputs.view_size": None,
    },
}


@functools.cache
def learner_and_weights(config):
    experiment = Experiment.from_config(load_config(config, {"init": None, **SMALL[config]}))
    learner = experiment.learner(describe_without_data(experiment, None), 1000)
    with jax.default_device(jax.devices("cpu")[0]):
        weights = learner.blueprint.complete({})
    # A layer that starts at zero would hide the gradients of all those before it.
    rng = np.random.default_rng(0)
    weights = {
        name: np.asarray(array) + rng.normal(0, 0.02, array.shape).astype(np.float32)
        for name, array in weights.items()
    }
    # After one step, the momentum is the gradient.
    return dataclasses.replace(learner, optimiser=optax.trace(0.9), clip_norm=None), weights


@functools.cache
def loss_and_gradient(config, platform, dtype):
    learner, weights = learner_and_weights(config)
    learner = dataclasses.replace(learner, dtype=dtype)
    mesh = Mesh(np.array([jax.devices(platform)[:1]]), MESH_AXES, axis_types=(AxisType.Auto,) * 2)
    batch = jax.device_put(random_batch(learner, 8), sharding.batch_sharding(mesh))
    with jax.default_matmul_precision(None):
        state, metrics = learner.jit_step(mesh)(learner.initial_state(mesh, weights), batch)
    gradient = np.concatenate([np.ravel(array) for array in jax.tree.leaves(state.optimiser)])
    return float(metrics["loss"]), gradient


def distance(gradient, expected):
    return np.linalg.norm(gradient - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("config", SMALL)
def test_float32(config):
    loss, gradient = loss_and_gradient(config, "gpu", jnp.float32)
    expected_loss, expected = loss_and_gradient(config, "cpu", jnp.float32)
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    assert distance(gradient, expected) < 1e-2


@pytest.mark.parametrize("config", SMALL)
def test_bfloat16_rounds_no_worse_than_on_a_cpu(config):
    loss, gradient = loss_and_gradient(config, "gpu", jnp.bfloat16)
    expected_loss, expected = loss_and_gradient(config, "cpu", jnp.float32)
    _, rounded = loss_and_gradient(config, "cpu", jnp.bfloat16)
    assert loss == pytest.approx(expected_loss, rel=2e-2)
    assert distance(gradient, expected) < 2 * distance(rounded, expected)


def test_cudnns_token_means_and_their_gradients():
    rng = np.random.default_rng(0)
    query, tokens = (rng.normal(0, 0.5, (2, length, 3, 64)).astype(jnp.bfloat16) for length in (128, 896))

    def with_gradients(function, *arrays):
        outputs, backward = jax.vjp(function, *arrays)
        return *outputs, *backward(tuple(jnp.cos(output) for output in outputs))

    def textbook(query, tokens):
        scores = jnp.einsum("bnhd,bmhd->bnhm", query, tokens, precision="highest")
        means = jnp.einsum("bnhm,bmhd->bnhd", jax.nn.softmax(scores), tokens, precision="highest")
        return means, jax.nn.logsumexp(scores, axis=-1)

    fused = jax.jit(functools.partial(with_gradients, weighted_token_means))
    assert "cudnn" in fused.lower(query, tokens).as_text()
    exact = with_gradients(textbook, query.astype(np.float32), tokens.astype(np.float32))
    for actual, expected in zip(fused(query, tokens), exact, strict=True):
        assert distance(np.asarray(actual, np.float32), expected) < 1e-2
