"""Today's image ViTs against transformers and timm, in all four variants."""

import json
import logging
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import nnx

import vidjax
import vivit_jax
from tests.image_vit_cases import TIMM_CASES, TRANSFORMERS_CASES
from tests.support import PEER_PYTHON, assert_close, needs_peers
from vidjax import UserError
from vidjax.config import load_config
from vidjax.converting.containers import Container
from vidjax.converting.ledger import Ledger
from vidjax.model.blueprint import weights_of
from vidjax.training.experiment import Experiment
from vivit_jax.converting.timm_vits import read_timm

pytestmark = [pytest.mark.slow, needs_peers]

WRITER = Path(__file__).with_name("write_image_vits.py")
CASES = [*TRANSFORMERS_CASES, *TIMM_CASES]
# Between them, these have every part.
ALL_PARTS = [
    "timm_dinov3_gated",
    "dinov2_registers_classifier",
    "clip_classifier",
    "timm_siglip2",
    "timm_mae",
]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image_vits")
    subprocess.run([PEER_PYTHON, WRITER, folder], check=True)
    return folder


def recorded(folder, case, size="other"):
    with np.load(folder / f"{case}.npz") as arrays:
        return arrays[f"{size}_images"], arrays[f"{size}_outputs"]


def still(images, num_frames=2):
    return np.repeat(images[:, None], num_frames, axis=1)


def run(model, clips):
    return nnx.jit(lambda model, clips: model(clips))(model, clips)


def outputs(source, clips, **options):
    return run(vivit_jax.from_pretrained(source, input_shape=clips.shape[1:], **options), clips)


def starting_point(source, **overrides):
    config = load_config("vivit/finetune", {"init.source": str(source), **overrides})
    return Experiment.from_config(config).starting_point(("a", "b"))


@pytest.mark.parametrize("case", CASES)
def test_a_still_clip_of_another_size_gives_the_sources_outputs(written, case):
    images, expected = recorded(written, case)
    assert_close(outputs(written / case, still(images)), expected, 1e-4)


@pytest.mark.parametrize("case", ["dinov2", "dinov3", "siglip_towers", "timm_deit3"])
def test_inflation_at_the_sources_own_size(written, case):
    images, expected = recorded(written, case, "own")
    assert_close(outputs(written / case, still(images), embedding_init="inflate"), expected, 1e-4)


@pytest.mark.parametrize("case", ["dinov3", "dinov2_registers_classifier", "siglip_towers"])
def test_model_2_with_average_pooling_is_the_source_on_each_frame(written, case):
    images, expected = recorded(written, case)
    clip = np.repeat(images, 2, axis=0)[None]  # One tubelet of each image.
    actual = outputs(written / case, clip, variant="factorised_encoder", temporal_depth=0)
    assert_close(actual[0], expected.mean(axis=0), 1e-4)


def test_model_3_starts_as_the_source_on_a_long_still_clip(written):
    images, expected = recorded(written, "timm_siglip2")
    actual = outputs(written / "timm_siglip2", still(images, 6), variant="factorised_self_attention")
    assert_close(actual, expected, 1e-4)


def test_model_3_copies_the_layer_scale_to_its_temporal_attention(written):
    weights = weights_of(vivit_jax.from_pretrained(written / "dinov3", variant="factorised_self_attention"))
    scales = "encoder/blocks/stacked/scales"
    np.testing.assert_array_equal(weights[f"{scales}/temporal_attention"], weights[f"{scales}/attention"])


@pytest.mark.parametrize(
    "variant",
    ["spatio_temporal", "factorised_encoder", "factorised_self_attention", "factorised_dot_product"],
)
@pytest.mark.parametrize("case", [*ALL_PARTS, "timm_dinov3"])
def test_each_variant_takes_the_weights_and_stays_in_bfloat16(written, case, variant):
    description, weights = starting_point(
        written / case, **{"backbone.variant": variant, "inputs.crop_size": 8}
    )
    fresh = [name for name in description.blueprint.shapes if name not in weights]
    assert all(name.startswith(("head/", "backbone/temporal_encoder/")) for name in fresh)

    def features(clips):
        backbone = description.backbone_call.build(input_shape=clips.shape[1:], rngs=nnx.Rngs(0))
        pooled = backbone(clips, key=jax.random.key(0))
        assert pooled.shape == (2, backbone.width)
        return pooled

    assert jax.eval_shape(features, jax.ShapeDtypeStruct((2, 4, 8, 8, 3), "bfloat16")).dtype == "bfloat16"


def test_a_rotary_model_starts_blind_to_time_and_can_learn_it(written):
    images, _ = recorded(written, "dinov3")
    forwards = np.repeat(images, 2, axis=0)
    clips = np.stack([forwards, forwards[::-1]])
    model = vivit_jax.from_pretrained(written / "dinov3", input_shape=clips.shape[1:])

    @nnx.jit
    @nnx.value_and_grad
    def gap(model):
        features = model(clips)
        return (features[0] - features[1]).sum()

    before, gradients = gap(model)
    assert abs(before) < 1e-4
    table = model.encoder.position_encoding.positions
    table[...] += 0.1 * np.sign(gradients["encoder"]["position_encoding"]["positions"][...])
    assert gap(model)[0] > 1e-2


@pytest.mark.parametrize("case", ALL_PARTS)
def test_the_parts_are_saved_reloaded_and_exported(written, case, tmp_path, command):
    images, expected = recorded(written, case)
    clips = still(images)
    inputs = ("--config.inputs.num_frames=2", f"--config.inputs.crop_size={images.shape[1:3]}")
    command(
        "convert",
        "--config",
        "vivit/finetune",
        *inputs,
        "--source",
        written / case,
        "--output",
        tmp_path / "model",
    )
    assert "image_parts" not in (tmp_path / "model" / "model.json").read_text()
    assert_close(outputs(tmp_path / "model", clips), expected, 1e-4)

    command("export", tmp_path / "model", "--format", "stablehlo", "--output", tmp_path / "program")
    program = jax.export.deserialize(bytearray((tmp_path / "program").read_bytes()))
    views = np.random.default_rng(0).integers(0, 256, clips.shape, np.uint8)
    model = vidjax.load(tmp_path / "model")
    pixels = model.description.inputs
    normalised = pixels.normalise(pixels.to_float(views), np.float32)
    module = model.module if model.description.task else model.module.backbone
    assert_close(program.call(views), run(module, normalised), 1e-4)


def test_a_saved_rotary_model_takes_longer_clips(written, tmp_path, command):
    command(
        "convert",
        "--config",
        "vivit/finetune",
        "--source",
        written / "dinov3",
        "--output",
        tmp_path / "model",
    )
    model = vivit_jax.from_pretrained(tmp_path / "model", input_shape=(24, 8, 8, 3))
    assert model.encoder.position_encoding.positions.shape == (12, 1, 1, 16)


@pytest.mark.parametrize("case", ["dinov2_registers", "dinov3", "clip_towers", "timm_siglip", "timm_dinov3"])
def test_a_bare_file_is_read_by_its_familys_convention(written, case, tmp_path, caplog):
    images, expected = recorded(written, case, "own")
    bare = shutil.copy(written / case / "model.safetensors", tmp_path)
    clips = still(images)
    actual = outputs(bare, clips, num_heads=2, source_shape=clips.shape[1:4])
    assert_close(actual, expected, 1e-4)
    assert "does not say everything" in caplog.text


@pytest.mark.parametrize(
    ("file", "settings", "mean"),
    [
        ("preprocessor_config.json", {"image_mean": [0.1, 0.2, 0.3]}, (0.1, 0.2, 0.3)),
        ("processor_config.json", {"image_processor": {"image_mean": [0.3, 0.2, 0.1]}}, (0.3, 0.2, 0.1)),
        ("other.json", {}, (0.48145466, 0.4578275, 0.40821073)),
    ],
)
def test_the_pixel_range_comes_along(written, tmp_path, file, settings, mean):
    source = shutil.copytree(written / "clip_towers", tmp_path / "clip")
    (source / file).write_text(json.dumps(settings))
    assert starting_point(source)[0].inputs.mean == mean


def test_a_shipped_crop_adapts_to_the_patch_and_a_chosen_one_is_refused(written, caplog):
    with caplog.at_level(logging.WARNING):
        description, _ = starting_point(written / "dinov2_patch14")
    assert description.inputs.shape == (16, 98, 98, 3)
    assert "inputs.crop_size=98 in place of 96" in caplog.text
    with pytest.raises(UserError, match=r"inputs.crop_size=100 .* Use 98"):
        starting_point(written / "dinov2_patch14", **{"inputs.crop_size": 100})


@pytest.mark.parametrize("case", ["timm_siglip2", "timm_mae", "dinov2_classifier"])
def test_fine_tuning_may_choose_another_pooling(written, case):
    description, weights = starting_point(written / case, **{"backbone.pooling": "mean"})
    assert description.backbone_call.arguments["pooling"] == "mean"
    assert not any("/pool/" in name for name in weights)


def test_the_unpooled_features_of_a_dinov2_classifier_average_to_its_pooled_ones(written):
    clips = still(recorded(written, "dinov2_classifier")[0])
    backbone = vivit_jax.from_pretrained(written / "dinov2_classifier", input_shape=clips.shape[1:]).backbone
    unpooled, pooled = nnx.jit(lambda model: (model.unpooled(clips), model(clips)))(backbone)
    assert_close(unpooled.mean(axis=(1, 2, 3)), pooled, 1e-5)


class OwnBlock(vivit_jax.Block):
    pass


def test_a_users_block_keeps_the_sources_activation(written):
    images, expected = recorded(written, "clip_towers")
    assert_close(outputs(written / "clip_towers", still(images), block=OwnBlock), expected, 1e-4)


def test_each_of_timms_architectures_is_known_by_its_name(written):
    facts = json.loads((written / "timm_architectures.json").read_text())
    assert len(facts) > 80
    activations = {"GELU": "gelu", "GELUTanh": "gelu_tanh", "QuickGELU": "quick_gelu", "SiLU": "silu"}
    for name, (num_heads, activation, norm_epsilon, pooling) in facts.items():
        read = read_timm(Ledger(name, {}), Container(name, {}, {"architecture": name}, {}))
        actual = (read.num_heads, read.activation, read.norm_epsilon, read.pooling)
        assert actual == (num_heads, activations[activation], norm_epsilon, pooling), name


@pytest.mark.download
def test_the_released_dinov2(tmp_path):
    subprocess.run([PEER_PYTHON, WRITER, tmp_path, "facebook/dinov2-small"], check=True)
    for size in ("own", "other"):
        images, expected = recorded(tmp_path, "released", size)
        assert_close(outputs("facebook/dinov2-small", still(images)), expected, 1e-3)


def test_the_parts_shard_over_eight_devices():
    output = subprocess.check_output([sys.executable, "-m", "tests.image_parts_on_eight_devices"], text=True)
    facts = json.loads(output.splitlines()[-1])
    assert facts["fraction_on_a_device"] < 0.3
    assert facts["difference"] < 1e-5
    assert facts["untrained"] == []
