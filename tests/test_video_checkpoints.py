"""VideoMAE, V-JEPA 2 and Hugging Face's ViViT, against what transformers computes."""

import json
import logging
import re
import shutil
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import nnx

import vidjax
import vivit_jax
from tests.support import PEER_PYTHON, assert_close, needs_peers
from vidjax import UserError

pytestmark = [pytest.mark.slow, needs_peers]

WRITER = Path(__file__).with_name("write_video_models.py")
IMAGENET_MEAN = (0.485, 0.456, 0.406)
TO_OFFICIAL = {
    r"embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"encoder\.layer\.": "blocks.",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"attention\.attention": "attn",
    r"attention\.output\.dense": "attn.proj",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
    r"query\.bias": "q_bias",
    r"value\.bias": "v_bias",
    r"layernorm\.": "norm.",
    r"classifier\.": "head.",
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("video_models")
    subprocess.run([PEER_PYTHON, WRITER, root], check=True)
    return root


def assert_matches(source, reference, tolerance=1e-4, **arguments):
    io = np.load(reference)
    model = vivit_jax.from_pretrained(source, input_shape=io["clips"].shape[1:], **arguments)
    graph, state = nnx.split(model)
    quickly = {"xla_backend_optimization_level": 0}
    forward = jax.jit(lambda state, clips: nnx.merge(graph, state)(clips), compiler_options=quickly)
    assert np.abs(io["outputs"][0] - io["outputs"][1]).max() > 100 * tolerance
    assert_close(forward(state, io["clips"]), io["outputs"], tolerance)
    return model


def edited(folder, destination, *, without=(), **fields):
    """A copy with other fields in its config, and `without` some fields or tensors."""
    copy = shutil.copytree(folder, destination / "edited")
    config = json.loads((copy / "config.json").read_text()) | fields
    tensors = safetensors.numpy.load_file(copy / "model.safetensors")
    for name in without:
        del (config if name in config else tensors)[name]
    (copy / "config.json").write_text(json.dumps(config))
    safetensors.numpy.save_file(tensors, copy / "model.safetensors")
    return copy


def official_file(folder, path, encoder_prefix="", **more):
    """The same weights as the authors' scripts save them."""
    tensors = dict(more)
    for name, array in safetensors.numpy.load_file(folder / "model.safetensors").items():
        for pattern, replacement in TO_OFFICIAL.items():
            name = re.sub(pattern, replacement, name)
        tensors[name.replace("videomae.", encoder_prefix)] = array
    for name in [name for name in tensors if name.endswith("query.weight")]:
        parts = [tensors.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        tensors[name.replace("query", "qkv")] = np.concatenate(parts)
    np.savez(path, **{f"module/{name}": array for name, array in tensors.items()})
    return path


@pytest.mark.parametrize(
    "case",
    [
        "videomae_classifier",
        "videomae_first_patch",
        "videomae_pretrained",
        "videomae_no_final_norm",
        "videomae_unusual",
        "vjepa2_encoder",
        "vjepa2_classifier",
        "vjepa2_unusual",
        "videomae_relu",
        "vjepa2_silu",
    ],
)
def test_a_model_gives_what_transformers_does(models, case):
    assert_matches(models / case, models / case / "io.npz")


@pytest.mark.parametrize("case", ["videomae_classifier", "vjepa2_classifier"])
def test_positions_follow_another_clip_shape(models, case):
    assert_matches(models / case, models / case / "reshaped.npz")


@pytest.mark.parametrize(
    ("case", "reference", "prefix"),
    [
        ("videomae_classifier", "official.npz", ""),
        ("videomae_first_patch", "io.npz", ""),
        ("videomae_pretrained", "io.npz", "encoder."),
    ],
)
def test_an_official_videomae_file_gives_the_same(models, tmp_path, case, reference, prefix):
    file = official_file(models / case, tmp_path / "checkpoint.npz", prefix)
    with pytest.raises(UserError, match="Give num_heads"):
        vivit_jax.from_pretrained(file)
    assert assert_matches(file, models / case / reference, num_heads=2).mean == IMAGENET_MEAN


def test_an_official_videomae_may_have_layer_scale(models, tmp_path):
    """Each scale undoes a division of its branch's last layer."""
    tensors = dict(np.load(official_file(models / "videomae_first_patch", tmp_path / "plain.npz")))
    rng = np.random.default_rng(0)
    for block in ("module/blocks.0", "module/blocks.1"):
        for name, layer in (("gamma_1", "attn.proj"), ("gamma_2", "mlp.fc2")):
            scale = rng.uniform(0.5, 2, 28).astype(np.float32)
            tensors[f"{block}.{name}"] = scale
            tensors[f"{block}.{layer}.weight"] /= scale[:, None]
            tensors[f"{block}.{layer}.bias"] /= scale
    np.savez(tmp_path / "scaled.npz", **tensors)
    assert_matches(tmp_path / "scaled.npz", models / "videomae_first_patch" / "io.npz", num_heads=2)


def test_fine_tuning_keeps_the_pooler_and_resumes(models, videos, tmp_path, command):
    source = models / "vjepa2_silu"
    fields = {"init.source": source, "inputs.num_frames": 4, "inputs.crop_size": 12, "num_steps": 2}
    arguments = ["train", "--config", "vivit/finetune", "--data", videos, "--workdir", tmp_path / "run"]
    arguments += [f"--config.{name}={value}" for name, value in fields.items()]
    command(*arguments)
    command(*arguments)
    before = vivit_jax.from_pretrained(source).backbone.encoder.pool
    after = vivit_jax.from_pretrained(tmp_path / "run").backbone.encoder.pool
    assert after.mlp.activation == "silu"
    assert_close(after.query_token[...], before.query_token[...], 1e-2)


def test_videomae_biases_may_have_their_first_names(models, tmp_path):
    copy = edited(models / "videomae_classifier", tmp_path)
    tensors = safetensors.numpy.load_file(copy / "model.safetensors")
    for old, new in (("query.bias", "q_bias"), ("value.bias", "v_bias")):
        tensors = {name.replace(old, new): array for name, array in tensors.items()}
    safetensors.numpy.save_file(tensors, copy / "model.safetensors")
    assert_matches(copy, copy / "io.npz")


@pytest.mark.parametrize(
    ("case", "reason"),
    [("videomae_pretrained", "the decoder serves only"), ("vjepa2_encoder", "the predictor serves only")],
)
def test_what_only_pretraining_uses_is_dropped(models, caplog, case, reason):
    with caplog.at_level(logging.INFO, "vidjax"):
        model = vivit_jax.from_pretrained(models / case)
    assert reason in caplog.text
    assert "new:" not in caplog.text
    assert model.input_shape == (4, 8, 8, 3)
    assert model.mean == IMAGENET_MEAN


@pytest.mark.parametrize(("case", "seconds"), [("videomae_classifier", 4 / 30), ("vjepa2_classifier", 1 / 8)])
def test_a_converted_model_has_the_source_inputs(models, tmp_path, command, case, seconds):
    command("convert", "--config", "vivit/finetune", "--source", models / case, "--output", tmp_path / "out")
    model = vidjax.load(tmp_path / "out")
    inputs = model.description.inputs
    assert model.class_names == ["walk", "run", "jump"]
    assert inputs.mean == (0.1, 0.2, 0.3)
    assert inputs.std == (0.4, 0.5, 0.6)
    assert inputs.stride / inputs.fps == pytest.approx(seconds)
    assert_matches(tmp_path / "out", models / case / "io.npz")


@pytest.mark.parametrize(
    ("case", "changes", "message"),
    [
        ("videomae_classifier", {"hidden_act": "laplace"}, "laplace"),
        ("videomae_classifier", {"model_type": "umt"}, "model_type='umt'"),
        ("videomae_classifier", {"auto_map": {}}, "auto_map"),
        ("videomae_classifier", {"num_hidden_layers": 3}, "num_hidden_layers=3"),
        ("videomae_classifier", {"patch_size": 2}, "patch_size=2"),
        ("videomae_classifier", {"without": ["fc_norm.weight"]}, "no tensor fc_norm.weight"),
        ("videomae_classifier", {"use_mean_pooling": False}, "no tensor norm.weight"),
        ("vjepa2_classifier", {"use_SiLU": True}, "use_SiLU"),
        ("vjepa2_classifier", {"num_pooler_layers": 2}, "no place for.*self_attention_layers.2"),
        ("vjepa2_encoder", {"qkv_bias": False}, "no place for.*bias"),
        ("vivit", {"video_size": [4, 8]}, "video_size"),
    ],
)
def test_what_cannot_be_loaded_exactly_is_refused_by_name(models, tmp_path, case, changes, message):
    with pytest.raises(UserError, match=message):
        vivit_jax.from_pretrained(edited(models / case, tmp_path, **changes))


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        ("pos_embed", "use_learnable_pos_emb"),
        ("blocks.0.attn.qkv.bias", "V-JEPA 2"),
    ],
)
def test_an_official_file_with_another_option_is_refused(models, tmp_path, tensor, message):
    file = official_file(models / "videomae_classifier", tmp_path / "file.npz", **{tensor: np.ones(28)})
    with pytest.raises(UserError, match=message):
        vivit_jax.from_pretrained(file, num_heads=2)


@pytest.mark.parametrize(
    "changes",
    [
        {"video_size": [4, 8, 12], "without": ["num_frames", "image_size"]},
        {"video_size": [4, 8, 12], "num_frames": 32, "image_size": 224},
        {"video_size": [32, 224, 224]},
    ],
)
def test_vivit_may_state_its_shape_as_video_size(models, tmp_path, changes):
    copy = edited(models / "vivit", tmp_path, **changes)
    assert vivit_jax.from_pretrained(copy).backbone.input_shape == (4, 8, 12, 3)
    assert_matches(copy, copy / "io.npz")


def test_placeholders_are_not_class_names(models, tmp_path):
    placeholders = edited(models / "vivit", tmp_path / "a", id2label={"0": "LABEL_0", "1": "LABEL_1"})
    named = edited(models / "vivit", tmp_path / "b", id2label={"0": "LABEL_0", "1": "run"})
    assert vivit_jax.from_pretrained(placeholders).class_names is None
    assert vivit_jax.from_pretrained(named).class_names == ("LABEL_0", "run")


@pytest.mark.download
def test_the_released_vjepa2_gives_what_transformers_does(tmp_path):
    name = "facebook/vjepa2-vitl-fpc64-256"
    subprocess.run([PEER_PYTHON, WRITER, tmp_path, name], check=True)
    assert assert_matches(name, tmp_path / "io.npz", 1e-3).mean == IMAGENET_MEAN
