"""The Perceiver against the official code and transformers."""

import json
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import perceiver_jax
from perceiver_jax import (
    Patches,
    Perceiver,
)
from perceiver_jax.fourier import fourier_features, frequencies, on_grid
from tests.perceiver_models import SMALL, AsTheyAre
from tests.support import REFERENCE, assert_close
from vidjax import UserError
from vidjax.converting.naming import fuse, stack_blocks, under
from vidjax.model.blueprint import Blueprint
from vidjax.model.calls import Call
from vidjax.tasks import Classifier

ROOT = REFERENCE / "perceiver"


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


def test_another_familys_checkpoint_is_refused(trained):
    for source, message in (
        (trained, "holds a ViViT"),
        (REFERENCE / "vivit" / "hf_vivit", "not a Perceiver"),
    ):
        with pytest.raises(UserError, match=message):
            perceiver_jax.from_pretrained(source)
