"""Starts an R3D from an official checkpoint or an inflated 2-D ResNet, and any backbone from a run."""

import dataclasses
from typing import Any

from flax import nnx

from cvrl_jax.converting.layouts import read_layout
from cvrl_jax.model import BLOCKS, R3D
from vidjax.checkpoints.saved_model import is_vidjax_model
from vidjax.converting.containers import read_container
from vidjax.converting.naming import under
from vidjax.converting.own_models import start_from
from vidjax.converting.pretrained import Pretrained
from vidjax.converting.resize import KernelInit, extend_in_time
from vidjax.errors import UserError, check_choice
from vidjax.model.blueprint import weights_of
from vidjax.model.calls import Call
from vidjax.storage import PathLike, as_path, path_text


def from_pretrained(
    source: PathLike, *, kernel_init: KernelInit = "inflate", num_classes: int | None = None
) -> Any:
    """A float32 module in evaluation mode, from normalised clips [B, T, H, W, C] of any size to logits.

    It gives pooled features instead if the source has no classifier. `num_classes` replaces the head with a
    new one. The module's `mean` and `std` are the source's. See `convert` for the rest.
    """
    return convert(
        backbone=Call(R3D),
        for_training=num_classes is not None,
        source=path_text(source),
        kernel_init=kernel_init,
    ).to_module(num_classes)


def convert(
    *, backbone: Call, for_training: bool, source: str | None = None, kernel_init: KernelInit = "inflate"
) -> Pretrained:
    """A config's `init`. The checkpoint gives the architecture, its padding and its pixel range.

    Args:
        source: an official checkpoint (its archive, folder or prefix), a ResNet (a file, folder or Hub name),
            or one of our runs or saved models, with any backbone.
        kernel_init: a 2-D kernel is repeated along time and divided, or goes into the centre tap.
    """
    check_choice("kernel_init", kernel_init, KernelInit)
    if not source or is_vidjax_model(as_path(source)):
        stored = start_from(backbone=backbone, for_training=for_training, source=source)
    elif backbone.factory is not R3D:
        raise UserError(f"{source} can start only an R3D, not a {backbone.factory.__name__}.")
    else:
        stored = read_layout(read_container(source))
        shape = backbone.arguments.get("input_shape", (16, 224, 224, 3))
        stored = dataclasses.replace(stored, backbone=stored.backbone.with_arguments(input_shape=shape))
    if stored.backbone.factory is not R3D:
        return stored
    if backbone.factory is R3D:
        _check_size(stored, backbone)
    shapes = under("backbone", weights_of(nnx.eval_shape(lambda: stored.backbone.build(rngs=nnx.Rngs(0)))))
    inflated = {
        name: extend_in_time(kernel[0], shapes[name].shape[0], kernel_init)
        for name, kernel in stored.weights.items()
        if name in shapes and kernel.ndim == 5 and len(kernel) == 1 < shapes[name].shape[0]
    }
    return dataclasses.replace(stored, weights=stored.weights | inflated)


def _check_size(stored: Pretrained, backbone: Call) -> None:
    def size(arguments: Any) -> dict[str, Any]:
        given = {name: arguments.get(name) for name in ("blocks", "stem_width", "padding")}
        given["blocks"] = given["blocks"] or BLOCKS.get(arguments.get("depth"))
        return {name: value for name, value in given.items() if value}

    held = {"blocks": BLOCKS[50], "stem_width": 64, "padding": "same"} | size(stored.backbone.arguments)
    for name, wanted in size(backbone.arguments).items():
        if wanted != held[name]:
            raise UserError(
                f"The checkpoint {stored.source} has {name}={held[name]!r}, but the config asks for "
                f"{wanted!r}. "
                "Leave the backbone's size and padding as None to take the checkpoint's."
            )
