"""Reads the configs that transformers writes beside a video model."""

import re
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from vidjax.converting.containers import Container, _read_json
from vidjax.converting.naming import GELU_FORMS, describe_head, processor_range
from vidjax.converting.source import Source
from vidjax.errors import UserError
from vidjax.model.calls import Call
from vidjax.storage import as_path
from vidjax.storage.hub import Repository
from vivit_jax.block import Block
from vivit_jax.converting.source import KERNEL
from vivit_jax.image_parts.mlps import Activation, ActivationMlp

IMAGENET_PIXELS = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_VIDEO_PROCESSOR_FILE = "video_preprocessor_config.json"


def config_of(container: Container, model_type: str) -> dict[str, Any]:
    """The config.json beside the weights, or nothing if transformers did not write one."""
    config = container.config
    if "model_type" not in config:
        return {}
    if config["model_type"] != model_type:
        raise UserError(
            f"The checkpoint {container.name} has the tensors of a {model_type}, but its config.json says "
            f"model_type={config['model_type']!r}, so it cannot be loaded exactly."
        )
    if "auto_map" in config:
        raise UserError(
            f"The checkpoint {container.name} sets auto_map, so it runs code of its own, and cannot be "
            "loaded exactly."
        )
    return config


def pair(size: int | Sequence[int]) -> tuple[int, ...]:
    return (size, size) if isinstance(size, int) else tuple(size)


def check_sizes(source: Source, config: Mapping[str, Any], **sizes: int) -> None:
    """Refuses a config that contradicts the tensors. `sizes` adds fields that only one family has."""
    tubelet_frames, patch_height, patch_width, _, width = source.weights[KERNEL].shape
    sizes |= {"hidden_size": width, "num_hidden_layers": source.settings["depth"]}
    sizes["tubelet_size"] = tubelet_frames
    wrong = [name for name, size in sizes.items() if config.get(name, size) != size]
    if "patch_size" in config and pair(config["patch_size"]) != (patch_height, patch_width):
        wrong.append("patch_size")
    if wrong:
        raise UserError(
            f"The config.json beside {source.name} describes another model: the tensors do not have its "
            f"{' or '.join(f'{name}={config[name]}' for name in wrong)}."
        )


def clip_shape(source: Source, num_frames: int, image_size: int | Sequence[int]) -> tuple[int, ...]:
    """(T, H, W, C), without the frames and pixels past the last whole tubelet, which no token reads."""
    *tubelet_size, channels, _ = source.weights[KERNEL].shape
    lengths = (num_frames, *pair(image_size))
    return (*(length - length % step for length, step in zip(lengths, tubelet_size, strict=True)), channels)


def read_transformer(source: Source, options: Mapping[str, Any]) -> None:
    """Takes the fields that both families have. `options` is the config over the library's defaults."""
    source.settings["num_heads"] = options["num_attention_heads"]
    source.settings["norm_epsilon"] = options["layer_norm_eps"]
    source.settings["gelu"] = GELU_FORMS.get(options["hidden_act"], "erf")
    if options["hidden_act"] not in GELU_FORMS:
        block = source.settings.get("block", Call(Block))
        source.settings["block"] = block.with_arguments(mlp=_mlp(source, options["hidden_act"]))
    describe_head(source, options)
    forget_placeholder_names(source)


def _mlp(source: Source, hidden_act: str) -> Call:
    activation = "silu" if hidden_act == "swish" else hidden_act
    if activation not in typing.get_args(Activation):
        raise UserError(
            f"The checkpoint {source.name} sets hidden_act={hidden_act!r}, which cannot be loaded exactly."
        )
    return Call(ActivationMlp, {"activation": activation})


def forget_placeholder_names(source: Source) -> None:
    """transformers writes LABEL_0, LABEL_1 and so on when it was given no names."""
    if all(re.fullmatch(r"LABEL_\d+", name) for name in source.class_names or ()):
        source.class_names = None


def read_processor(
    source: Source, container: Container, defaults: Mapping[str, Any], *, stride: int, fps: float
) -> None:
    """Takes the pixel range and the frame spacing.

    `defaults` are the processor class's. `stride` and `fps` are the authors', for a file that states none.
    """
    processor = _video_processor(container) or container.preprocessor
    if processor:
        source.mean, source.std = processor_range({**defaults, **processor})
    else:
        source.mean, source.std = processor_range(IMAGENET_PIXELS)
        source.assumed.append("ImageNet's pixel mean and deviation")
    if processor.get("fps"):
        source.stride = 1
        source.fps = float(processor["fps"])
    else:
        source.stride = stride
        source.fps = fps
        source.assumed.append(f"{fps / stride:g} frames a second")


def _video_processor(container: Container) -> dict[str, Any]:
    """A video processor has a file of its own, which transformers prefers to the image processor's."""
    path = as_path(container.name)
    if path.exists():
        return _read_json((path if path.is_dir() else path.parent) / _VIDEO_PROCESSOR_FILE)
    fetched = Repository(container.name).fetch(_VIDEO_PROCESSOR_FILE)
    return _read_json(fetched) if fetched else {}
