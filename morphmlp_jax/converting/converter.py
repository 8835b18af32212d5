"""Starts a MorphMLP from an official checkpoint or from one of our own. An image model inflates to video."""

import dataclasses
import math
from typing import Any

from morphmlp_jax.converting.official_layout import STEM_KERNEL, read_official
from morphmlp_jax.model import MorphMLP
from morphmlp_jax.sizes import CHUNK_LENGTHS, DEPTHS, WIDTHS, PerStage, Size, default_temporal_groups
from vidjax.checkpoints.saved_model import is_vidjax_model
from vidjax.converting.containers import read_container
from vidjax.converting.own_models import read_own
from vidjax.converting.pretrained import Pretrained, required_source
from vidjax.converting.resize import KernelInit, extend_in_time
from vidjax.errors import UserError, check_choice, listing
from vidjax.model.calls import Call, parameters
from vidjax.storage import PathLike, as_path, path_text

_OFFICIAL_FRAME_COUNTS = (16, 32)
_LINEAR_STEM_KERNEL = "backbone/embeddings/0/patches/kernel"
_TEMPORAL_PARTS = tuple(f"backbone/stages/{stage}/stacked/temporal" for stage in range(4))


def from_pretrained(
    source: PathLike,
    *,
    chunk_lengths: PerStage | None = None,
    num_frames: int | None = None,
    num_classes: int | None = None,
    kernel_init: KernelInit = "inflate",
) -> Any:
    """A float32 module in evaluation mode, from normalised clips [B, T, H, W, C] of any size to logits.

    An image model takes pictures [B, H, W, C], unless `num_frames` inflates it to video. The module gives
    pooled features if the source has no head. `num_classes` replaces the head with a new one.

    Args:
        chunk_lengths: a checkpoint does not show them. Unset, they are the paper's.
        num_frames: unset, it is worked out from the temporal layers.
    """
    shape = {} if num_frames is None else {"input_shape": (num_frames, 224, 224, 3)}
    return convert(
        backbone=Call(MorphMLP, {"chunk_lengths": chunk_lengths, **shape}),
        for_training=num_classes is not None,
        source=path_text(source),
        kernel_init=kernel_init,
    ).to_module(num_classes)


def convert(
    *, backbone: Call, for_training: bool, source: str | None = None, kernel_init: KernelInit = "inflate"
) -> Pretrained:
    """Fits a checkpoint to `backbone`. This is a config's `init`.

    Args:
        for_training: lets a video checkpoint take another frame count, with new temporal layers.
        source: an official checkpoint, the same keys in npz or safetensors, or a run or saved model.
        kernel_init: how an image model's first kernel is spread over time.
    """
    check_choice("kernel_init", kernel_init, KernelInit)
    source = required_source(source)
    if backbone.factory is not MorphMLP:
        raise UserError(f"morphmlp_jax.convert loads only MorphMLP, not {backbone.factory.__name__}.")
    is_own = is_vidjax_model(path := as_path(source))
    stored = read_own(path, MorphMLP) if is_own else read_official(read_container(source))
    if not is_own:
        stored = _with_frame_count(stored, backbone.arguments.get("input_shape"))
    stored_shape = stored.backbone.arguments["input_shape"]
    arguments = _settle(stored, backbone)
    shape, weights, dropped = arguments["input_shape"], dict(stored.weights), dict(stored.dropped)
    if len(shape) < len(stored_shape):
        raise UserError(f"The checkpoint {source} is a video model, but the config takes pictures.")

    temporal = [name for name in weights if name.startswith(_TEMPORAL_PARTS)]
    if len(shape) > len(stored_shape):
        name, length = (STEM_KERNEL, 3) if STEM_KERNEL in weights else (_LINEAR_STEM_KERNEL, 2)
        weights[name] = extend_in_time(weights[name][0], length, kernel_init)
    elif temporal and (_num_steps(shape) != _num_steps(stored_shape) or arguments.get("temporal") is False):
        if not for_training:
            raise UserError(
                f"The checkpoint {source} was trained on {stored_shape[0]} frames, and its temporal layers "
                f"take no other count. Use {stored_shape[0]} frames, not {shape[0]}, or train it."
            )
        dropped |= dict.fromkeys(temporal, f"they were trained on {stored_shape[0]} frames")
        weights, temporal = {name: weights[name] for name in weights if name not in temporal}, []
        arguments["temporal_groups"] = backbone.arguments.get("temporal_groups")
    is_new = len(shape) == 4 and not temporal and arguments.get("temporal", True)
    new = dict.fromkeys(_TEMPORAL_PARTS, "they start as zero") if is_new else {}
    return dataclasses.replace(
        stored, backbone=Call(MorphMLP, arguments), weights=weights, dropped=dropped, new=new
    )


def _num_steps(input_shape: tuple[int, ...]) -> int:
    return math.ceil(input_shape[0] / 2)


def _settle(stored: Pretrained, backbone: Call) -> dict[str, Any]:
    """The checkpoint's arguments, under those that the config does not leave at their defaults."""
    known, defaults = stored.backbone.arguments, parameters(MorphMLP)
    asked = {
        name: value
        for name, value in backbone.arguments.items()
        if value != defaults[name].default or name in ("input_shape", "stochastic_depth")
    }
    stored_size: Size = known.get("size") or "S"
    size = asked.pop("size", None)
    for name, table in (("depths", DEPTHS), ("widths", WIDTHS)):
        wanted, held = asked.get(name) or table.get(size), known.get(name) or table[stored_size]
        if wanted and tuple(wanted) != tuple(held):
            raise UserError(
                f"The checkpoint {stored.source} has the {name} {held}, but the config asks for {wanted}. "
                "Choose the matching size, or set backbone.size to None."
            )
    arguments = {**known, "stochastic_depth": 0.0, **asked}
    widths = known.get("widths") or WIDTHS[stored_size]
    if not arguments.get("chunk_lengths") and any(map(int.__mod__, widths, CHUNK_LENGTHS)):
        raise UserError(
            f"The checkpoint {stored.source} has the widths {widths}, which the paper's chunk lengths do not "
            "divide. Give the chunk_lengths that it was trained with."
        )
    return arguments


def _with_frame_count(stored: Pretrained, wanted_shape: tuple[int, ...] | None) -> Pretrained:
    """A temporal matrix has steps x width / groups rows, so the count follows from the official groups."""
    widths = stored.backbone.arguments["widths"]
    sizes = [
        bias.shape[1]
        for part in _TEMPORAL_PARTS
        if (bias := stored.weights.get(f"{part}/mlp_t/bias")) is not None
    ]
    if not sizes:
        shape = (224, 224, 3) if len(stored.weights[STEM_KERNEL]) == 1 else (16, 224, 224, 3)
        return dataclasses.replace(stored, backbone=stored.backbone.with_arguments(input_shape=shape))

    def groups(num_frames: int) -> tuple[float, ...]:
        return tuple(
            math.ceil(num_frames / 2) * width / size for width, size in zip(widths, sizes, strict=True)
        )

    fitting = [
        count
        for count in _OFFICIAL_FRAME_COUNTS
        if groups(count) == tuple(default_temporal_groups(width, count // 2) for width in widths)
    ]
    wanted = wanted_shape[0] if wanted_shape and len(wanted_shape) == 4 else None
    if wanted and (not fitting or wanted + wanted % 2 in fitting):
        fitting = [wanted]
    if len(fitting) != 1 or any(count % 1 for count in groups(fitting[0])):
        found = (
            f"fit {listing(fitting)} frames alike"
            if len(fitting) > 1
            else f"do not fit {wanted or '16 or 32'} frames"
        )
        raise UserError(
            f"The temporal layers of the checkpoint {stored.source} {found}. Give the num_frames that it was "
            "trained with."
        )
    backbone = stored.backbone.with_arguments(
        input_shape=(fitting[0], 224, 224, 3), temporal_groups=tuple(map(int, groups(fitting[0])))
    )
    return dataclasses.replace(stored, backbone=backbone)
