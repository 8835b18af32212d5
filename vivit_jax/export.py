"""Model 1 as a folder that transformers' `VivitForVideoClassification` opens."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy

from vidjax.data import VideoClips
from vidjax.errors import UserError
from vidjax.model.blueprint import Weights
from vidjax.model.description import Description
from vidjax.storage import Path, write_whole
from vidjax.tasks import Classification, MultiLabelClassification
from vivit_jax.source import ENCODER, KERNEL

if TYPE_CHECKING:
    from vivit_jax.model import ViViT

_BLOCK_PARTS = {
    "attention/norm": "layernorm_before",
    "attention/out": "attention.output.dense",
    "mlp/norm": "layernorm_after",
    "mlp/hidden": "intermediate.dense",
    "mlp/out": "output.dense",
}


def write_transformers(model: "ViViT", folder: Path, description: Description, weights: Weights) -> None:
    task, inputs = description.task, description.inputs
    lacking = {
        f"the variant {model.variant}": model.variant != "spatio_temporal",
        f"{model.pooling} pooling": model.pooling != "cls",
        "uniform frame sampling": model.frames is not None,
        "a head other than one linear layer": task is not None
        and (
            type(task) not in (Classification, MultiLabelClassification)
            or "pre_logits/bias" in weights
            or getattr(task, "normalise_features", False)
        ),
    }
    if found := [feature for feature, is_used in lacking.items() if is_used]:
        raise UserError(f"transformers' ViViT cannot represent {' or '.join(found)}. Use --format stablehlo.")
    assert isinstance(inputs, VideoClips)
    (height, width), shape = inputs.crop, model.shape
    config: dict[str, Any] = {
        "model_type": "vivit",
        "architectures": ["VivitForVideoClassification" if task else "VivitModel"],
        "image_size": height if height == width else [height, width],
        "num_frames": inputs.num_frames,
        "num_channels": 3,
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
        config |= {
            "id2label": dict(enumerate(task.output_names)),
            "label2id": {name: index for index, name in enumerate(task.output_names)},
        }
        config["problem_type"] = (
            f"{'multi' if isinstance(task, MultiLabelClassification) else 'single'}_label_classification"
        )
    processor = {
        "image_processor_type": "VivitImageProcessor",
        "size": {"shortest_edge": round(max(height, width) * inputs.resize_ratio)},
        "crop_size": {"height": height, "width": width},
        "rescale_factor": 1 / 255,
        "offset": False,
        "image_mean": inputs.mean or [0.5] * 3,
        "image_std": inputs.std or [0.5] * 3,
    }
    tensors = {name: np.ascontiguousarray(array) for name, array in _tensors(weights, shape.depth).items()}
    write_whole(folder / "model.safetensors", safetensors.numpy.save(tensors, metadata={"format": "pt"}))
    for name, content in (("preprocessor_config.json", processor), ("config.json", config)):
        write_whole(folder / name, json.dumps(content, indent=1) + "\n")


def _tensors(weights: Weights, depth: int) -> Weights:
    def layer(name: str, index: Any = ...) -> tuple[np.ndarray, np.ndarray]:
        matrix = weights[f"{name}/kernel"] if f"{name}/kernel" in weights else weights[f"{name}/scale"]
        return matrix[index].T, weights[f"{name}/bias"][index]

    layers = {
        "vivit.embeddings.patch_embeddings.projection": (
            np.moveaxis(weights[KERNEL], (-1, -2), (0, 1)),
            weights["backbone/embedding/bias"],
        ),
        "vivit.layernorm": layer(f"{ENCODER}/norm"),
    }
    if "head/bias" in weights:
        layers["classifier"] = layer("head")
    for index in range(depth):
        block = f"vivit.encoder.layer.{index}"
        layers |= {
            f"{block}.{theirs}": layer(f"{ENCODER}/blocks/stacked/{ours}", index)
            for ours, theirs in _BLOCK_PARTS.items()
        }
        matrices, biases = (
            np.split(array, 3) for array in layer(f"{ENCODER}/blocks/stacked/attention/qkv", index)
        )
        for part, matrix, bias in zip(("query", "key", "value"), matrices, biases, strict=True):
            layers[f"{block}.attention.attention.{part}"] = (matrix, bias)
    first = weights[f"{ENCODER}/class_position"]
    return {
        "vivit.embeddings.cls_token": weights[f"{ENCODER}/class_token"][None, None],
        "vivit.embeddings.position_embeddings": np.vstack(
            [first, weights[f"{ENCODER}/positions"].reshape(-1, len(first))]
        )[None],
        **{
            f"{name}.{part}": array
            for name, arrays in layers.items()
            for part, array in zip(("weight", "bias"), arrays, strict=True)
        },
    }
