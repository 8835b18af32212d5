"""Starts a MorphMLP from an official checkpoint or from one of our own. An image model inflates to video."""

from collections.abc import Collection
from typing import Any

from morphmlp_jax.converting.family import MorphMLPFamily
from morphmlp_jax.model import MorphMLP
from morphmlp_jax.sizes import PerStage
from vidjax.converting.pipeline import fit, load_module
from vidjax.converting.pretrained import Pretrained
from vidjax.converting.resize import KernelInit
from vidjax.model.calls import Call
from vidjax.storage import PathLike


def from_pretrained(
    source: PathLike,
    *,
    chunk_lengths: PerStage | None = None,
    num_frames: int | None = None,
    num_classes: int | None = None,
    kernel_init: KernelInit = "inflate",
    checkpoint: str | int | None = None,
    trusted_modules: Collection[str] = (),
) -> Any:
    """A float32 module in evaluation mode, from normalised clips [B, T, H, W, C] of any size to logits.

    An image model takes images [B, H, W, C], unless `num_frames` inflates it to video. The module gives
    pooled features if the source has no head. `num_classes` replaces the head with a new one.

    Args:
        chunk_lengths: a checkpoint does not show them. Unset, they are the paper's.
        num_frames: unset, it is worked out from the temporal layers.
    """
    arguments = {
        "chunk_lengths": chunk_lengths,
        "input_shape": None if num_frames is None else (num_frames, 224, 224, 3),
    }
    family = MorphMLPFamily(kernel_init)
    return load_module(
        source,
        MorphMLP,
        arguments,
        family,
        num_classes=num_classes,
        checkpoint=checkpoint,
        trusted=trusted_modules,
    )


def convert(
    *,
    backbone: Call,
    for_training: bool,
    source: str | None = None,
    kernel_init: KernelInit = "inflate",
    checkpoint: str | int | None = None,
    trusted_modules: Collection[str] = (),
) -> Pretrained:
    """Fits a checkpoint to `backbone`. This is a config's `init`; see `start_from` for the rest.

    Args:
        for_training: lets a video checkpoint take another frame count, with new temporal layers.
        source: an official checkpoint, the same keys in npz or safetensors, or a run or saved model.
        kernel_init: how an image model's first kernel is spread over time.
    """
    family = MorphMLPFamily(kernel_init)
    return fit(
        source, backbone, family, for_training=for_training, checkpoint=checkpoint, trusted=trusted_modules
    )
