"""Model 1 as a folder that transformers' `VivitForVideoClassification` opens, checked before it is kept."""

import importlib.util
import json
import logging
import pathlib
import tempfile
from typing import Any

import numpy as np
import safetensors.numpy
from flax import nnx

from vidjax.data import VideoClips
from vidjax.errors import UserError, listing
from vidjax.layers.transformer import Mlp
from vidjax.model.blueprint import Weights, weights_of
from vidjax.model.description import Description, Features
from vidjax.storage import Path, write_whole
from vidjax.tasks import Classification, MultiLabelClassification
from vivit_jax.block import Attention, Block
from vivit_jax.converting.converter import from_pretrained
from vivit_jax.converting.source import ENCODER, KERNEL
from vivit_jax.model import ViViT
from vivit_jax.pooling import ClassTokenPool
from vivit_jax.positions import LearnedPositions
from vivit_jax.tokens import BeforeBlocks

logger = logging.getLogger("vidjax.export")

# Largest error, as a fraction of the largest output (or of 1). The first compares the same operations;
# the second allows for another library's rounding in a deep model.
_READ_BACK_TOLERANCE = 1e-5
_TRANSFORMERS_TOLERANCE = 1e-3

_BLOCK_LAYERS = {
    "attention/norm": "layernorm_before",
    "attention/out": "attention.output.dense",
    "mlp/norm": "layernorm_after",
    "mlp/hidden": "intermediate.dense",
    "mlp/out": "output.dense",
}

# The features, and the logits if there is a head.
type Outputs = dict[str, np.ndarray]


def write_transformers(model: ViViT, folder: Path, description: Description, weights: Weights) -> None:
    """Writes the folder, but only once its files are seen to compute what `model` does."""
    if features := _unsupported_features(model, description, weights):
        raise UserError(
            f"transformers' ViViT cannot represent {' or '.join(features)}. Use --format stablehlo."
        )
    inputs = description.inputs
    assert isinstance(inputs, VideoClips)
    tensors = _tensors(weights, model.shape.depth)
    with tempfile.TemporaryDirectory(prefix="vidjax-") as temporary:
        draft = pathlib.Path(temporary)
        # config.json comes last, since it marks the folder as a model.
        files = {
            "model.safetensors": safetensors.numpy.save(tensors, metadata={"format": "pt"}),
            "preprocessor_config.json": _json(_processor_config(inputs)),
            "config.json": _json(_model_config(model, description, weights)),
        }
        for name, content in files.items():
            write_whole(draft / name, content)
        _check_files(draft, model, description, weights)
    for name, content in files.items():
        write_whole(folder / name, content)


def _unsupported_features(model: ViViT, description: Description, weights: Weights) -> list[str]:
    features = []
    if model.variant != "spatio_temporal":
        features.append(f"the variant {model.variant}")
    if model.frames is not None:
        features.append("uniform frame sampling")
    encoder = model.encoder
    if type(encoder.pool) is not ClassTokenPool:
        features.append(f"{model.pooling} pooling")
    block: Any = encoder.blocks.stacked
    for role, part, stock in (
        ("attention", block.attention, Attention),
        ("MLP", block.mlp, Mlp),
        ("block", block, Block),
        ("positions", encoder.position_encoding, LearnedPositions),
        ("before_blocks part", encoder.before_blocks, BeforeBlocks),
    ):
        if type(part) is not stock:
            features.append(f"the {role} {type(part).__name__}")
    task = description.task
    if task is not None:
        is_classifier = type(task) in (Classification, MultiLabelClassification)
        normalises = isinstance(task, Classification) and task.normalise_features
        if not is_classifier or normalises or "pre_logits/bias" in weights:
            features.append("a head other than one linear layer")
    return features


def _check_files(folder: pathlib.Path, model: ViViT, description: Description, weights: Weights) -> None:
    """Runs one random clip through `model`, and through each reader of the written files."""
    name = type(model).__name__
    has_head = description.task is not None
    stock = from_pretrained(folder)
    if not has_head:
        stock = Features(stock)  # The converter gave the bare backbone.
    written = weights_of(stock)
    if extra := [weight for weight in weights if weight not in written]:
        raise UserError(
            f"transformers' ViViT has no place for the weights {listing(extra)} of this {name}. "
            "Use --format stablehlo."
        )

    clip = np.random.default_rng(0).uniform(-1, 1, (1, *model.input_shape)).astype(np.float32)
    # The features are compared too, because a head that is still zero would hide any difference.
    features = nnx.jit(_call)(model, clip)
    stock_features = nnx.jit(_call)(stock.backbone, clip)
    expected = {"features": np.asarray(features)}
    read_back = {"features": np.asarray(stock_features)}
    if has_head:
        expected["logits"] = np.asarray(description.blueprint.assemble(weights).classify(features))
        read_back["logits"] = np.asarray(stock.classify(stock_features))
    if not all(np.isfinite(values).all() for values in expected.values()):
        raise UserError(f"This {name} gives outputs that are not finite, so its export cannot be checked.")

    if problem := _difference(read_back, expected, _READ_BACK_TOLERANCE):
        raise UserError(
            f"This {name} does not compute what a stock ViViT with its weights does: {problem}. "
            "transformers has only the stock model, so nothing was written. Use --format stablehlo."
        )
    if not all(importlib.util.find_spec(package) for package in ("transformers", "torch")):
        logger.info("Checked by reading the files back. With transformers installed, it is run on them too.")
        return
    outputs = _run_in_transformers(folder, clip, has_head=has_head)
    if problem := _difference(outputs, expected, _TRANSFORMERS_TOLERANCE):
        raise UserError(
            f"The installed transformers does not reproduce this {name}: {problem}. Nothing was written. "
            "Try another version of transformers, or use --format stablehlo."
        )
    logger.info("Checked by reading the files back, and by running transformers on them.")


def _call(backbone: Any, clip: np.ndarray) -> Any:
    return backbone(clip)


def _difference(actual: Outputs, expected: Outputs, tolerance: float) -> str | None:
    """The first disagreement in words, or None."""
    for name, values in expected.items():
        if actual[name].shape != values.shape:
            return f"the {name} have shape {values.shape}, against {actual[name].shape}"
        error = np.abs(actual[name] - values).max()
        if not error <= tolerance * max(1.0, np.abs(values).max()):
            return f"on a random clip, the {name} differ by up to {error:.2g}"
    return None


def _run_in_transformers(folder: pathlib.Path, clip: np.ndarray, *, has_head: bool) -> Outputs:
    torch = importlib.import_module("torch")
    transformers = importlib.import_module("transformers")
    if has_head:
        classifier = transformers.VivitForVideoClassification.from_pretrained(folder)
        backbone = classifier.vivit
    else:
        backbone = transformers.VivitModel.from_pretrained(folder, add_pooling_layer=False)
    pixels = torch.from_numpy(clip).permute(0, 1, 4, 2, 3)  # [B, T, C, H, W]
    with torch.no_grad():
        outputs = {"features": backbone(pixels).last_hidden_state[:, 0].numpy()}
        if has_head:
            outputs["logits"] = classifier(pixels).logits.numpy()
    return outputs


def _json(content: dict[str, Any]) -> bytes:
    return (json.dumps(content, indent=1) + "\n").encode()


def _model_config(model: ViViT, description: Description, weights: Weights) -> dict[str, Any]:
    task = description.task
    shape = model.shape
    num_frames, height, width, channels = model.input_shape
    config: dict[str, Any] = {
        "model_type": "vivit",
        "architectures": ["VivitForVideoClassification" if task else "VivitModel"],
        "image_size": height if height == width else [height, width],
        "num_frames": num_frames,
        "num_channels": channels,
        "tubelet_size": weights[KERNEL].shape[:3],
        "hidden_size": shape.width,
        "num_hidden_layers": shape.depth,
        "num_attention_heads": shape.num_heads,
        "intermediate_size": shape.mlp_width,
        "hidden_act": "gelu_pytorch_tanh" if shape.gelu == "tanh" else "gelu",
        "layer_norm_eps": shape.norm_epsilon,
        "qkv_bias": True,
    }
    if task:
        labels = "multi_label" if isinstance(task, MultiLabelClassification) else "single_label"
        names = tuple(task.output_names)
        if names == task.numbered_classes(len(names)):
            names = tuple(f"LABEL_{name}" for name in names)  # transformers' own placeholders.
        config["id2label"] = dict(enumerate(names))
        config["label2id"] = {name: index for index, name in enumerate(names)}
        config["problem_type"] = f"{labels}_classification"
    return config


def _processor_config(inputs: VideoClips) -> dict[str, Any]:
    height, width = inputs.crop
    return {
        "image_processor_type": "VivitImageProcessor",
        "size": {"shortest_edge": round(max(height, width) * inputs.resize_ratio)},
        "crop_size": {"height": height, "width": width},
        "rescale_factor": 1 / 255,
        "offset": False,
        "image_mean": inputs.mean or [0.5] * 3,
        "image_std": inputs.std or [0.5] * 3,
    }


def _tensors(weights: Weights, depth: int) -> Weights:
    """The weights under transformers' names, in PyTorch's layouts."""
    tensors: Weights = {}

    def add(name: str, weight: np.ndarray, bias: np.ndarray) -> None:
        tensors[f"{name}.weight"] = weight
        tensors[f"{name}.bias"] = bias

    def layer(name: str, index: Any = ...) -> tuple[np.ndarray, np.ndarray]:
        """A dense layer's (out, in) matrix or a norm's scale, and its bias. `index` picks a block."""
        weight = weights[f"{name}/kernel"] if f"{name}/kernel" in weights else weights[f"{name}/scale"]
        return weight[index].T, weights[f"{name}/bias"][index]

    kernel = np.moveaxis(weights[KERNEL], (-1, -2), (0, 1))  # (D, C, t, h, w)
    add("vivit.embeddings.patch_embeddings.projection", kernel, weights["backbone/embedding/bias"])
    class_position = weights[f"{ENCODER}/class_position"]
    patch_positions = weights[f"{ENCODER}/positions"].reshape(-1, len(class_position))
    tensors["vivit.embeddings.cls_token"] = weights[f"{ENCODER}/class_token"][None, None]
    tensors["vivit.embeddings.position_embeddings"] = np.vstack([class_position, patch_positions])[None]

    for index in range(depth):
        block = f"vivit.encoder.layer.{index}"
        for ours, theirs in _BLOCK_LAYERS.items():
            add(f"{block}.{theirs}", *layer(f"{ENCODER}/blocks/stacked/{ours}", index))
        qkv_matrix, qkv_bias = layer(f"{ENCODER}/blocks/stacked/attention/qkv", index)
        projections = zip(np.split(qkv_matrix, 3), np.split(qkv_bias, 3), strict=True)
        for name, (matrix, bias) in zip(("query", "key", "value"), projections, strict=True):
            add(f"{block}.attention.attention.{name}", matrix, bias)

    add("vivit.layernorm", *layer(f"{ENCODER}/norm"))
    if "head/bias" in weights:
        add("classifier", *layer("head"))
    return {name: np.ascontiguousarray(array) for name, array in tensors.items()}
