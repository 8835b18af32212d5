import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import vidjax
from tests.support import TINY, save_random_model
from vidjax import UserError
from vidjax.config import bind, load_config
from vidjax.tasks import AttentiveClassification, Classification
from vidjax.training.experiment import Experiment
from vivit_jax import convert

WIDTH = 6


class Pooled(nnx.Module):
    """Its inputs [B, N, WIDTH] are its tokens."""

    width = WIDTH

    def __call__(self, inputs, *, key=None):
        return inputs.mean(axis=1)


class Tokens(Pooled):
    def unpooled(self, inputs):
        return inputs


def test_the_probe_reads_one_token_where_the_mean_says_nothing():
    """The class is in a marked token, and the other tokens cancel it exactly."""
    rng = np.random.default_rng(0)
    labels = np.arange(768) % 2
    tokens = rng.normal(size=(768, 8, WIDTH)).astype(np.float32)
    tokens[:, 0, 0] = 4
    tokens[:, 0, 1] = 4 * labels - 2
    tokens[:, 1:, 1] -= tokens[:, :, 1].sum(axis=1, keepdims=True) / 7
    tokens = np.stack([rng.permutation(example) for example in tokens])
    targets = np.eye(2, dtype=np.float32)[labels]

    def held_out_accuracy(task):
        graph, weights = nnx.split(task.build_model(Tokens(), nnx.Rngs(0)))
        optimiser = optax.adam(0.03)

        def loss(weights, rows):
            return task.loss(nnx.merge(graph, weights), jnp.asarray(tokens[rows]), targets[rows], None)

        def step(_, state):
            weights, moments = state
            gradients, _ = jax.grad(loss, has_aux=True)(weights, slice(512))
            updates, moments = optimiser.update(gradients, moments)
            return optax.apply_updates(weights, updates), moments

        @jax.jit
        def fit(weights):
            weights, _ = jax.lax.fori_loop(0, 150, step, (weights, optimiser.init(weights)))
            return loss(weights, slice(512, None))[1]["accuracy"]

        return fit(weights)

    assert held_out_accuracy(AttentiveClassification(class_names="ab", probe_heads=4)) > 0.9
    assert held_out_accuracy(Classification(class_names="ab")) < 0.65


def test_a_backbone_without_tokens_is_refused_by_name():
    with pytest.raises(UserError, match="Pooled has none"):
        AttentiveClassification(class_names="ab").build_model(Pooled(), nnx.Rngs(0))


@pytest.mark.parametrize(
    "config", ["vivit/demo:factorised_encoder", "morphmlp/small", "perceiver/audio_small", "cvrl/probe_small"]
)
def test_only_the_probe_trains_on_each_backbone(config):
    fields = {"task": bind(AttentiveClassification), "frozen": ("backbone",), "init": None}
    experiment = Experiment.from_config(load_config(config, fields))
    learner = experiment.learner(experiment.starting_point(("a", "b"))[0], 16)
    assert {name.partition("/")[0] for name in learner.freezing.trainable} == {"probe", "head"}
    batch = learner.batch_shapes(2)

    def loss(weights, batch):
        inputs = learner.inputs.normalise(learner.inputs.to_float(batch["inputs"]), jnp.float32)
        return learner.loss(*learner.freezing.split(weights), inputs, batch["targets"], jax.random.key(0))[0]

    assert jax.eval_shape(loss, learner.blueprint.shapes, batch).shape == ()


@pytest.mark.parametrize("held", [Classification, AttentiveClassification])
@pytest.mark.parametrize("asked", [Classification, AttentiveClassification])
def test_a_head_is_kept_only_for_its_own_kind(held, asked, tmp_path):
    save_random_model("vivit/demo", tmp_path / "model", TINY | {"task": bind(held)})
    fields = TINY | {"task": bind(asked), "init": bind(convert, source=str(tmp_path / "model"))}
    _, weights = Experiment.from_config(load_config("vivit/demo", fields)).starting_point(("a", "b", "c"))
    assert ("head/kernel" in weights) == (held is asked)


@pytest.mark.slow
def test_it_reloads_and_exports(tmp_path):
    fields = TINY | {"task": bind(AttentiveClassification, probe_heads=3), "backbone.depth": 1}
    model = save_random_model("vivit/demo", tmp_path / "model", fields)
    clip = np.random.default_rng(0).integers(256, size=(20, 16, 16, 3), dtype=np.uint8)
    (example,) = vidjax.data.from_arrays([clip]).training_examples
    model.export(tmp_path / "probe.stablehlo")
    program = jax.export.deserialize(bytearray((tmp_path / "probe.stablehlo").read_bytes()))
    logits = program.call(model.description.inputs.views(example)).mean(axis=0)
    expected = dict(zip("abc", jax.nn.softmax(logits).tolist(), strict=True))
    assert model.predict(clip)[0].scores == pytest.approx(expected, abs=1e-6)
