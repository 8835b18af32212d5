import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from tests.support import TINY, assert_close
from vidjax import UserError
from vidjax.config import bind, load_config
from vidjax.parallel import sharding
from vidjax.training import optimisers, schedules
from vidjax.training.experiment import Experiment

RNG = np.random.default_rng(0)
BATCH = {
    "inputs": RNG.integers(256, size=(8, 8, 16, 16, 3), dtype=np.uint8),
    "targets": np.eye(2, dtype="f")[np.arange(8) % 2],
}
BLOCKS = "backbone/encoder/blocks/stacked/mlp/out/kernel"


def run_steps(count=3, **overrides):
    """The weights before and after, and the last metrics."""
    experiment = Experiment.from_config(
        load_config("vivit/demo", TINY | {"schedule.warmup_epochs": 0} | overrides)
    )
    learner, mesh = experiment.learner(experiment.starting_point(("a", "b"))[0], 8), sharding.make_mesh(1)
    state, step = learner.initial_state(mesh), learner.jit_step(mesh)
    before = jax.tree.map(np.array, state.weights)
    for _ in range(count):
        donated, (state, metrics) = state, step(state, sharding.to_global(BATCH, mesh))
    assert donated.weights[BLOCKS].is_deleted()
    return before, jax.device_get(state.weights), metrics


def test_accumulation_equals_the_whole_batch():
    sgd = {"optimiser": bind(optimisers.sgd), "learning_rate": 0.1}
    (_, weights, metrics), (_, accumulated, mean_metrics) = (
        run_steps(**sgd),
        run_steps(**sgd, accumulation_steps=4),
    )
    chex.assert_trees_all_close(weights, accumulated, rtol=0, atol=1e-6)
    assert_close(metrics["loss"], mean_metrics["loss"], 1e-6)


def test_clipping_bounds_the_step():
    before, after, metrics = run_steps(1, optimiser=bind(optimisers.sgd), learning_rate=0.5, clip_norm=1e-3)
    assert metrics["gradient_norm"] > 1e-2
    assert optax.tree.norm(optax.tree.sub(after, before)) == pytest.approx(0.5e-3, rel=1e-4)


def test_frozen_parts_do_not_move_or_decay():
    before, after, _ = run_steps(frozen=("backbone/embedding", "backbone/encoder/blocks:1", "*/positions"))
    moved = {name for name in before if not np.array_equal(before[name], after[name])}
    assert set(before) - moved == {
        "backbone/embedding/kernel",
        "backbone/embedding/bias",
        "backbone/encoder/positions",
    }
    assert np.any(before[BLOCKS] != after[BLOCKS], axis=(1, 2)).tolist() == [False, True]


@pytest.mark.parametrize(
    ("frozen", "message"),
    [("backbone/embeding", "Did you mean"), ("*", "nothing to train"), ("head:1", "stack")],
)
def test_a_wrong_frozen_pattern(frozen, message):
    with pytest.raises(UserError, match=message):
        run_steps(frozen=frozen)


def test_bfloat16_keeps_float32_weights_and_nearly_the_loss():
    _, weights, metrics = run_steps(precision="bfloat16")
    chex.assert_type(list(weights.values()), jnp.float32)
    assert 0 < abs(metrics["loss"] - run_steps()[2]["loss"]) < 1e-2


class Plain(nnx.Module):
    """A user's backbone, of stock layers that keep state."""

    def __init__(self, *, input_shape, rngs):
        self.width = 3
        self.norm, self.dropout = nnx.BatchNorm(3, momentum=0.5, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, clips, *, key=None):
        return self.dropout(self.norm(clips.max(axis=(1, 2, 3))))


def test_a_backbone_of_stock_layers_trains_and_updates_its_statistics():
    config = load_config("vivit/demo", {"backbone": bind(Plain), "inputs.crop_size": 16, "batch_size": 8})
    experiment, mesh = Experiment.from_config(config), sharding.make_mesh(1)
    learner = experiment.learner(experiment.starting_point(("a", "b"))[0], 8)
    state, _ = learner.jit_step(mesh)(learner.initial_state(mesh), sharding.to_global(BATCH, mesh))
    assert_close(state.weights["backbone/norm/mean"], 0.5, 1e-6)
    clips = RNG.normal(size=(4, 1, 1, 1, 3))
    assert np.all(learner.blueprint.assemble(state.weights).backbone(clips) != 0)
    assert np.any(learner.blueprint.assemble(state.weights, jax.random.key(0)).backbone(clips) == 0)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (optimisers.sgd(), lambda mask: optax.sgd(1.0, momentum=0.9)),
        (optimisers.adamw(weight_decay=0.1), lambda mask: optax.adamw(1.0, weight_decay=0.1, mask=mask)),
        (optimisers.lamb(weight_decay=0.1), lambda mask: optax.lamb(1.0, weight_decay=0.1, mask=mask)),
    ],
    ids=["sgd", "adamw", "lamb"],
)
def test_optimisers_treat_stacked_blocks_as_optax_treats_separate_ones(ours, theirs):
    def draw():
        return {
            "a/stacked/kernel": jnp.array(RNG.normal(size=(2, 3, 3)) * [[[1]], [[9]]]),
            "a/stacked/bias": jnp.array(RNG.normal(size=(2, 3))),
        }

    def apart(tree):
        return {name: list(array) for name, array in tree.items()}

    weights, reference = draw(), theirs({"a/stacked/kernel": [True] * 2, "a/stacked/bias": [False] * 2})
    state, reference_state = ours.init(weights), reference.init(apart(weights))
    for gradients in (draw(), draw()):
        directions, state = ours.update(gradients, state, weights)
        updates, reference_state = reference.update(apart(gradients), reference_state, apart(weights))
        chex.assert_trees_all_close(apart(optax.tree.scale(-1, directions)), updates, rtol=1e-5)


def test_the_official_schedule():
    rate = schedules.cosine()(0.1, 3000, 100)
    assert_close([rate(step) for step in (0, 125, 250, 1625, 3000)], [0, 0.05, 0.1, 0.05, 0], 1e-7)
    rate = schedules.step_decay()(1.0, 100, 4)
    assert_close([rate(step) for step in (5, 10, 49, 50, 74, 75)], [0.5, 1, 1, 0.1, 0.1, 0.01], 1e-7)
    rate = schedules.cosine(warmup_epochs=25, from_start=True)(1.0, 100, 1)
    assert_close([rate(step) for step in (5, 25, 50)], [0.2 * 0.8535534, 0.8535534, 0.5], 1e-6)
    assert_close([schedules.polynomial()(1.0, 100, 1)(step) for step in (0, 50)], [1, 0.5**0.9], 1e-6)


@pytest.mark.parametrize("schedule", [schedules.cosine, schedules.step_decay])
@pytest.mark.parametrize("num_steps", [1, 2, 3, 4, 5, 50])
def test_a_run_of_any_length_reaches_the_peak(schedule, num_steps):
    rates = jax.vmap(schedule()(0.1, num_steps, 1000))(jnp.arange(num_steps))
    assert rates.max() == pytest.approx(0.1)
    assert rates.min() >= 0
    assert rates[-1] > 0


def test_models_and_the_step_import_without_the_data_and_config_libraries():
    names = ["tensorflow", "av", "ml_collections", "pydantic", "dm_pix", "cloudpickle"]
    blocked = f"import sys; sys.modules.update(dict.fromkeys({names}))"
    result = subprocess.run(
        [sys.executable, "-c", f"{blocked}; import benchmarks.jax_side"],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
