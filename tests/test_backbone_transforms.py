"""JAX's transforms and Flax's tools on the Perceiver, MorphMLP and R3D."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from cvrl_jax import R3D
from morphmlp_jax import MorphMLP
from perceiver_jax import Patches, Perceiver
from vidjax import UserError
from vidjax.model.blueprint import Blueprint
from vidjax.model.calls import Call

SHAPE = (2, 8, 8, 3)
CLIPS = np.random.default_rng(0).normal(size=(2, *SHAPE)).astype(np.float32)
BACKBONES = {
    "perceiver": Call(
        Perceiver,
        {
            "modality": Call(Patches, {"patch_size": (1, 4, 4), "num_bands": 2}),
            "num_latents": 3,
            "width": 8,
            "num_cross_attends": 2,
            "num_towers": 2,
            "tower_depth": 1,
            "num_heads": 2,
            "cross_sharing": "all",
        },
    ),
    "morphmlp": Call(MorphMLP, {"depths": (1,) * 4, "widths": (8,) * 4, "chunk_lengths": (2,) * 4}),
    "r3d": Call(R3D, {"depth": 14, "stem_width": 2}),
}


def blueprint(name, **arguments):
    return Blueprint(lambda rngs: BACKBONES[name](input_shape=SHAPE, **arguments, rngs=rngs))


def build(name, **arguments):
    plan = blueprint(name, **arguments)
    rng = np.random.default_rng(0)
    weights = {}
    for path, array in plan.shapes.items():
        mean = 1.0 if path.endswith(("scale", "variance")) else 0.0
        weights[path] = jnp.asarray(mean + rng.uniform(-0.3, 0.3, array.shape), jnp.float32)
    return plan.assemble(weights)


@pytest.mark.slow
@pytest.mark.parametrize("name", BACKBONES)
def test_jvp_hessian_and_vmap_agree_with_the_gradient(name):
    model = build(name)

    def loss(gains):
        return jnp.sin(model(CLIPS * gains)).sum()

    gains = jnp.ones(3)
    step = 1e-3
    nearby = gains + step * jnp.array([[0, 0, 0], [1, 0, 0], [-1, 0, 0]])
    gradient, above, below = jax.jit(jax.vmap(jax.grad(loss)))(nearby)
    _, derivative = jax.jit(lambda gains: jax.jvp(loss, (gains,), (gains,)))(gains)
    hessian = jax.jit(jax.hessian(loss))(gains)

    np.testing.assert_allclose(derivative, gradient.sum(), rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(hessian, hessian.T, rtol=1e-3, atol=1e-5)
    if name != "r3d":  # The gradient of a ReLU network jumps, so its differences are not the Hessian.
        np.testing.assert_allclose(hessian[0], (above - below) / (2 * step), rtol=0.02, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "rate"), [("perceiver", {"dropout": 0.1}), ("morphmlp", {"stochastic_depth": 0.1})]
)
def test_training_mode_asks_for_a_key(name, rate):
    model = build(name, **rate)
    model.train()
    with pytest.raises(UserError, match="need a random key"):
        model(CLIPS)


def test_each_round_of_the_perceiver_can_be_captured():
    model = build("perceiver")
    capture = nnx.capture(model, nnx.Intermediate, method_outputs=nnx.Intermediate)
    features, captured = capture(CLIPS)
    first, second = captured["cross_attends"][0]["mlp"]["__call__"].get_value()
    assert first.shape == second.shape == (2, 3, 8)
    assert not np.allclose(first, second)
    np.testing.assert_allclose(features, model(CLIPS), atol=1e-5)


def test_morphmlp_takes_an_mlp_ratio_for_each_stage():
    def hidden_widths(mlp_ratio):
        shapes = blueprint("morphmlp", mlp_ratio=mlp_ratio).shapes
        return [shapes[f"stages/{stage}/stacked/mlp/hidden/bias"].shape[-1] for stage in range(4)]

    assert hidden_widths(2) == [16, 16, 16, 16]
    assert hidden_widths((4, 3, 2, 1)) == [32, 24, 16, 8]
    for wrong in (0, (3, 3), (3, 3, 0, 3)):
        with pytest.raises(UserError, match="mlp_ratio"):
            hidden_widths(wrong)
