import functools
import json

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.numpy
from flax import nnx

import morphmlp_jax
import vidjax
from morphmlp_jax import MorphMLP
from morphmlp_jax.block import Block
from morphmlp_jax.converting import official_layout
from morphmlp_jax.morph_fc import SpatialMorphFC, TemporalMorphFC
from tests.support import REFERENCE, assert_close
from vidjax import UserError
from vidjax.converting.ledger import Ledger
from vidjax.layers import Noise
from vidjax.layers.kernels.platforms import portable
from vidjax.model.blueprint import Blueprint
from vidjax.tasks import Classifier

CASES = REFERENCE / "morphmlp"
TINY = {"depths": (1, 2, 1, 1), "widths": (8, 8, 12, 12), "chunk_lengths": (4, 2, 6, 3)}
RNG = np.random.default_rng(0)
THREE = ("vertical", "horizontal", "channel")


def read_case(name):
    """Its settings, weights, input and expected arrays. Each weight follows from a row of case.json."""

    def draw(row):
        return np.random.RandomState(row["rng"]).uniform(row["low"], row["high"], row["shape"]).astype("f")

    case = json.loads((CASES / name / "case.json").read_text())
    weights = {row["key"]: draw(row) for row in case["weights"]}
    assert sum(np.abs(array).sum(dtype=float) for array in weights.values()) == pytest.approx(
        case["weights_abs_sum"]
    )
    return case, weights, draw(case["input"]), np.load(CASES / name / "io.npz")


def load(weights, folder, **options):
    np.savez(folder / "weights.npz", **weights)
    return morphmlp_jax.from_pretrained(folder / "weights.npz", **options)


def run(model, *inputs):
    return nnx.jit(lambda model, *inputs: model(*inputs))(model, *inputs)


def blueprint(input_shape, num_classes=5, **options):
    return Blueprint(
        lambda rngs: Classifier(
            MorphMLP(input_shape=input_shape, **options, rngs=rngs), num_classes, rngs=rngs
        )
    )


def random_weights(plan):
    return {
        name: jnp.array(RNG.uniform(-0.5, 0.5, array.shape) + name.endswith(("variance", "scale")), "f")
        for name, array in plan.shapes.items()
    }


@pytest.mark.parametrize(
    "name", ["fc_s", "fc_s_wrap", "fc_s_last", "fc_s_last_strided", "fc_t", "fc_t16", "fc_t16_392", "block"]
)
def test_layers_match_the_official_ones(name):
    case, weights, inputs, expected = read_case(name)
    ledger, is_last, width = Ledger(name, weights), case["kind"] == "fc_s_last", case["width"]
    spatial = functools.partial(
        SpatialMorphFC, width, case.get("chunk_length"), ("strided", "channel") if is_last else THREE
    )
    temporal = functools.partial(TemporalMorphFC, width, inputs.shape[1], case.get("temporal_groups"))
    if case["kind"] == "block":
        make = functools.partial(Block, width, spatial, temporal)
        weights, extra = official_layout.block_weights(ledger, "", is_last=False, has_time=True), (Noise(),)
    elif case["kind"] == "fc_t":
        make, weights, extra = temporal, official_layout.temporal_weights(ledger, ""), ()
    else:
        make, weights, extra = spatial, official_layout.spatial_weights(ledger, "", is_last=is_last), ()
    ledger.close()
    layer = Blueprint(lambda rngs: make(rngs=rngs)).assemble(weights)
    np.testing.assert_allclose(run(layer, inputs, *extra), expected["output"], case["rtol"], case["atol"])


@pytest.mark.parametrize("name", ["video16_tiny", "video16_eps", "video16_224", "video32_tiny", "image_tiny"])
def test_models_match_the_official_ones_with_no_size_given(name, tmp_path):
    case, weights, inputs, expected = read_case(name)
    chunks = {} if name == "video16_224" else {"chunk_lengths": case["chunk_lengths"]}
    model = load(weights, tmp_path, **chunks)

    @nnx.jit
    def everything(model, inputs):
        stem = model.backbone.embeddings[0](inputs if inputs.ndim == 5 else inputs[:, None])
        maps = dict(zip(case["slices"], [stem, *model.backbone.feature_maps(inputs)], strict=True))
        return maps | {"logits": model(inputs), "pooled": model.backbone(inputs)}

    for part, array in everything(model, inputs).items():
        if part in case["slices"]:
            layout = case["slices"][part]
            array = array.reshape(layout["full_shape"])[
                tuple(slice(None, None, step) for step in layout["step"])
            ]
        np.testing.assert_allclose(array, expected[part], case["rtol"], case["atol"], err_msg=part)
    assert sum(leaf.size for leaf in jax.tree.leaves(nnx.state(model, nnx.Param))) == case["num_params"]


@pytest.mark.parametrize(
    ("size", "input_shape", "classes", "count"),
    [
        ("S", (16, 224, 224, 3), 400, 47_039_154),
        ("S", (32, 224, 224, 3), 174, 47_285_608),
        ("B", (32, 224, 224, 3), 400, 68_490_822),
        ("L", (16, 224, 224, 3), 400, 89_584_580),
        ("T", (224, 224, 3), 1000, 23_393_908),
        ("B", (224, 224, 3), 1000, 57_979_494),
    ],
)
def test_parameter_counts(size, input_shape, classes, count):
    assert blueprint(input_shape, classes, size=size).num_parameters == count


@pytest.mark.parametrize(
    ("init", "learns"), [("zero_mixing", True), pytest.param("official", False, marks=pytest.mark.slow)]
)
def test_the_temporal_matrix_gets_a_gradient_at_the_first_step(init, learns):
    plan, clips = (
        blueprint((4, 32, 32, 3), **TINY, temporal_init=init),
        RNG.normal(size=(4, 4, 32, 32, 3)).astype("f"),
    )

    weights = plan.complete({})

    def loss(matrices):
        logits = plan.assemble(weights | matrices, jax.random.key(0))(clips)
        return optax.softmax_cross_entropy_with_integer_labels(logits, jnp.arange(4)).mean()

    gradients = jax.jit(jax.grad(loss))(
        {name: weights[name] for name in weights if name.endswith("mlp_t/kernel")}
    )
    assert [np.abs(gradient).max() > 1e-8 for gradient in gradients.values()] == [learns] * 4


@pytest.mark.parametrize("shape", [(512, 512, 3), (16, 224, 320, 3), (5, 33, 70, 3)])
@pytest.mark.parametrize("embedding", ["convolution", "linear"])
def test_any_resolution_and_frame_count(shape, embedding):
    plan = blueprint(shape, size="T", embedding=embedding)
    maps = jax.eval_shape(
        lambda weights: plan.assemble(weights).backbone.feature_maps(jnp.zeros((2, *shape))), plan.shapes
    )
    steps = -(-shape[0] // 2) if len(shape) == 4 else 1
    for level, width, stride in zip(maps, (84, 168, 336, 588), (4, 8, 16, 32), strict=True):
        chex.assert_shape(level, (2, steps, -(-shape[-3] // stride), -(-shape[-2] // stride), width))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(512, 512, 3), (16, 224, 320, 3)])
def test_large_inputs_give_the_plain_forms_logits(shape):
    plan = blueprint(shape, size="T", depths=(1, 1, 1, 1))
    weights = {name: array * (0.2 if "kernel" in name else 1) for name, array in random_weights(plan).items()}
    inputs = RNG.standard_normal((1, *shape), "f")
    logits = run(plan.assemble(weights), inputs)
    with portable():
        expected = run(plan.assemble(weights), inputs)
    assert np.ptp(expected) > 0.1
    assert_close(logits, expected, 1e-4)


def test_a_last_short_chunk_is_filled_with_zeros():
    layer, tokens = (
        SpatialMorphFC(8, 4, ("horizontal",), rngs=nnx.Rngs(0)),
        RNG.normal(size=(1, 2, 3, 3, 8)).astype("f"),
    )
    padded = np.pad(tokens.reshape(1, 2, 1, 9, 8), [(0, 0)] * 3 + [(0, 3), (0, 0)])
    assert_close(layer(tokens).reshape(1, 2, 1, 9, 8), layer(padded)[..., :9, :], 1e-7)


@pytest.mark.parametrize("branch", ["vertical", "horizontal", "strided"])
@pytest.mark.parametrize("frame", [(2, 4), (3, 3), (1, 3)])
def test_the_gate_gets_the_mean_of_the_real_tokens_alone(branch, frame):
    plan = Blueprint(lambda rngs: SpatialMorphFC(8, 4, (branch,), rngs=rngs))
    layer = plan.assemble(random_weights(plan))
    tokens = RNG.standard_normal((2, 3, *frame, 8), "f")
    output, mean = jax.jit(lambda tokens: layer._mix_chunks(branch, tokens))(tokens)
    assert_close(mean, np.mean(np.asarray(output), axis=(1, 2, 3)), 1e-6)


@pytest.mark.parametrize("wiring", ["skip", "time_space", "space_time", "parallel"])
def test_each_wiring_is_its_formula(wiring):
    parts = (
        functools.partial(SpatialMorphFC, 8, 2, THREE, "sum"),
        functools.partial(TemporalMorphFC, 8, 2, 2),
    )
    plan = Blueprint(lambda rngs: Block(8, *parts, wiring=wiring, rngs=rngs))
    block, x = plan.assemble(random_weights(plan)), RNG.normal(size=(1, 2, 2, 2, 8)).astype("f")

    def t(x):
        return block.temporal(block.temporal_norm(x))

    def s(x):
        return block.spatial(block.spatial_norm(x))

    y = {
        "skip": x + s(x + t(x)),
        "time_space": x + t(x) + s(x + t(x)),
        "space_time": x + s(x) + t(x + s(x)),
        "parallel": x + t(x) + s(x),
    }[wiring]
    assert block.spatial.gate is None
    assert_close(block(x, Noise()), y + block.mlp(block.mlp_norm(y)), 1e-5)


def test_the_convolution_free_form_has_no_convolution():
    def program(embedding):
        plan = blueprint((4, 32, 32, 3), **TINY, embedding=embedding)
        with portable():
            return str(
                jax.make_jaxpr(lambda weights: plan.assemble(weights)(jnp.zeros((1, 4, 32, 32, 3))))(
                    plan.shapes
                )
            )

    assert (program("convolution").count("conv_general"), program("linear").count("conv_general")) == (5, 0)


def test_drop_rates_rise_across_the_stages_and_survivors_are_rescaled():
    model = nnx.eval_shape(lambda: MorphMLP(**TINY, stochastic_depth=0.4, rngs=nnx.Rngs(0)))
    assert_close([rate for stage in model.stages for rate in stage.drop_rates], [0, 0.1, 0.2, 0.3, 0.4], 1e-9)
    kept = Noise(jax.random.key(0), jnp.array(0.75)).drop_branch(jnp.ones((64, 2)), rescale=True)
    assert set(np.unique(kept)) == {0, 4}


def test_an_inflated_image_model_answers_a_still_clip_as_the_picture(tmp_path):
    case, weights, pictures, expected = read_case("image_tiny")
    options = {"chunk_lengths": case["chunk_lengths"], "num_frames": 6}
    model = load(weights, tmp_path, **options, kernel_init="central_frame")
    assert_close(run(model, np.repeat(pictures[:, None], 6, axis=1)), expected["logits"], 2e-5)
    kernel = load(weights, tmp_path, **options).backbone.embeddings[0].conv1.kernel[...]
    assert_close(kernel, [weights["patch_embed1.proj1.weight"].transpose(2, 3, 1, 0) / 3] * 3, 1e-7)


def test_a_training_checkpoint_and_an_imagenet_start_load(tmp_path):
    case, weights, clips, expected = read_case("video16_tiny")
    wrapped = {f"model_state/module.{name}": array for name, array in weights.items()}
    wrapped |= {
        "optimizer_state/state/0/exp_avg": np.ones(3),
        "model_state/module.patch_embed1.norm1.num_batches_tracked": np.array(7),
    }
    safetensors.numpy.save_file(wrapped, tmp_path / "renamed.bin")
    model = morphmlp_jax.from_pretrained(tmp_path / "renamed.bin", chunk_lengths=case["chunk_lengths"])
    assert_close(run(model, clips), expected["logits"], 2e-5)
    spatial = {name: array for name, array in weights.items() if ".t_" not in name}
    model = load(spatial, tmp_path, chunk_lengths=case["chunk_lengths"], num_frames=32, num_classes=3)
    chex.assert_shape(nnx.eval_shape(lambda model: model(jnp.zeros((1, 32, 32, 32, 3))), model), (1, 3))
    assert not model.backbone.stages[0].stacked.temporal.mlp_t.kernel[...].any()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"chunk_lengths": None}, "Give the chunk_lengths"),
        ({}, {"chunk_lengths": (4, 8, 5, 3)}, "5 does not divide stage 3's width of 24. Use one of 1, 2, 3"),
        ({}, {"num_frames": 8}, "trained on 16 frames"),
        ({"blocks2.1.t_fc.mlp_t.weight": None}, {}, "no tensor blocks2.1.t_fc.mlp_t.weight"),
        ({"blocks1.0.gamma": np.ones(3)}, {}, "no place for.*blocks1.0.gamma"),
        ({"norm.bias": np.ones(3)}, {}, "does not fit the model"),
        ({"patch_embed1.proj1.weight": None}, {}, "is not a MorphMLP"),
    ],
)
def test_a_checkpoint_that_does_not_fit(change, options, message, tmp_path):
    case, weights, _, _ = read_case("video16_tiny")
    weights = {name: array for name, array in (weights | change).items() if array is not None}
    with pytest.raises(UserError, match=message):
        load(weights, tmp_path, **{"chunk_lengths": case["chunk_lengths"]} | options)


@pytest.mark.parametrize(
    ("clips", "message"),
    [
        (np.zeros((1, 8, 32, 32, 3), "f"), "built for clips of 4 frames, but got 8"),
        (np.zeros((1, 32, 32, 3), "f"), r"takes clips \[B, T, H, W, 3\]"),
        (np.zeros((1, 4, 32, 32, 3), np.uint8), "floating-point"),
    ],
)
def test_a_clip_that_does_not_fit(clips, message):
    plan = blueprint((4, 32, 32, 3), **TINY)
    with pytest.raises(UserError, match=message):
        plan.assemble(plan.shapes)(clips)


def test_convert_takes_the_size_from_the_file_and_leaves_the_head_as_it_was_trained(tmp_path, command):
    case, weights, clips, expected = read_case("video16_tiny")
    np.savez(tmp_path / "weights.npz", **weights)
    flags = [
        f"--config.backbone.chunk_lengths={case['chunk_lengths']}",
        "--config.task.normalise_features=True",
    ]
    command(
        "convert",
        "--config",
        "morphmlp/kinetics400",
        *flags,
        "--source",
        tmp_path / "weights.npz",
        "--output",
        tmp_path / "model",
    )
    assert_close(run(vidjax.load(tmp_path / "model").module, clips), expected["logits"], 2e-5)
