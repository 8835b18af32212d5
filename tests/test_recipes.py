"""Layer-wise decay, the moving average, LoRA and early stopping."""

import json
import logging
import shutil

import chex
import jax
import numpy as np
import pytest
from flax import nnx

import vidjax
from tests import jobs
from tests.support import TINY, assert_close, flags, losses, snapshot, train
from tests.test_every_config import SMALLER
from tests.test_train_step import BATCH, BLOCKS, Plain
from vidjax import UserError
from vidjax.checkpoints import store
from vidjax.checkpoints.early_stopping import is_out_of_patience
from vidjax.checkpoints.run import Run
from vidjax.config import bind, load_config
from vidjax.hardware import ACCELERATORS
from vidjax.model.description import Description
from vidjax.model.lora import adapter_names, merge_adapters
from vidjax.parallel import sharding
from vidjax.training import optimisers
from vidjax.training.experiment import Experiment
from vidjax.training.planning import Planner
from vivit_jax.pooling import ClassTokenPool

# A learner needs to know only that there is a checkpoint. These tests give it fresh weights.
LORA = {"lora_rank": 2, "init.source": "unopened"}


def describe(overrides, config="vivit/demo"):
    experiment = Experiment.from_config(load_config(config, overrides))
    return experiment, Description(experiment.inputs, experiment.backbone, experiment.task, ("a", "b"))


def make_learner(overrides, config="vivit/demo"):
    experiment, description = describe(overrides, config)
    return experiment.learner(description, 8)


def states(learner, num_steps):
    """The state at the start and after each step, on the host."""
    mesh = sharding.make_mesh(1)
    step = learner.jit_step(mesh)
    state = learner.initial_state(mesh)
    history = [jax.tree.map(np.array, state)]
    for _ in range(num_steps):
        state, _ = step(state, sharding.to_global(BATCH, mesh))
        history.append(jax.tree.map(np.array, state))
    return history


def exponents(learner):
    """For each weight, the powers of the decay of 0.5 that scale its rate."""
    return {name: (-np.log2(scale)).ravel().tolist() for name, scale in learner.rate_scales.items()}


def test_layer_decay_scales_each_blocks_step_and_its_weight_decay():
    sgd = {
        "optimiser": bind(optimisers.sgd, weight_decay=0.1),
        "learning_rate": 1,
        "schedule.warmup_epochs": 0,
    }
    start, plain = states(make_learner(TINY | sgd), 1)
    _, decayed = states(make_learner(TINY | sgd | {"layer_decay": 0.5}), 1)
    for name, before in start.weights.items():
        if "stacked" in name:
            scale = np.reshape([0.25, 0.5], (2,) + (1,) * (before.ndim - 1))
        elif name.startswith(("head/", "backbone/encoder/norm/")):
            scale = 1
        else:
            scale = 0.125
        assert_close(decayed.weights[name] - before, scale * (plain.weights[name] - before), 3e-7)


@pytest.mark.parametrize(
    ("config", "overrides", "expected"),
    [
        (
            "vivit/demo:factorised_encoder",
            TINY,
            {
                "embedding/": [7],
                "encoder/positions": [7],
                "encoder/blocks/": [6, 5],
                "encoder/norm/": [4],
                "temporal_encoder/positions": [4],
                "temporal_encoder/blocks/": [4, 3, 2, 1],
                "temporal_encoder/norm/": [0],
            },
        ),
        (
            "morphmlp/kinetics400",
            {f"backbone.{name}": value for name, value in SMALLER["MorphMLP"].items()},
            {"embeddings/0/": [8], "stages/0/": [7], "embeddings/3/": [2], "stages/3/": [1], "norm/": [0]},
        ),
        (
            "perceiver/imagenet",
            {f"backbone.{name}": value for name, value in SMALLER["Perceiver"].items()},
            {"latents": [4], "cross_attends/0/": [3], "towers/0/": [2], "cross_attends/1/": [1]},
        ),
        (
            "cvrl/supervised_kinetics",
            {f"backbone.{name}": value for name, value in SMALLER["R3D"].items()},
            {"stem/": [5], "stages/0/0/": [4], "stages/3/0/": [1]},
        ),
    ],
    ids=["model_2", "morphmlp", "perceiver", "r3d"],
)
def test_layers_are_ordered_as_the_inputs_reach_them(config, overrides, expected):
    found = exponents(make_learner(overrides | {"layer_decay": 0.5, "accumulation_steps": 1}, config))
    for part, powers in expected.items():
        in_part = {tuple(found[name]) for name in found if name.startswith(f"backbone/{part}")}
        assert in_part == {tuple(powers)}, part
    assert all(found[name] == [0] for name in found if not name.startswith("backbone/"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"layer_decay": 0.5, "backbone": bind(Plain)}, "layer_decay .* no blocks"),
        ({"layer_decay": 0.5, "frozen": ("backbone",)}, "layer_decay .* frozen"),
        ({"lora_rank": 2}, "lora_rank .* from scratch"),
        ({**LORA, "frozen": ("backbone",)}, "lora_rank cannot take effect"),
        ({"ema_decay": 1}, "ema_decay"),
    ],
)
def test_a_recipe_that_cannot_take_effect_is_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        _ = make_learner(overrides).rate_scales, make_learner(overrides).shapes


@pytest.fixture(scope="module")
def combined():
    """LoRA, an average and layer decay, with the first block frozen and two micro-batches."""
    recipes = {**LORA, "ema_decay": 0.3, "layer_decay": 0.5, "frozen": ("backbone/encoder/blocks:1",)}
    learner = make_learner(TINY | recipes | {"schedule.warmup_epochs": 0, "accumulation_steps": 2})
    return learner, states(learner, 5)


def test_lora_starts_as_the_identity_and_trains_only_adapters_and_the_head(combined):
    learner, (first, *_, last) = combined
    base = {name: first.weights[name] for name in learner.blueprint.shapes}
    chex.assert_trees_all_equal(merge_adapters(first.weights), base)

    moved = {name for name in first.weights if not np.array_equal(first.weights[name], last.weights[name])}
    assert moved == {"head/kernel", "head/bias", *learner.freezing.adapters}
    assert set(last.optimiser[0].mu) == set(last.average) == moved

    change = last.evaluation_weights()[BLOCKS] - base[BLOCKS]
    assert not change[0].any()
    assert np.linalg.matrix_rank(change[1], tol=1e-6) == 2
    assert exponents(learner)[adapter_names(BLOCKS)[1]] == [2, 1]


def test_an_adapter_computes_what_flaxs_does(combined):
    weights = combined[1][-1].weights
    a_name, b_name = adapter_names(BLOCKS)
    layer = nnx.LoRALinear(32, 16, lora_rank=2, use_bias=False, rngs=nnx.Rngs(0))
    layer.kernel[...] = weights[BLOCKS][1]
    layer.lora.lora_a[...] = weights[a_name][1]
    layer.lora.lora_b[...] = weights[b_name][1]
    assert_close(layer(np.eye(32, dtype="f")), merge_adapters(weights)[BLOCKS][1], 1e-7)


def test_the_average_warms_up_to_its_decay(combined):
    _, history = combined
    for name, average in history[-1].average.items():
        expected = history[0].weights[name]
        for decay, state in zip([2 / 11, 3 / 12, 0.3, 0.3, 0.3], history[1:], strict=True):
            expected = decay * expected + (1 - decay) * state.weights[name]
        assert_close(average, expected, 2e-7)


def test_batch_statistics_are_averaged_and_lora_keeps_them():
    small = {f"backbone.{name}": value for name, value in SMALLER["R3D"].items()} | {"ema_decay": 0.9}
    assert "backbone/stem/norm/mean" in make_learner(small, "cvrl/supervised_kinetics").shapes.average
    adapted = make_learner(small | LORA, "cvrl/supervised_kinetics")
    assert "backbone/stem/norm/mean" in adapted.freezing.statistics
    assert adapted.shapes.average["backbone/stem/conv/lora-a/kernel"].shape == (5 * 7 * 7 * 3, 2)


def test_a_plan_counts_the_average_and_the_adapters():
    def memory(overrides):
        planner = Planner(*describe(TINY | overrides), ACCELERATORS["h100"], 1)
        return planner.memory(planner.layout)

    plain = memory({})
    assert memory({"ema_decay": 0.9}) == plain | {"average": plain["weights"]}
    kernels = [(768, 16)] + 2 * [(16, 48), (16, 16), (16, 32), (32, 16)]
    adapter_bytes = 4 * sum(2 * (rows + columns) for rows, columns in kernels)
    head_bytes = 4 * (16 * 2 + 2)
    adapted = memory(LORA)
    assert adapted["weights"] == plain["weights"] + adapter_bytes
    assert adapted["optimiser"] == 2 * (adapter_bytes + head_bytes) + 4
    assert adapted["LoRA merging"] == 2 * 4 * sum(rows * columns for rows, columns in kernels)


@pytest.mark.parametrize(
    ("scores", "first_stop"),
    [
        ([0.1, 0.2, 0.3, 0.4], None),
        ([0.5, 0.5, 0.5, 0.9], 3),
        ([0.5, 0.4, 0.6, 0.5, 0.6], 5),
        ([-3.0, -2.0, -2.5, -2.1], 4),
    ],
)
def test_patience_counts_validations_without_a_new_best(scores, first_stop):
    by_step = dict(enumerate(scores, 1))
    stops = [step for step in by_step if is_out_of_patience(by_step, step, patience=2)]
    assert min(stops, default=None) == first_stop


def test_early_stopping_needs_validation(videos, tmp_path):
    with pytest.raises(UserError, match="needs validation, but eval_every=0"):
        train(videos, tmp_path / "run", early_stopping_patience=2, eval_every=0)
    assert not (tmp_path / "run").exists()


def all_recipes(source):
    """Eight validation examples allow only so many new bests, so this run must stop early."""
    return {
        "init__source": str(source),
        "lora_rank": 2,
        "ema_decay": 0.9,
        "layer_decay": 0.8,
        "early_stopping_patience": 2,
        "eval_every": 2,
        "num_steps": 40,
    }


@pytest.fixture(scope="module")
def stopped(trained, videos, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("recipes") / "run"
    train(videos, workdir, **all_recipes(trained))
    return workdir


@pytest.mark.slow
def test_a_stopped_run_is_finished_and_its_score_is_labelled(stopped, trained, videos, caplog):
    scores = list(Run(stopped).scores().values())
    last_step = 2 * len(scores)
    assert len(scores) == np.argmax(scores) + 3
    before = snapshot(stopped)
    with caplog.at_level(logging.INFO):
        train(videos, stopped, **all_recipes(trained))
        metrics = vidjax.load(stopped).evaluate(videos).metrics
    assert snapshot(stopped) == before
    assert f"Stopped early at step {last_step} of 40" in caplog.text
    assert "picked by early stopping" in caplog.text
    assert "unfinished" not in caplog.text
    assert metrics["step"] == last_step
    assert all(metrics[name] for name in ("finished", "stopped_early", "averaged", "picked_on_scored_split"))
    assert_close(metrics["loss"], Run(stopped).metrics()[-1]["val_loss"], 1e-6)


@pytest.mark.slow
def test_a_run_stands_for_its_merged_average(stopped, tmp_path):
    checkpoint = Run(stopped).checkpoints / str(Run(stopped).steps()[-1])
    a_name, b_name = adapter_names(BLOCKS)
    kernels = {}
    for name, averaged in (("last", True), ("last:raw", False)):
        stored = store.read_weights(checkpoint, averaged=averaged)
        vidjax.load(stopped, checkpoint=name).save(tmp_path / str(averaged))
        assert "lora" not in (tmp_path / str(averaged) / "model.json").read_text()
        for source, which in ((tmp_path / str(averaged), "last"), (stopped, name)):
            experiment, _ = describe(TINY | {"init.source": str(source), "init.checkpoint": which})
            kernels[name] = experiment.starting_point(("a", "b"))[1][BLOCKS]
            assert_close(kernels[name], stored[BLOCKS] + stored[a_name] @ stored[b_name], 1e-7)
    assert not np.array_equal(kernels["last"], kernels["last:raw"])
    vidjax.load(stopped).export(tmp_path / "exported")


@pytest.mark.slow
def test_the_recipes_resume_exactly(stopped, trained, videos, tmp_path):
    workdir = shutil.copytree(stopped, tmp_path / "run")
    last_step = Run(workdir).steps()[-1]
    shutil.rmtree(workdir / "checkpoints" / str(last_step))
    assert not Run(workdir).progress("last", Run(workdir).read()).finished
    train(videos, workdir, **all_recipes(trained))
    assert losses(workdir) == losses(stopped)
    for averaged in (False, True):
        resumed, unbroken = (Run(run).read_weights("last", averaged=averaged) for run in (workdir, stopped))
        chex.assert_trees_all_equal(resumed, unbroken)

    with pytest.raises(UserError, match=r"ema_decay: 0\.9 -> None"):
        train(videos, workdir, **all_recipes(trained) | {"ema_decay": None})
    train(videos, workdir, **all_recipes(trained) | {"early_stopping_patience": 3})
    assert Run(workdir).steps()[-1] > last_step


class ProjectedPool(ClassTokenPool):
    def __init__(self, *, shape, rngs):
        super().__init__(shape=shape, rngs=rngs)
        self.projection = nnx.Linear(shape.width, shape.width, rngs=rngs)

    def __call__(self, tokens):
        return self.projection(super().__call__(tokens))


@pytest.mark.slow
def test_new_parts_of_the_backbone_train_in_full_under_lora(trained):
    overrides = {"lora_rank": 2, "init.source": str(trained), "backbone.pooling": ProjectedPool}
    experiment, _ = describe(TINY | overrides)
    description, _ = experiment.starting_point(("a", "b"))
    stored = Description.from_json(json.loads(json.dumps(description.to_json())), [__name__])
    learner = experiment.learner(stored, 8)
    in_full = set(learner.freezing.trainable) - set(learner.freezing.adapters)
    new_parts = ("head/", "backbone/encoder/pool/")
    assert in_full == {name for name in learner.blueprint.shapes if name.startswith(new_parts)}
    assert "backbone/encoder/pool/projection/kernel" in in_full
    assert not any("pool" in name for name in learner.freezing.adapters)


@pytest.mark.slow
def test_two_hosts_with_fsdp_stop_together_with_the_same_weights(stopped, trained, videos, tmp_path):
    arguments = ["train", *flags(**all_recipes(trained), fsdp=2), "--data", videos, "--workdir", tmp_path]
    jobs.finish(jobs.start(*arguments, processes=2))
    assert Run(tmp_path).scores() == Run(stopped).scores()
    assert_close(losses(tmp_path), losses(stopped), 1e-4)
    assert_close(*(Run(run).read_weights("last", averaged=True)[BLOCKS] for run in (tmp_path, stopped)), 1e-4)
