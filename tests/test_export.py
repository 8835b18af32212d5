"""Models taken elsewhere, and brought back."""

import dataclasses
import http.server
import json
import os
import subprocess
import sys
import threading

import huggingface_hub
import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import nnx

import vidjax
import vivit_jax
from tests.support import PEER_PYTHON, REFERENCE, assert_close, needs_peers, save_random_model
from vidjax import UserError
from vidjax.config import bind, load_config
from vidjax.inference.model import Model
from vidjax.model.description import Description
from vidjax.training.experiment import Experiment
from vivit_jax import export

# 129 tokens, which a platform's own attention would take.
WIDE_VIVIT = {"inputs.crop_size": (64, 64), "inputs.mean": (0.4, 0.5, 0.6), "inputs.std": (0.2, 0.3, 0.4)}


def outputs_of(model, views):
    inputs = model.description.inputs
    return jax.jit(lambda views: model.module(inputs.normalise(inputs.to_float(views), np.float32)))(views)


@pytest.mark.parametrize(
    ("config", "overrides"),
    [
        ("vivit/demo", WIDE_VIVIT),
        *(
            pytest.param(name, {}, marks=pytest.mark.slow)
            for name in (
                "morphmlp/small",
                "morphmlp/segmentation_small",
                "cvrl/probe_small:untrained",
                "cvrl/pretrain_small",
                "perceiver/video_small",
                "perceiver/audio_small",
                "perceiver/points_small",
            )
        ),
    ],
)
def test_stablehlo_gives_the_same_outputs_at_any_batch_size(config, overrides, tmp_path, command):
    model = save_random_model(config, tmp_path / "model", overrides)
    command("export", tmp_path / "model", "--format", "stablehlo", "--output", tmp_path / "program")
    program, inputs = (
        jax.export.deserialize(bytearray((tmp_path / "program").read_bytes())),
        model.description.inputs,
    )
    views = (
        np.random.default_rng(0)
        .uniform(0, 255 if inputs.host_dtype is np.uint8 else 1, (3, *inputs.host_shape))
        .astype(inputs.host_dtype)
    )
    expected = outputs_of(model, views)
    assert np.ptp(expected) > 0.01
    for count in (1, 3):
        assert_close(program.call(views[:count]), expected[:count], 1e-4)
    assert "custom_call" not in program.mlir_module().replace("custom_call @shape_assertion", "").replace(
        "custom_call @mhlo.erf", ""
    )
    assert json.loads((tmp_path / "program.json").read_text())["output_names"] == (
        None if "pretrain" in config else list("abc")
    )
    assert (
        "already exists"
        in command(
            "export", tmp_path / "model", "--format", "stablehlo", "--output", tmp_path / "program", status=1
        ).err
    )


def test_the_transformers_folder_is_the_one_that_was_converted(tmp_path, command):
    source = REFERENCE / "vivit" / "hf_vivit"
    shape = ["--config.inputs.num_frames=8", "--config.inputs.crop_size=12"]
    command(
        "convert", "--config", "vivit/finetune", *shape, "--source", source, "--output", tmp_path / "model"
    )
    command("export", tmp_path / "model", "--format", "transformers", "--output", tmp_path / "out")
    np.testing.assert_equal(
        *(safetensors.numpy.load_file(folder / "model.safetensors") for folder in (tmp_path / "out", source))
    )
    ours, theirs = (json.loads((folder / "config.json").read_text()) for folder in (tmp_path / "out", source))
    assert {name for name in ours if ours[name] != theirs.get(name)} == {"hidden_act", "problem_type"}
    clips = np.random.default_rng(0).normal(size=(1, 8, 12, 12, 3)).astype("f")
    assert_close(
        vivit_jax.from_pretrained(tmp_path / "out")(clips), vivit_jax.from_pretrained(source)(clips), 0
    )


@needs_peers
@pytest.mark.slow
@pytest.mark.parametrize("crop", [(32, 32), (32, 48)])
def test_transformers_itself_gives_the_same_logits(crop, tmp_path):
    model = save_random_model("vivit/demo", tmp_path / "model", WIDE_VIVIT | {"inputs.crop_size": crop})
    model.export(tmp_path / "out", "transformers")
    clips = np.random.default_rng(0).integers(256, size=(1, 8, *crop, 3), dtype=np.uint8)
    np.save(tmp_path / "clips.npy", clips)
    program = (
        "import numpy, transformers\n"
        "model, report = transformers.VivitForVideoClassification.from_pretrained('out', "
        "output_loading_info=True)\n"
        "assert not any(report.values()), report\n"
        "inputs = transformers.VivitImageProcessor.from_pretrained('out')(list(numpy.load('clips.npy')[0]), "
        "do_resize=False, return_tensors='pt')\n"
        "numpy.save('logits.npy', model(**inputs).logits.detach())"
    )
    subprocess.run([PEER_PYTHON, "-c", program], cwd=tmp_path, check=True)
    assert_close(np.load(tmp_path / "logits.npy"), outputs_of(model, clips), 1e-4)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("vivit/demo:factorised_encoder", "the variant factorised_encoder"),
        ("perceiver/points_small", "not a Perceiver"),
    ],
)
def test_what_transformers_cannot_represent_is_refused(config, message, tmp_path):
    with pytest.raises(UserError, match=message):
        save_random_model(config, tmp_path / "model").export(tmp_path / "out", "transformers")
    assert not (tmp_path / "out").exists()


class Renamed(vivit_jax.ViViT):
    pass


class Reversed(vivit_jax.ViViT):
    def __call__(self, clips, *, key=None):
        return super().__call__(clips[:, ::-1], key=key)


class WithExtraWeight(vivit_jax.ViViT):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.gain = nnx.Param(np.ones(1, np.float32))


class OwnAttention(vivit_jax.Attention):
    pass


class OwnMlp(vivit_jax.Mlp):
    pass


def random_model(factory=vivit_jax.ViViT, overrides=None, *, head="random"):
    """The demo model as an instance of `factory`. `head` is "random", "zero" or None."""
    experiment = Experiment.from_config(load_config("vivit/demo", overrides))
    backbone = dataclasses.replace(experiment.backbone, factory=factory)
    description = Description(experiment.inputs, backbone, head and experiment.task, ("a", "b", "c"))
    rng = np.random.default_rng(0)
    weights = {}
    for name, array in description.blueprint.shapes.items():
        is_zero = head == "zero" and name.startswith("head/")
        weights[name] = np.float32(rng.normal(0, 0 if is_zero else 0.3, array.shape))
    return Model("random", description, weights, None, "float32")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"factory": Reversed}, "This Reversed does not compute what a stock ViViT"),
        ({"factory": Reversed, "head": "zero"}, "the features differ"),
        ({"factory": WithExtraWeight}, "no place for the weights backbone/gain"),
        ({"overrides": {"backbone.attention": OwnAttention}}, "the attention OwnAttention"),
        ({"overrides": {"backbone.block": bind(vivit_jax.Block, mlp=OwnMlp)}}, "the MLP OwnMlp"),
        ({"overrides": {"backbone.positions": vivit_jax.Positions}}, "the positions Positions"),
        ({"overrides": {"backbone.pooling": vivit_jax.MaxPool}}, "max pooling"),
    ],
)
def test_a_changed_model_is_refused_and_leaves_nothing(arguments, message, tmp_path):
    with pytest.raises(UserError, match=message):
        random_model(**arguments).export(tmp_path / "new" / "out", "transformers")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("head", ["random", None])
def test_a_subclass_that_computes_the_same_is_exported(head, tmp_path):
    model = random_model(Renamed, head=head)
    model.export(tmp_path, "transformers")
    clips = np.random.default_rng(1).normal(size=(1, 8, 32, 32, 3)).astype("f")
    module = model.module if head else model.module.backbone
    assert_close(vivit_jax.from_pretrained(tmp_path)(clips), module(clips), 1e-5)


def test_a_fault_in_the_export_itself_is_caught(tmp_path, monkeypatch):
    monkeypatch.setitem(export._BLOCK_LAYERS, "attention/norm", "layernorm_after")
    monkeypatch.setitem(export._BLOCK_LAYERS, "mlp/norm", "layernorm_before")
    with pytest.raises(UserError, match="differ by up to"):
        random_model().export(tmp_path, "transformers")
    assert not any(tmp_path.iterdir())


@needs_peers
@pytest.mark.slow
def test_the_export_runs_transformers_where_it_is_installed(tmp_path):
    ask = "import sysconfig; print(sysconfig.get_path('purelib'))"
    peer_packages = subprocess.check_output([PEER_PYTHON, "-c", ask], text=True).strip()
    program = (
        f"import logging, sys; sys.path.insert(0, {peer_packages!r}); import transformers\n"
        "from tests.test_export import random_model\n"
        "logging.basicConfig(); logging.getLogger('vidjax').setLevel('INFO')\n"
        f"random_model().export({str(tmp_path / 'classifier')!r}, 'transformers')\n"
        f"random_model(head=None).export({str(tmp_path / 'backbone')!r}, 'transformers')\n"
    )
    result = subprocess.run(
        [sys.executable, "-c", program],
        cwd=REFERENCE.parents[1],
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("by running transformers on them") == 2


def test_a_mirror_with_a_timeout_of_decades_is_asked(tmp_path):
    paths = []

    class EmptyMirror(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            paths.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), EmptyMirror) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_ETAG_TIMEOUT": "1500000000",
            "HF_HOME": str(tmp_path),
        }
        program = "from vidjax.storage.hub import Repository; print(Repository('a/b').fetch('c'))"
        result = subprocess.run(
            [sys.executable, "-c", program], env=os.environ | settings, capture_output=True, text=True
        )
        server.shutdown()
    assert result.stdout == "None\n", result.stderr
    assert "/a/b/resolve/main/c" in paths


def test_a_saved_model_opens_by_its_hub_name(trained, videos, tmp_path, monkeypatch):
    vidjax.load(trained).save(tmp_path / "someone" / "model")

    def download(repository, file):
        if not (tmp_path / repository).exists():
            raise huggingface_hub.errors.LocalEntryNotFoundError(file)
        return tmp_path / repository / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert vidjax.load("someone/model").predict(videos / "test") == vidjax.load(trained).predict(
        videos / "test"
    )
    with pytest.raises(UserError, match="someone/other does not exist here, and could not be fetched"):
        vidjax.load("someone/other")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)
    with pytest.raises(UserError, match=r"runs/typo does not exist\."):
        vidjax.load("runs/typo")
