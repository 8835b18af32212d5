"""ViViT and its converters against the outputs of the official implementations."""

import json

import jax
import numpy as np
import pytest
from flax import nnx

import vivit_jax
from tests.support import REFERENCE, assert_close
from vidjax.converting.resize import resize_grid
from vidjax.model.blueprint import weights_of

ROOT = REFERENCE / "vivit"
VIT = ROOT / "vit" / "vit.npz"
INIT = np.load(ROOT / "vit" / "init.npz")


def still(images, num_frames=2):
    return np.repeat(images[:, None], num_frames, axis=1)


def table(model):
    """The position table as the official code stores it."""
    encoder = model.backbone.encoder
    rows = np.reshape(encoder.positions[...], (-1, model.backbone.width))
    return (
        rows if encoder.class_position is None else np.concatenate([encoder.class_position[...][None], rows])
    )


@pytest.mark.parametrize("name", sorted(path.parent.name for path in ROOT.glob("*/checkpoint")))
def test_scenic_checkpoint(name):
    case, io = json.loads((ROOT / name / "case.json").read_text()), np.load(ROOT / name / "io.npz")
    given = (
        "variant",
        "input_shape",
        "tubelet_size",
        "embedding",
        "num_sampled_frames",
        "pooling",
        "attention_order",
    )
    model = vivit_jax.from_pretrained(
        ROOT / name / "checkpoint", **{key: case[key] for key in given if key in case}
    )
    assert_close(model(io["inputs"]), io["logits"], 1e-4)
    assert sum(leaf.size for leaf in jax.tree.leaves(nnx.state(model, nnx.Param))) == case["num_parameters"]


@pytest.mark.parametrize(
    "name",
    [
        "spatio_temporal",
        "spatio_temporal_frame_sampling",
        "factorised_encoder_mean",
        "factorised_encoder_average_pool",
        "factorised_self_attention",
    ],
)
def test_what_the_file_can_say_is_read_from_it(name):
    io = np.load(ROOT / name / "io.npz")
    model = vivit_jax.from_pretrained(ROOT / name, input_shape=(8, 12, 20, 3))
    assert_close(model(io["inputs"]), io["logits"], 1e-4)


def test_hugging_face_vivit():
    io = np.load(ROOT / "hf_vivit" / "io.npz")
    model = vivit_jax.from_pretrained(ROOT / "hf_vivit")
    assert_close(model(io["inputs"]), io["logits"], 1e-4)
    assert (model.mean, model.std) == ((0.5,) * 3, (0.5,) * 3)


@pytest.mark.parametrize("init", ["central_frame", "inflate"])
def test_google_vit_on_a_still_clip(init):
    io = np.load(ROOT / "vit" / "io.npz")
    model = vivit_jax.from_pretrained(VIT, input_shape=(2, 12, 12, 3), embedding_init=init)
    assert_close(model(still(io["inputs"])), io["logits"], 1e-4)


@pytest.mark.parametrize("length", [2, 4])
@pytest.mark.parametrize(("init", "key"), [("central_frame", "central"), ("inflate", "inflate")])
def test_tubelet_kernels(init, key, length):
    model = vivit_jax.from_pretrained(
        VIT, input_shape=(8, 12, 12, 3), tubelet_size=(length, 4, 4), embedding_init=init
    )
    assert_close(model.backbone.embedding.kernel[...], INIT[f"kernel_{key}_t{length}"], 1e-7)


@pytest.mark.parametrize(
    ("key", "frames", "side", "pooling"),
    [
        ("pos_tiled_cls", 8, 12, "cls"),
        ("pos_tiled_no_cls", 8, 12, "mean"),
        ("pos_resized_5x5", 2, 20, "cls"),
        ("pos_resized_2x2", 2, 8, "cls"),
        ("pos_resized_5x5_tiled_cls", 8, 20, "cls"),
    ],
)
def test_position_tables(key, frames, side, pooling):
    model = vivit_jax.from_pretrained(VIT, input_shape=(frames, side, side, 3), pooling=pooling)
    assert_close(table(model), INIT[key].reshape(-1, 16), 1e-6)


@pytest.mark.parametrize(
    ("key", "arguments"),
    [
        ("spatio_temporal_central", {}),
        ("spatio_temporal_inflate", {"embedding_init": "inflate"}),
        ("factorised_dot_product", {"variant": "factorised_dot_product"}),
        ("factorised_self_attention_zero_time", {"variant": "factorised_self_attention"}),
        (
            "factorised_self_attention_copied_time",
            {"variant": "factorised_self_attention", "temporal_attention_init": "copy"},
        ),
        ("average_pool_vit_cls", {"variant": "factorised_encoder", "temporal_depth": 0}),
    ],
)
def test_video_models_from_an_image_vit(key, arguments):
    model = vivit_jax.from_pretrained(VIT, input_shape=(8, 12, 12, 3), **arguments)
    assert_close(model(INIT["video"]), INIT[f"logits_{key}"], 1e-4)


def test_average_pool_with_the_class_token_that_scenic_leaves_at_zero():
    model = vivit_jax.from_pretrained(
        VIT, input_shape=(8, 12, 12, 3), variant="factorised_encoder", temporal_depth=0
    )
    model.backbone.encoder.class_token[...] *= 0
    assert_close(model(INIT["video"]), INIT["logits_average_pool_zero_cls"], 1e-4)


def test_zeroed_temporal_attention_can_still_learn():
    model = vivit_jax.from_pretrained(VIT, input_shape=(8, 12, 12, 3), variant="factorised_self_attention")
    gradients = nnx.grad(lambda model: model(INIT["video"])[:, 0].sum())(model)
    assert np.abs(gradients.backbone.encoder.blocks.stacked.temporal_attention.out.kernel[...]).max() > 1e-3


@pytest.mark.parametrize("name", ["timm", "timm_wide_without_class_row", "timm_mean_pooled", "transformers"])
def test_pytorch_vits_on_a_still_clip(name):
    io = np.load(REFERENCE / "torch_vits" / name / "io.npz")
    model = vivit_jax.from_pretrained(
        REFERENCE / "torch_vits" / name, input_shape=still(io["inputs"]).shape[1:]
    )
    assert_close(model(still(io["inputs"])), io["logits"], 1e-4)


def test_a_video_table_resizes_along_each_axis_separately():
    source = ROOT / "spatio_temporal" / "checkpoint"
    before = weights_of(vivit_jax.from_pretrained(source, input_shape=(8, 12, 20, 3)))[
        "backbone/encoder/positions"
    ]
    resized = vivit_jax.from_pretrained(source, input_shape=(14, 20, 12, 3), source_shape=(8, 12, 20))
    after = weights_of(resized)["backbone/encoder/positions"]
    assert after.shape == (7, 5, 3, 16)
    assert_close(after[::2, ::2], before[:, :, ::2], 1e-6)
    assert_close(after[1, 1, 0], before[:2, :2, 0].mean(axis=(0, 1)), 1e-6)


def test_resizing_keeps_a_linear_ramp_linear():
    ramp = np.linspace(0, 1, 4)[:, None, None] + np.linspace(0, 2, 9)[:, None]
    assert_close(
        resize_grid(ramp, (11, 2)), np.linspace(0, 1, 11)[:, None, None] + np.array([[0], [2]]), 1e-12
    )


@pytest.mark.download
@pytest.mark.parametrize("init", ["central_frame", "inflate"])
@pytest.mark.parametrize(
    "name", ["google/vit-base-patch16-224", "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"]
)
def test_public_vits(name, init):
    noise = np.random.default_rng(0).uniform(-1, 1, (1, 224, 224, 3)).astype(np.float32)
    model = vivit_jax.from_pretrained(name, input_shape=(2, 224, 224, 3), embedding_init=init)
    expected = np.load(REFERENCE / "torch_vits" / "public_vits.npz")[name.partition("/")[0]]
    assert_close(model(still(noise)), expected, 1e-3)
