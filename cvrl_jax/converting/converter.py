"""Starts an R3D from an official checkpoint or an inflated 2-D ResNet, and any backbone from a run."""

from collections.abc import Collection
from typing import Any

from cvrl_jax.converting.family import R3DFamily
from cvrl_jax.model import R3D
from vidjax.converting.pipeline import fit, load_module
from vidjax.converting.pretrained import Pretrained
from vidjax.converting.resize import KernelInit
from vidjax.model.calls import Call
from vidjax.storage import PathLike


def from_pretrained(
    source: PathLike,
    *,
    kernel_init: KernelInit = "inflate",
    num_classes: int | None = None,
    checkpoint: str | int | None = None,
    trusted_modules: Collection[str] = (),
) -> Any:
    """A float32 module in evaluation mode, from normalised clips [B, T, H, W, C] of any size to logits.

    It gives pooled features instead if the source has no classifier. `num_classes` replaces the head with a
    new one. The module's `mean` and `std` are the source's. See `convert` for the rest.
    """
    family = R3DFamily(kernel_init)
    return load_module(
        source, R3D, {}, family, num_classes=num_classes, checkpoint=checkpoint, trusted=trusted_modules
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
        source: an official checkpoint (its archive, folder or prefix), a ResNet (a file, folder or Hub name),
            or one of our runs or saved models, with any backbone.
        kernel_init: a 2-D kernel is repeated along time and divided, or goes into the centre tap.
    """
    family = R3DFamily(kernel_init)
    return fit(
        source, backbone, family, for_training=for_training, checkpoint=checkpoint, trusted=trusted_modules
    )
