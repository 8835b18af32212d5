"""One way from a checkpoint to weights: unwrapping, and the rule between a config and a checkpoint."""

import copy
import json
import shutil

import chex
import numpy as np
import pytest
import safetensors.numpy

import morphmlp_jax
import vidjax
import vivit_jax
from tests.own_classes import OwnTask, ScaledViViT, ViViTWithoutEmbeddingBias
from tests.support import REFERENCE, TINY, assert_close, flags, save_random_model
from tests.test_vivit_converter import STILL, TORCH, VIT, edited, weights
from vidjax import UserError
from vidjax.checkpoints.run import Run
from vidjax.checkpoints.saved_model import read_model, save_model
from vidjax.config import bind, load_config
from vidjax.storage import as_path
from vidjax.storage.hub import Repository
from vidjax.training.experiment import Experiment
from vidjax.workflows.convert import convert

CLASSES = ("a", "b", "c")
TIMM = safetensors.numpy.load_file(TORCH / "timm" / "model.safetensors")


def start(config, source, overrides=None, classes=CLASSES):
    config = load_config(config, {"init.source": str(source), **(overrides or {})})
    return Experiment.from_config(config).starting_point(classes)


def timm_file(folder, **sets):
    """Each keyword is a prefix, and its value the number that is added to that copy of the weights."""
    tensors = {prefix + name: array + shift for prefix, shift in sets.items() for name, array in TIMM.items()}
    np.savez(folder / "weights.npz", **tensors)
    return folder / "weights.npz"


def head_shift(file, **arguments):
    return float(np.mean(weights(file, num_heads=4, **arguments)["head/bias"] - TIMM["head.bias"]))


@pytest.fixture(scope="module")
def vivit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "vivit"
    save_random_model("vivit/demo", folder, TINY)
    return folder


@pytest.fixture(scope="module")
def morphmlp(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "morphmlp"
    save_random_model("morphmlp/small:parallel", folder)
    return folder


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: f"state_dict/model.{name}",
        lambda name: f"module/{name}",
        lambda name: f"teacher/module.backbone.{name}",
        lambda name: f"anything/at.all.{name}",
        lambda name: "_orig_mod." + name.replace("blocks.0.", "blocks.0._orig_mod."),
    ],
)
def test_a_model_is_found_under_any_wrapper(tmp_path, rename):
    np.savez(tmp_path / "wrapped.npz", epoch=3, **{rename(name): array for name, array in TIMM.items()})
    expected = weights(TORCH / "timm")
    chex.assert_trees_all_equal(weights(tmp_path / "wrapped.npz", num_heads=4), expected)


def test_an_optimisers_moments_are_not_a_set_of_weights(tmp_path):
    tensors = dict(np.load(VIT))
    state = {f"params/{name}": array for name, array in tensors.items()}
    state |= {f"opt_state/0/mu/{name}": 0 * array for name, array in tensors.items()}
    np.savez(tmp_path / "state.npz", **state)
    chex.assert_trees_all_equal(weights(tmp_path / "state.npz"), weights(VIT))


def test_shards_of_bin_files(tmp_path):
    files = {name: f"pytorch_model-{index % 2}.bin" for index, name in enumerate(TIMM)}
    for file in set(files.values()):
        safetensors.numpy.save_file(
            {name: TIMM[name] for name in files if files[name] == file}, tmp_path / file
        )
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    assert head_shift(tmp_path) == 0
    (tmp_path / "pytorch_model-1.bin").unlink()
    with pytest.raises(UserError, match=r"not beside it: pytorch_model-1\.bin"):
        head_shift(tmp_path)


def test_several_sets_of_weights_are_named_and_can_be_chosen(tmp_path, caplog):
    file = timm_file(tmp_path, **{"state_dict/": 0, "state_dict_ema/": 1})
    assert head_shift(file) == pytest.approx(1)
    assert "2 sets of weights: state_dict, state_dict_ema" in caplog.text
    assert head_shift(file, checkpoint="state_dict") == 0
    file = timm_file(tmp_path, **{"model/encoder_q.": 0, "model/encoder_k.": 2})
    with pytest.raises(UserError, match=r"model/encoder_k, model/encoder_q\. Choose one"):
        head_shift(file)
    assert head_shift(file, checkpoint="encoder_k") == pytest.approx(2)


def test_a_multi_label_head_gets_a_sigmoid(tmp_path):
    source = edited(TORCH / "transformers", tmp_path, problem_type="multi_label_classification")
    config = load_config("vivit/finetune", {"inputs.crop_size": 12, "inputs.num_frames": 2})
    convert(config, str(source), str(tmp_path / "model"))
    model = vidjax.load(tmp_path / "model")
    scores = model.predict([np.zeros((4, 12, 12, 3), np.uint8)])[0].scores
    logits = np.asarray(model.module(-np.ones((1, *STILL), "f")))[0]
    assert_close([scores[name] for name in model.class_names], 1 / (1 + np.exp(-logits)), 1e-4)


def test_morphmlp_takes_a_ratio_for_each_stage(tmp_path):
    case = REFERENCE / "morphmlp" / "video16_tiny"
    tensors = dict(np.load(case / "weights.npz"))
    for name, array in tensors.items():
        if name.startswith("blocks4.") and ".mlp.fc" in name and not name.endswith("fc2.bias"):
            tensors[name] = np.concatenate([array, array], axis=int("fc2" in name))
    np.savez(tmp_path / "wide.npz", **tensors)
    lengths = json.loads((case / "case.json").read_text())["chunk_lengths"]
    overrides = {"backbone.chunk_lengths": lengths}
    description, _ = start("morphmlp/kinetics400", tmp_path / "wide.npz", overrides)
    assert description.backbone_call.arguments["mlp_ratio"] == (3, 3, 3, 6)


@pytest.mark.parametrize("wiring", [None, "skip", "time_space"])
def test_a_wiring_that_is_set_is_built_even_if_it_is_the_default(morphmlp, wiring):
    description, _ = start("morphmlp/small", morphmlp, {"backbone.wiring": wiring})
    assert description.backbone_call.arguments["wiring"] == (wiring or "parallel")


def test_the_other_ablations_are_obeyed_or_refused(morphmlp):
    description, taken = start("morphmlp/small:no_time", morphmlp)
    assert taken.keys() == description.blueprint.shapes.keys()
    assert not any("temporal" in name for name in taken)
    with pytest.raises(UserError, match="temporal_init='official' cannot take effect"):
        start("morphmlp/small:official_init", morphmlp)
    with pytest.raises(UserError, match=r"no place for.*gate.*backbone\.combination='sum'"):
        start("morphmlp/small:sum", morphmlp)


def test_base_values_give_way_aloud_and_flags_do_not(vivit, caplog):
    description, _ = start("vivit/demo", vivit, {"backbone.dropout": 0.25})
    arguments = description.backbone_call.arguments
    assert (arguments["width"], arguments["dropout"]) == (16, 0.25)
    assert "backbone.width=16 in place of 64" in caplog.text
    assert "trained on inputs of shape (8, 16, 16, 3), and this model takes (8, 32, 32, 3)" in caplog.text
    assert "resized: backbone/encoder/positions from (2, 2, 2, 16) to (2, 4, 4, 16)" in caplog.text
    with pytest.raises(UserError, match="has width=16, but the model asks for 64"):
        start("vivit/demo", vivit, {"backbone.width": 64})


def test_a_run_of_another_family_replaces_a_shipped_backbone(vivit, caplog):
    assert start("morphmlp/small", vivit)[0].backbone_call.factory is vivit_jax.ViViT
    assert "a ViViT in place of a MorphMLP" in caplog.text
    with pytest.raises(UserError, match=r"backbone\.wiring is set, but .* holds a ViViT"):
        start("morphmlp/small:parallel", vivit)
    with pytest.raises(UserError, match="holds a ViViT, not a MorphMLP"):
        start("vivit/demo", vivit, {"backbone": bind(morphmlp_jax.MorphMLP)})


def test_an_assignment_in_ones_own_config_is_a_choice_and_survives_copies(vivit, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from vidjax.config import load_config\n"
        "def get_config():\n"
        "    config = load_config('vivit/demo')\n"
        "    config.backbone.num_heads = 4\n"
        "    return config\n"
    )
    config = load_config(str(tmp_path / "mine.py"), {"init.source": str(vivit)})
    for each in (config, copy.deepcopy(config), config.copy_and_resolve_references()):
        with pytest.raises(UserError, match="has num_heads=2, but the model asks for 4"):
            Experiment.from_config(each).starting_point(CLASSES)


@pytest.mark.parametrize("fields", [{}, {"inputs.shrink": True}])
def test_a_public_checkpoint_gets_frames_that_are_resized_once_unless_told(fields, tmp_path):
    config = load_config("vivit/finetune", {"inputs.crop_size": 12, "inputs.num_frames": 2, **fields})
    convert(config, str(TORCH / "transformers"), str(tmp_path / "model"))
    assert read_model(as_path(tmp_path / "model"))[0].inputs.shrink == bool(fields)


def test_converting_a_run_keeps_its_inputs_unless_they_are_set(vivit, tmp_path, caplog):
    description, before = read_model(as_path(vivit))
    convert(load_config("vivit/finetune"), str(vivit), str(tmp_path / "same"))
    same, after = read_model(as_path(tmp_path / "same"))
    assert (same.inputs.shape, same.inputs.stride) == (description.inputs.shape, description.inputs.stride)
    chex.assert_trees_all_equal(after, before)
    convert(load_config("vivit/finetune", {"inputs.crop_size": 24}), str(vivit), str(tmp_path / "larger"))
    assert read_model(as_path(tmp_path / "larger"))[0].inputs.shape == (8, 24, 24, 3)
    assert "this model takes (8, 24, 24, 3)" in caplog.text


def test_a_subclass_starts_from_a_vit(caplog):
    overrides = {"inputs.crop_size": 12, "backbone": bind(ScaledViViT)}
    description, taken = start("vivit/finetune", VIT, overrides)
    assert description.backbone_call.factory is ScaledViViT
    assert set(description.blueprint.shapes) - set(taken) == {"backbone/scale", "head/kernel", "head/bias"}
    assert "new: backbone/scale" in caplog.text
    with pytest.raises(UserError, match="no place for the weights embedding/bias"):
        start("vivit/finetune", VIT, overrides | {"backbone": bind(ViViTWithoutEmbeddingBias)})


def test_a_subclass_starts_from_its_own_model_which_other_configs_must_trust(tmp_path, videos, command):
    own = {"backbone": bind(ScaledViViT, depth=1, tubelet_size=(4, 8, 8)), "task": bind(OwnTask)} | TINY
    config = load_config("vivit/demo", own)
    description, _ = Experiment.from_config(config).starting_point(CLASSES)
    stored = {name: np.full(shape.shape, 0.1, "f") for name, shape in description.blueprint.shapes.items()}
    save_model(as_path(tmp_path / "model"), description, stored)
    chex.assert_trees_all_equal(
        start("vivit/finetune", tmp_path / "model", own | {"inputs.num_frames": 8})[1], stored
    )

    arguments = ["train", *flags(num_steps=1, eval_every=0), f"--config.init.source={tmp_path / 'model'}"]
    arguments += ["--data", videos, "--workdir", tmp_path / "run"]
    assert "--trust tests.own_classes" in command(*arguments, status=1).err
    command(*arguments, "--trust", "tests.own_classes")
    record = Run(tmp_path / "run").read()
    assert record["config"]["backbone.factory"] == "tests.own_classes.ScaledViViT"
    assert (record["config"]["backbone.depth"], record["requested_config"]["backbone.depth"]) == (1, 2)

    arguments += ["--trust", "tests.own_classes"]
    command(*arguments)
    assert "backbone.depth: 1 -> 2" in command(*arguments, "--config.backbone.depth=2", status=1).err
    command("report", tmp_path / "run", "--output", tmp_path / "report.html")
    assert "<code>backbone.depth</code><td>1<" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("config", ["vivit/demo", "vivit/finetune", "cvrl/finetune_small"])
def test_a_saved_models_hub_name_works_in_any_config(vivit, config, monkeypatch):
    monkeypatch.setattr(
        Repository, "fetch", lambda _, file: vivit / file if (vivit / file).exists() else None
    )
    kernel = "backbone/embedding/kernel"
    assert_close(start(config, "someone/model")[1][kernel], read_model(as_path(vivit))[1][kernel], 0)


def test_the_best_checkpoint_can_be_the_source(trained, tmp_path):
    run = Run(shutil.copytree(trained, tmp_path / "run"))
    best = run.steps()[-2]
    run.metrics_file.write_text(json.dumps({"step": best, "val_score": 1.0}) + "\n")
    classes = ("down", "left", "right", "up")
    _, taken = start("vivit/demo", run.path, TINY | {"init.checkpoint": "best"}, classes)
    chex.assert_trees_all_equal(taken, run.read_weights(best))


def test_fine_tuning_keeps_a_probes_head(tmp_path):
    probe = save_random_model("cvrl/probe_small:untrained", tmp_path / "probe")
    description, taken = start("cvrl/finetune_small", tmp_path / "probe")
    assert_close(taken["head/kernel"], probe.module.head.kernel[...], 0)
    assert description.task_call.arguments["normalise_features"]
    _, taken = start("cvrl/finetune_small", tmp_path / "probe", {"task.normalise_features": False})
    assert "head/kernel" not in taken
