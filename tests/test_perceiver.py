import json
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import perceiver_jax
from perceiver_jax import (
    AudioAndVideo,
    CrossAttention,
    FastCrossAttention,
    MelSpectrogram,
    Modality,
    Patches,
    Perceiver,
    Points,
    RawAudio,
    Shuffled,
    Tokens,
    fast_cross_attention,
)
from perceiver_jax.fourier import fourier_features, frequencies, on_grid
from tests.support import REFERENCE, assert_close
from vidjax import UserError
from vidjax.config import load_config
from vidjax.converting.naming import fuse, stack_blocks, under
from vidjax.layers import Noise, TransformerShape
from vidjax.model.blueprint import Blueprint
from vidjax.model.calls import Call
from vidjax.model.description import Description
from vidjax.tasks import Classifier
from vidjax.training.experiment import Experiment

ROOT = REFERENCE / "perceiver"
SMALL = {
    "num_latents": 5,
    "width": 16,
    "num_cross_attends": 2,
    "num_towers": 2,
    "tower_depth": 1,
    "num_heads": 2,
}


class AsTheyAre(Modality):
    """A user's own modality: the input is already tokens."""

    def __init__(self, *, input_shape, rngs):
        self.channels = input_shape[-1]

    def __call__(self, inputs, key):
        return [Tokens.unstructured(inputs)]


def normal(*shape, seed=0):
    return jnp.asarray(np.random.default_rng(seed).normal(size=shape), jnp.float32)


def with_random_weights(make):
    blueprint = Blueprint(make)
    return blueprint.assemble(
        {
            name: 0.3 * normal(*array.shape, seed=seed)
            for seed, (name, array) in enumerate(blueprint.shapes.items())
        }
    )


def small(input_shape, modality, **arguments):
    return with_random_weights(
        lambda rngs: Perceiver(input_shape=input_shape, modality=modality, **SMALL | arguments, rngs=rngs)
    )


class Haiku:
    """The official weights, under our names."""

    def __init__(self, case):
        self.tensors = np.load(ROOT / case / "weights.npz")

    def layer(self, name):
        parts = (
            {"kernel": "w", "bias": "b"}
            if f"{name}/w" in self.tensors
            else {"scale": "scale", "bias": "offset"}
        )
        return {ours: self.tensors[f"{name}/{theirs}"] for ours, theirs in parts.items()}

    def layers(self, block, names):
        names |= {"mlp/hidden": "mlp/linear", "mlp/out": "mlp/linear_1"}
        return {
            key: array
            for ours, theirs in names.items()
            for key, array in under(ours, self.layer(f"{block}/{theirs}")).items()
        }

    def cross(self, block):
        norms = {"query_norm": "layer_norm", "token_norm": "layer_norm_1", "mlp/norm": "layer_norm_2"}
        projections = {"query": "linear", "key": "linear_1", "value": "linear_2", "out": "linear_3"}
        return self.layers(
            block, norms | {ours: f"attention/{theirs}" for ours, theirs in projections.items()}
        )

    def tower(self, *blocks):
        names = {
            "attention/norm": "layer_norm",
            "attention/out": "attention/linear_3",
            "mlp/norm": "layer_norm_1",
        }
        qkv = [
            fuse([self.layer(f"{block}/attention/linear{part}") for part in ("", "_1", "_2")])
            for block in blocks
        ]
        return stack_blocks(
            [
                self.layers(block, dict(names)) | under("attention/qkv", fused)
                for block, fused in zip(blocks, qkv, strict=True)
            ]
        )


def classifier(weights, head, **arguments):
    blueprint = Blueprint(
        lambda rngs: Classifier(Perceiver(**arguments, rngs=rngs), len(head["bias"]), rngs=rngs)
    )
    weights = under("backbone", weights) | under("head", head)
    blueprint.check(weights, whole=True)
    return blueprint.assemble(blueprint.complete(weights))


@pytest.mark.parametrize(
    ("name", "tolerance"), [("1d", 5e-5), ("2d", 5e-5), ("3d", 5e-5), ("2d_64_bands", 3e-4), ("points", 5e-5)]
)
def test_official_fourier_features(name, tolerance):
    case = json.loads((ROOT / "fourier" / "case.json").read_text())["config"][name]
    if case["grid"]:
        features = on_grid(
            jnp.zeros((1, *case["grid"], 0)), case["num_bands"], "linear", case["max_resolution"]
        ).dense()[0]
    else:
        features = fourier_features(
            np.load(ROOT / "fourier" / "inputs.npz")[f"{name}/positions"],
            frequencies(case["num_bands"], 64, "linear"),
        )
    assert_close(features, np.load(ROOT / "fourier" / "outputs.npz")[f"{name}/features"], tolerance)


def test_log_bands_double():
    assert_close(frequencies(4, 16, "log"), [1, 2, 4, 8], 1e-12)


def test_the_official_image_classifier():
    haiku, encoder, decoder = (
        Haiku("encoder"),
        "perceiver_encoder/~",
        "classification_decoder/~/basic_decoder",
    )
    weights = {
        "latents": haiku.tensors[f"{encoder}/trainable_position_encoding/pos_embs"],
        "query": haiku.tensors[f"{decoder}/~/trainable_position_encoding/pos_embs"],
        **under("cross_attends/0", haiku.cross(f"{encoder}/cross_attention")),
        **under("towers/0", haiku.tower(f"{encoder}/self_attention", f"{encoder}/self_attention_1")),
        **under("decoder", haiku.cross(f"{decoder}/cross_attention")),
    }
    sizes = {
        "num_latents": 6,
        "width": 24,
        "num_cross_attends": 1,
        "num_towers": 2,
        "tower_depth": 2,
        "num_heads": 4,
    }
    model = classifier(
        weights,
        haiku.layer(f"{decoder}/output"),
        input_shape=(5, 6, 3),
        modality=Call(Patches, {"num_bands": 3}),
        decoder="query",
        **sizes,
    )
    images, expected = (
        np.load(ROOT / "encoder" / "inputs.npz")["images"],
        np.load(ROOT / "encoder" / "outputs.npz"),
    )
    assert_close(model.backbone.modality.dense(images, None), expected["tokens"], 5e-5)
    assert_close(model.backbone.unpooled(images), expected["latents"], 5e-5)
    assert_close(model(images), expected["logits"], 5e-5)


@pytest.mark.parametrize("placement", ["interleaved", "at_start"])
def test_iteration_with_shared_official_blocks(placement):
    haiku = Haiku("iterative")
    weights = {
        "latents": haiku.tensors["latents/pos_embs"],
        **under("cross_attends/0", haiku.cross("cross_0")),
        **under("cross_attends/1", haiku.cross("cross_1")),
        **under("towers/0", haiku.tower("tower_0_block_0", "tower_0_block_1")),
    }
    sizes = SMALL | {"num_cross_attends": 3, "num_towers": 3, "tower_depth": 2}
    model = classifier(
        weights,
        haiku.layer("projection_decoder/~/logits"),
        input_shape=(20, 11),
        modality=Call(AsTheyAre),
        placement=placement,
        **sizes,
    )
    tokens, expected = (
        np.load(ROOT / "iterative" / "inputs.npz")["tokens"],
        np.load(ROOT / "iterative" / "outputs.npz"),
    )
    assert_close(model.backbone.unpooled(tokens), expected[f"{placement}/latents"], 5e-5)
    assert_close(model(tokens), expected[f"{placement}/logits"], 5e-5)


@pytest.mark.parametrize(
    ("config", "num_classes", "count"),
    [
        ("imagenet", 1000, 44_912_254),
        ("imagenet:unshared", 1000, 326_241_856),
        ("imagenet:cross_attends_1", 1000, 42_135_859),
        ("imagenet:no_towers_4", 1000, 12_654_868),
        ("imagenet:first_version", 1000, 21_838_462),
        ("imagenet:learned_positions", 1000, 41_767_049 + 6_422_528),
        ("imagenet:perceiver_io", 1000, 48_440_627),
        ("modelnet40", 40, 44_772_202),
        (
            "audioset",
            527,
            109_048_537 + 4 + 230,
        ),  # The official count leaves out the two modality embeddings.
    ],
)
def test_parameter_counts_are_the_official_ones(config, num_classes, count):
    experiment = Experiment.from_config(load_config(f"perceiver/{config}"))
    names = tuple(map(str, range(num_classes)))
    assert (
        Description(experiment.inputs, experiment.backbone, experiment.task, names).blueprint.num_parameters
        == count
    )


def test_the_textbook_cross_attention_is_jaxs_attention():
    layer = cross_attention_layer(CrossAttention)
    latents, tokens = normal(2, 3, 8), normal(2, 7, 19)
    normed = layer.token_norm(tokens)
    heads = (
        array.reshape(*array.shape[:2], layer.num_heads, -1)
        for array in (layer.query(layer.query_norm(latents)), layer.key(normed), layer.value(normed))
    )
    attended = jax.nn.dot_product_attention(*heads).reshape(2, 3, -1)
    expected = layer.mlp(latents + layer.out(attended), Noise())
    assert_close(layer(latents, [Tokens.unstructured(tokens)], Noise()), expected, 1e-5)


def cross_attention_layer(layer_class):
    shape = TransformerShape(8, 1, 1, 8)
    return with_random_weights(
        lambda rngs: layer_class(shape, 19, width=6, num_heads=2, residual=True, rngs=rngs)
    )


@pytest.mark.parametrize("layout", ["grid", "unstructured", "two groups"])
def test_fast_cross_attention_equals_the_textbook_in_value_and_gradient(monkeypatch, layout):
    monkeypatch.setattr(fast_cross_attention, "CHUNK_SCORES", 200)  # Several chunks, the last of them padded.

    def loss(layer, latents, data, suffix):
        groups = [on_grid(data, 2, "linear").with_suffix(suffix)]
        if layout == "two groups":
            groups.append(on_grid(3 * data.reshape(2, 15, 14), 2, "linear"))
        if layout == "unstructured":
            groups = [Tokens.unstructured(groups[0].dense())]
        return jnp.sin(layer(latents, groups, Noise())).sum()

    value_and_grad = nnx.jit(nnx.value_and_grad(loss, argnums=(0, 1, 2, 3)))
    inputs = (normal(2, 3, 8), 2 + normal(2, 7, 3, 5, 2), normal(2))
    fast = value_and_grad(cross_attention_layer(FastCrossAttention), *inputs)
    textbook = value_and_grad(cross_attention_layer(CrossAttention), *inputs)
    chex.assert_trees_all_close(fast, textbook, rtol=0, atol=1e-5)


@pytest.mark.slow
def test_a_seed_gives_both_cross_attentions_the_same_weights_and_features():
    arguments = {"input_shape": (4, 6, 3), "modality": Call(Patches, {"num_bands": 2}), "decoder": "query"}
    fast = Perceiver(**arguments, **SMALL, rngs=nnx.Rngs(0))
    textbook = Perceiver(**arguments, **SMALL, cross_attention=CrossAttention, rngs=nnx.Rngs(0))
    assert (type(fast.decoder), type(textbook.decoder)) == (FastCrossAttention, CrossAttention)
    chex.assert_trees_all_equal(nnx.state(fast), nnx.state(textbook))
    images = normal(2, 4, 6, 3)
    assert_close(fast(images), textbook(images), 1e-5)


class FirstTokens(CrossAttention):
    """A user's own cross-attention, which attends equally to the first `count` tokens."""

    def __init__(self, *args, count: int = 1, **kwargs):
        super().__init__(*args, **kwargs)
        self.count = count

    def attention_weights(self, latents, tokens):
        weights = (jnp.arange(tokens.shape[1]) < self.count) / self.count
        return jnp.broadcast_to(weights, (len(tokens), self.num_heads, latents.shape[1], len(weights)))


def test_a_config_binds_a_users_cross_attention():
    fields = {"backbone.cross_attention": FirstTokens, "backbone.cross_attention.count": "2"}
    backbone = Experiment.from_config(load_config("perceiver/points_small", fields)).backbone
    model = with_random_weights(lambda rngs: backbone.build(input_shape=(4, 3), rngs=rngs))
    points = normal(1, 4, 3)
    features = jax.jit(lambda points: model(points))
    assert np.array_equal(features(points), features(points.at[:, 2:].set(0)))
    assert not np.allclose(features(points), features(points.at[:, 1].set(0)))
    assert_close(jax.jit(model.attention_map)(points), [[0.5, 0.5, 0, 0]], 1e-6)


@pytest.mark.parametrize("each_example", [False, True])
def test_the_output_does_not_depend_on_the_order_of_tokens(each_example):
    images, patches = normal(2, 6, 8, 3), Call(Patches, {"num_bands": 3})
    shuffled = small((6, 8, 3), Call(Shuffled, {"modality": patches, "each_example": each_example}))
    plain = small((6, 8, 3), patches)
    assert not np.allclose(shuffled.modality.dense(images, None), plain.modality.dense(images, None))
    assert_close(shuffled(images), plain(images), 1e-5)


def test_fewer_cross_attends_are_spread_evenly():
    model = small((4, 3), Call(Points), num_towers=4, tower_sharing="after_first")
    assert model.rounds == ((0, 0), (None, 1), (1, 1), (None, 1))


def test_patches_are_a_reshape_in_time_row_column_and_colour():
    video = normal(1, 4, 4, 6, 3)
    tokens = Patches(input_shape=(4, 4, 6, 3), patch_size=(2, 2, 3), rngs=nnx.Rngs(0))(video, None)[0]
    assert np.array_equal(tokens.data[0, 1, 0, 1], video[0, 2:, :2, 3:].ravel())


def test_video_dropout_zeroes_whole_videos_in_training_only():
    shapes = {"audio": (32, 1), "video": (2, 4, 4, 3)}
    parts = {
        "audio": Call(RawAudio, {"samples_per_token": 8, "num_bands": 1}),
        "video": Call(Patches, {"num_bands": 2}),
    }
    fusion = AudioAndVideo(input_shape=shapes, **parts, rngs=nnx.Rngs(0))
    inputs = {name: jnp.ones((400, *shape)) for name, shape in shapes.items()}
    audio, video = fusion(inputs, jax.random.key(0))
    assert set(np.unique(video.data.mean(axis=(1, 2, 3, 4)))) == {0, 1}
    assert (audio.data.mean(), video.data.mean()) == (1, pytest.approx(0.7, abs=0.06))
    chex.assert_shape(fusion.dense(inputs, None), (400, 4 + 32, 3 + 15 + 4))
    assert fusion(inputs, None)[1].data.min() == 1


def test_a_tone_lands_in_its_mel_bin_at_any_loudness_and_silence_is_finite():
    mel = MelSpectrogram(
        input_shape=(8000, 1), sample_rate=8000, num_frames=20, num_bins=30, rngs=nnx.Rngs(0)
    )
    tone = np.sin(2 * np.pi * 1000 * np.arange(8000) / 8000) * (np.arange(8000) >= 4000)
    loud, quiet, silent = mel.spectrogram(jnp.array([tone, tone / 1000, tone * 0]))
    assert loud[15].argmax() == round(np.log1p(1000 / 700) / np.log1p(4000 / 700) * 31) - 1
    assert_close([loud[:9].max(), loud.max(), silent.min(), silent.max()], [-1, 1, -1, -1], 1e-6)
    assert_close(quiet, loud, 1e-4)


def test_bfloat16_leaves_coordinates_in_float32():
    model, points = small((50, 3), Call(Points)), jnp.tanh(normal(2, 50, 3))
    exact = model(points)
    model.set_attributes(compute_dtype=jnp.bfloat16)
    assert model(points).dtype == jnp.bfloat16
    assert_close(model(points).astype(jnp.float32), exact, 0.05)


@pytest.mark.parametrize("name", ["fourier", "learned"])
def test_a_saved_transformers_perceiver(tmp_path, name):
    """The weights are drawn again from their names, since the learned model's table is too large to store."""
    import safetensors.numpy

    from tests.reference.perceiver_weights import IMAGES, draw

    case = json.loads((ROOT / f"transformers_{name}.json").read_text())
    safetensors.numpy.save_file(
        {key: draw(key, shape) for key, shape in case["shapes"].items()}, tmp_path / "model.safetensors"
    )
    with pytest.raises(UserError, match=re.escape("config.json")):
        perceiver_jax.from_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(case["config"]))
    assert_close(perceiver_jax.from_pretrained(tmp_path)(IMAGES), case["logits"], 1e-4)
    chex.assert_shape(
        jax.eval_shape(perceiver_jax.from_pretrained(tmp_path, num_classes=9).__call__, IMAGES), (1, 9)
    )


@pytest.mark.parametrize(
    ("modality", "arguments", "message"),
    [
        (Call(Patches, {"patch_size": (4, 3)}), {}, "does not divide"),
        (Call(Patches), {"cross_heads": 5}, "Set cross_width"),
        (Call(Patches), {"num_cross_attends": 3}, "at_start"),
        (Call(AudioAndVideo, {"audio": Call(RawAudio), "video": Call(Patches)}), {}, "ClipsWithSound"),
    ],
)
def test_bad_arguments(modality, arguments, message):
    with pytest.raises(UserError, match=message):
        small((8, 8, 3), modality, **arguments)


def test_another_familys_checkpoint_is_refused(trained):
    for source, message in (
        (trained, "holds a ViViT"),
        (REFERENCE / "vivit" / "hf_vivit", "not a Perceiver"),
    ):
        with pytest.raises(UserError, match=message):
            perceiver_jax.from_pretrained(source)


def test_two_million_inputs_go_forward_and_backward_in_little_memory():
    blueprint = Blueprint(
        lambda rngs: Perceiver(input_shape=(32, 256, 256, 3), modality=Call(Patches), rngs=rngs)
    )
    gradient = jax.jit(
        jax.grad(lambda weights, clip: blueprint.assemble(weights)(clip, key=jax.random.key(0)).sum())
    )
    memory = (
        gradient.lower(blueprint.shapes, jax.ShapeDtypeStruct((1, 32, 256, 256, 3), jnp.float32))
        .compile()
        .memory_analysis()
    )
    assert memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes < 8e9
