"""What the configs of Hugging Face's own ViViT do unlike those of its ViT."""

import dataclasses
import math
from typing import Any

from vidjax.converting.containers import Container
from vidjax.converting.family import Layout
from vidjax.converting.ledger import Ledger
from vidjax.converting.source import Source
from vidjax.errors import UserError
from vivit_jax.converting.torch_layouts import TORCH
from vivit_jax.converting.video_layouts.options import forget_placeholder_names, pair

_KERNEL = r"(vivit\.)?embeddings\.patch_embeddings\.projection\.weight"
_TABLE = r"(vivit\.)?embeddings\.position_embeddings"
_DEFAULT_NUM_FRAMES = 32
_DEFAULT_IMAGE_SIZE = 224


def _is_vivit(ledger: Ledger, container: Container) -> bool:
    has_tubelets = any(ledger.remaining[match[0]].ndim == 5 for match in ledger.find(_KERNEL))
    return container.config.get("model_type") == "vivit" and has_tubelets and bool(ledger.find(_TABLE))


def _read(ledger: Ledger, container: Container) -> Source:
    config = container.config | _clip_fields(ledger, container.config)
    source = TORCH.read(ledger, dataclasses.replace(container, config=config))
    forget_placeholder_names(source)
    return source


def _clip_fields(ledger: Ledger, config: dict[str, Any]) -> dict[str, Any]:
    """`num_frames` and `image_size`, of the shape in the config that the position table has.

    The first configs state `video_size`. transformers now reads only the two other fields, and on saving
    writes their defaults beside it, so a config can hold two shapes.
    """
    num_frames = config.get("num_frames", _DEFAULT_NUM_FRAMES)
    shapes = [(num_frames, *pair(config.get("image_size", _DEFAULT_IMAGE_SIZE)))]
    if "video_size" in config:
        video_size = config["video_size"]
        if not isinstance(video_size, list) or [type(length) for length in video_size] != [int] * 3:
            raise UserError(f"The video_size of {ledger.source} must be [T, H, W], not {video_size}.")
        shapes.insert(0, tuple(video_size))

    tubelet_size = ledger.remaining[ledger.find(_KERNEL)[0][0]].shape[2:]
    num_patches = ledger.remaining[ledger.find(_TABLE)[0][0]].shape[-2] - 1  # One row is the class token's.
    for shape in shapes:
        if math.prod(length // step for length, step in zip(shape, tubelet_size, strict=True)) == num_patches:
            return {"num_frames": shape[0], "image_size": shape[1:]}
    return {}  # The grid is then asked of the user, as for a file with no config.


VIVIT = Layout(_KERNEL, _read, _is_vivit)
