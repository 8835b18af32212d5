"""Containers, the account of tensors, and the checkpoints that are refused."""

import json
import shutil

import chex
import flax.serialization
import flax.traverse_util
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import vidjax
import vivit_jax
from tests.support import REFERENCE, assert_close
from vidjax import UserError
from vidjax.model.blueprint import weights_of

VIVIT, TORCH = REFERENCE / "vivit", REFERENCE / "torch_vits"
VIT = VIVIT / "vit" / "vit.npz"
STILL, VIDEO = (2, 12, 12, 3), (8, 12, 20, 3)


def edited(case, folder, tensors=lambda tensors: tensors, **config):
    """A copy of a PyTorch case with changed tensors or config."""
    folder = shutil.copytree(case, folder / "edited")
    safetensors.numpy.save_file(
        tensors(safetensors.numpy.load_file(case / "model.safetensors")), folder / "model.safetensors"
    )
    (folder / "config.json").write_text(json.dumps(json.loads((case / "config.json").read_text()) | config))
    return folder


def weights(source, input_shape=STILL, **arguments):
    return weights_of(vivit_jax.from_pretrained(source, input_shape=input_shape, **arguments))


def test_the_format_is_recognised_whatever_the_name(tmp_path):
    shutil.copy(VIT, tmp_path / "weights.safetensors")
    chex.assert_trees_all_equal(weights(tmp_path / "weights.safetensors"), weights(VIT))


@pytest.mark.parametrize("prefix", ["params/", "opt/target/"])
def test_big_vision_keys(tmp_path, prefix):
    tensors = dict(np.load(VIT))
    tensors["pos_embedding"] = tensors.pop("Transformer/posembed_input/pos_embedding")
    np.savez(
        tmp_path / "vit.npz", **{prefix + name: array for name, array in tensors.items()}, step=np.zeros(())
    )
    chex.assert_trees_all_equal(weights(tmp_path / "vit.npz"), weights(VIT))


@pytest.mark.parametrize(
    "wrap", [lambda tree: {"params": tree}, lambda tree: {"optimizer": {"target": {"params": tree}}}]
)
def test_newer_and_older_scenic_states_and_the_latest_step(tmp_path, wrap):
    source = VIVIT / "factorised_encoder" / "checkpoint"
    tree = flax.serialization.msgpack_restore(source.read_bytes())["optimizer"]["target"]
    (tmp_path / "checkpoint_10").write_bytes(flax.serialization.msgpack_serialize(wrap(tree)))
    (tmp_path / "checkpoint_9").write_bytes(b"an older one")
    chex.assert_trees_all_equal(weights(tmp_path, VIDEO), weights(source, VIDEO))


def test_more_than_ten_blocks_keep_their_order(tmp_path):
    tensors = dict(np.load(VIT))
    first = {name: array for name, array in tensors.items() if "encoderblock_0/" in name}
    for index in range(12):
        tensors |= {
            name.replace("block_0", f"block_{index}"): np.full_like(array, index)
            for name, array in first.items()
        }
    np.savez(tmp_path / "deep.npz", **tensors)
    assert weights(tmp_path / "deep.npz")["backbone/encoder/blocks/stacked/mlp/out/bias"][
        :, 0
    ].tolist() == list(range(12))


def test_pre_logits_stay_with_the_head_and_go_with_it(tmp_path):
    rng, tensors = np.random.default_rng(0), dict(np.load(VIT))
    kernel, bias = rng.normal(size=(16, 16)).astype("f"), rng.normal(size=16).astype("f")
    np.savez(tmp_path / "vit.npz", **tensors, **{"pre_logits/kernel": kernel, "pre_logits/bias": bias})
    model, clips = (
        vivit_jax.from_pretrained(tmp_path / "vit.npz", input_shape=STILL),
        rng.normal(size=(1, *STILL)).astype("f"),
    )
    assert_close(
        model(clips),
        np.tanh(model.backbone(clips) @ kernel + bias) @ tensors["head/kernel"] + tensors["head/bias"],
        1e-5,
    )
    assert "pre_logits/kernel" not in weights(tmp_path / "vit.npz", num_classes=3)


def test_in_memory_names_of_transformers(tmp_path):
    renames = {
        "encoder.layer": "layers",
        "attention.output.dense": "attention.o_proj",
        "intermediate.dense": "mlp.fc1",
        "output.dense": "mlp.fc2",
    }
    renames |= {
        f"attention.attention.{part}": f"attention.{part[0]}_proj" for part in ("query", "key", "value")
    }

    def rename(tensors):
        for old, new in renames.items():
            tensors = {name.replace(old, new): array for name, array in tensors.items()}
        return tensors

    chex.assert_trees_all_equal(
        weights(edited(VIVIT / "hf_vivit", tmp_path, rename), None), weights(VIVIT / "hf_vivit", None)
    )


def test_bfloat16_shards(tmp_path):
    tensors = safetensors.numpy.load_file(TORCH / "transformers" / "model.safetensors")
    files = {name: f"model-{index % 2}.safetensors" for index, name in enumerate(tensors)}
    for file in set(files.values()):
        safetensors.numpy.save_file(
            {name: tensors[name].astype(jnp.bfloat16) for name in files if files[name] == file},
            tmp_path / file,
        )
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    shutil.copy(TORCH / "transformers" / "config.json", tmp_path)
    expected = {
        name: array.astype(jnp.bfloat16).astype(jnp.float32)
        for name, array in weights(TORCH / "transformers").items()
    }
    chex.assert_trees_all_equal(weights(tmp_path), expected, strict=True)


def test_a_headless_source_gives_features(tmp_path, caplog):
    def headless(tensors):
        kept = {
            name.removeprefix("vit."): array for name, array in tensors.items() if "classifier" not in name
        }
        return kept | {"pooler.dense.weight": np.zeros((16, 16), "f")}

    clips = np.ones((3, *STILL), "f")
    features = vivit_jax.from_pretrained(
        edited(TORCH / "transformers", tmp_path, headless), input_shape=STILL
    )(clips)
    assert_close(
        features, vivit_jax.from_pretrained(TORCH / "transformers", input_shape=STILL).backbone(clips), 1e-6
    )
    assert "dropped: pooler.dense.weight" in caplog.text


def test_pixel_range_gelu_epsilon_and_names_come_along(tmp_path):
    timm = vivit_jax.from_pretrained(TORCH / "timm")
    assert (timm.mean, timm.std) == ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    assert (timm.backbone.shape.gelu, timm.backbone.shape.norm_epsilon) == ("erf", 1e-6)
    folder = edited(TORCH / "transformers", tmp_path, hidden_act="gelu_pytorch_tanh")
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": [0.1, 0.2, 0.3], "image_std": 0.25})
    )
    model = vivit_jax.from_pretrained(folder / "model.safetensors")
    assert (model.mean, model.std) == ((0.1, 0.2, 0.3), (0.25,) * 3)
    assert (model.backbone.shape.gelu, model.backbone.shape.norm_epsilon) == ("tanh", 1e-12)
    assert model.class_names == ("crane (0)", "heron", "crane (2)", "ibis", "stork")


def test_a_bare_file_needs_its_head_count(tmp_path, caplog):
    bare = shutil.copy(TORCH / "timm" / "model.safetensors", tmp_path)
    with pytest.raises(UserError, match="Give num_heads"):
        weights(bare)
    assert vivit_jax.from_pretrained(bare, num_heads=4).backbone.shape.num_heads == 4
    assert "assuming pixels in [-1, 1]" in caplog.text


def test_the_account_names_what_is_dropped_and_what_is_new(caplog):
    weights(VIT, variant="factorised_encoder", pooling="mean", num_classes=3)
    assert "dropped: backbone/encoder/class_token" in caplog.text
    assert "new: backbone/temporal_encoder" in caplog.text
    assert "new: head" in caplog.text


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        ("blocks.0.ls1.gamma", r"no tensor blocks.0.ls2.gamma"),
        ("encoder.layer.0.layer_scale1.lambda1", r"no place for.*layer_scale1"),
        ("embeddings.register_tokens", r"no place for.*register_tokens"),
        ("blocks.0.attn.q_norm.weight", "query and key norms"),
        ("dist_token", "distillation token"),
        ("deit.embeddings.distillation_token", "distillation token"),
        ("norm_pre.weight", "no tensor norm_pre.bias"),
        ("fc_norm.weight", r"no place for.*fc_norm.weight"),
        ("blocks.1.adapter.weight", r"no place for.*blocks.1.adapter.weight"),
    ],
)
def test_an_extra_tensor_is_refused_by_name(tmp_path, tensor, message):
    with pytest.raises(UserError, match=message):
        weights(edited(TORCH / "timm", tmp_path, lambda tensors: tensors | {tensor: np.ones(16, "f")}))


@pytest.mark.parametrize(
    "tensor", ["blocks.1.attn.qkv.bias", "blocks.0.mlp.fc1.weight", "norm.bias", "head.bias"]
)
def test_a_missing_tensor_is_refused_by_name(tmp_path, tensor):
    with pytest.raises(UserError, match=tensor):
        weights(
            edited(
                TORCH / "timm", tmp_path, lambda tensors: {k: v for k, v in tensors.items() if k != tensor}
            )
        )


@pytest.mark.parametrize(
    ("case", "config", "message"),
    [
        ("transformers", {"hidden_act": "laplace"}, "laplace"),
        ("transformers", {"model_type": "beit"}, "is a beit"),
        ("timm", {"architecture": "vit_base_patch16_rpn_224"}, "rpn"),
        ("timm", {"model_args": {"global_pool": "prr"}}, "global_pool"),
        ("timm", {"model_args": {"pool_include_prefix": True}}, "pool_include_prefix=True"),
        ("timm", {"model_args": {"norm_layer": "rmsnorm"}}, "norm_layer"),
        ("transformers", {"model_type": "siglip2_vision_model"}, "NaFlex"),
    ],
)
def test_another_function_with_the_same_tensors_is_refused(tmp_path, case, config, message):
    with pytest.raises(UserError, match=message):
        weights(edited(TORCH / case, tmp_path, **config))


@pytest.mark.parametrize(
    ("case", "arguments", "message"),
    [
        ("spatio_temporal_mean", {}, "either factorised_dot_product or"),
        ("spatio_temporal", {"variant": "factorised_encoder"}, "is a spatio_temporal model"),
        ("spatio_temporal", {"pooling": "mean"}, "pooling='cls'"),
        ("spatio_temporal", {"input_shape": (8, 12, 12, 3)}, "source_shape"),
        ("spatio_temporal", {"tubelet_size": (4, 4, 4)}, "tubelets of 2x4x4"),
        ("spatio_temporal", {"num_heads": 4}, "num_heads=2"),
        ("factorised_encoder", {"temporal_depth": 2}, "temporal_depth=3"),
        ("factorised_encoder", {"temporal_depth": 4, "num_classes": 2}, "temporal_depth=3"),
        ("vit/vit.npz", {"input_shape": (7, 12, 12, 3)}, "frame count 7 is not a multiple of 2"),
        ("vit/vit.npz", {"embedding_init": "centre"}, "central_frame"),
        ("vit/io.npz", {}, "is not a ViT"),
        ("vit/case.json", {}, "is not a checkpoint"),
        ("vit", {}, "several"),
        ("missing.npz", {}, "does not exist"),
    ],
)
def test_a_wrong_checkpoint_or_argument(case, arguments, message):
    with pytest.raises(UserError, match=message):
        weights(VIVIT / case, **{"input_shape": VIDEO} | arguments)


@pytest.mark.parametrize(
    "source", [VIT, VIVIT / "spatio_temporal" / "checkpoint", TORCH / "timm" / "model.safetensors"]
)
def test_a_file_cut_short(tmp_path, source):
    (tmp_path / "cut").write_bytes(source.read_bytes()[:5000])
    with pytest.raises(UserError, match="cut short"):
        weights(tmp_path / "cut")


def test_fine_tuning_may_keep_the_first_temporal_blocks():
    name, source = "backbone/temporal_encoder/blocks/stacked/mlp/out/kernel", VIVIT / "factorised_encoder"
    chex.assert_trees_all_equal(
        weights(source, VIDEO, temporal_depth=2, num_classes=2)[name], weights(source, VIDEO)[name][:2]
    )


def test_our_own_run_at_its_shape_and_at_another(trained):
    clips = np.random.default_rng(0).normal(size=(2, 8, 16, 16, 3)).astype("f")
    same = vivit_jax.from_pretrained(trained)
    assert_close(same(clips), vidjax.load(trained).module(clips), 1e-6)
    assert same.class_names == ("down", "left", "right", "up")
    other = vivit_jax.from_pretrained(trained, input_shape=(12, 16, 24, 3), num_classes=9)
    chex.assert_shape(other(np.zeros((1, 12, 16, 24, 3), "f")), (1, 9))
    assert_close(
        other.backbone.encoder.positions[...][::2, :, ::2], same.backbone.encoder.positions[...], 1e-6
    )
