"""MorphMLP's layout, and how its weights are resized. An image model inflates to video."""

import dataclasses
import math
from typing import ClassVar

from morphmlp_jax.converting.official_layout import OFFICIAL, STEM_KERNEL
from morphmlp_jax.model import MorphMLP
from morphmlp_jax.sizes import CHUNK_LENGTHS, DEPTHS, WIDTHS, default_temporal_groups
from vidjax.converting.containers import Container
from vidjax.converting.family import Family, holding
from vidjax.converting.resize import KernelInit, extend_in_time
from vidjax.converting.source import Source
from vidjax.errors import UserError, check_choice, listing
from vidjax.model.blueprint import Weights
from vidjax.model.calls import Call, defaults

_OFFICIAL_FRAME_COUNTS = (16, 32)
_LINEAR_STEM_KERNEL = "backbone/embeddings/0/patches/kernel"
_TEMPORAL_PARTS = tuple(f"backbone/stages/{stage}/stacked/temporal" for stage in range(4))


@dataclasses.dataclass(frozen=True)
class MorphMLPFamily(Family, backbone=MorphMLP):
    """See `convert` for the option."""

    kernel_init: KernelInit = "inflate"

    layouts = (OFFICIAL,)
    shorthands: ClassVar = {
        "size": {size: {"depths": DEPTHS[size], "widths": WIDTHS[size]} for size in DEPTHS}
    }
    size_arguments = ("size", "widths")
    fixed = ("depths", "widths", "embedding")

    def __post_init__(self) -> None:
        check_choice("kernel_init", self.kernel_init, KernelInit)

    def unrecognised(self, container: Container) -> UserError:
        return UserError(f"The checkpoint {container.name} is not a MorphMLP. {holding(container)}")

    def infer(self, source: Source, wanted: Call) -> None:
        stated = source.settings
        if source.description is None:
            _infer_frame_count(source, wanted.arguments.get("input_shape"))
            _check_chunk_lengths(source, wanted)
        shape = wanted.arguments.get("input_shape") or stated["input_shape"]
        if len(shape) < len(stated["input_shape"]):
            raise UserError(f"The checkpoint {source.name} is a video model, but the config takes images.")

        if not _keeps_temporal_layers(source, shape):
            # These describe layers that will start fresh, so they are the config's to give.
            stated.pop("temporal_groups", None)
            stated.pop("temporal_init", None)
            if source.is_image:
                stated.pop("temporal", None)
                stated.pop("wiring", None)
        elif wanted.is_chosen("temporal_init") and wanted.arguments.get("temporal", True):
            trained_with = stated.get("temporal_init") or defaults(MorphMLP)["temporal_init"]
            if wanted.arguments["temporal_init"] != trained_with:
                raise UserError(
                    f"backbone.temporal_init={wanted.arguments['temporal_init']!r} cannot take effect: the "
                    f"temporal layers come from the checkpoint {source.name}. Leave it unset."
                )

    def resize(self, source: Source, backbone: Call, shapes: Weights, *, for_training: bool) -> None:
        weights = source.weights
        stored_shape = source.settings["input_shape"]
        shape = backbone.arguments["input_shape"]
        wants_temporal_layers = _has_temporal_layers(shapes)
        if len(shape) > len(stored_shape):
            stem = STEM_KERNEL if STEM_KERNEL in weights else _LINEAR_STEM_KERNEL
            weights[stem] = extend_in_time(weights[stem][0], shapes[stem].shape[0], self.kernel_init)
        elif _has_temporal_layers(weights) and not wants_temporal_layers:
            if not for_training:
                raise UserError(
                    f"The checkpoint {source.name} has temporal layers. Leave temporal unset, or train it."
                )
            source.drop(_TEMPORAL_PARTS, "the model has no temporal layers")
        elif _has_temporal_layers(weights) and not _keeps_temporal_layers(source, shape):
            if not for_training:
                raise UserError(
                    f"The checkpoint {source.name} was trained on {stored_shape[0]} frames, and its temporal "
                    f"layers take no other count. Use {stored_shape[0]} frames, not {shape[0]}, or train it."
                )
            source.drop(_TEMPORAL_PARTS, f"they were trained on {stored_shape[0]} frames")
        if wants_temporal_layers and not _has_temporal_layers(weights):
            source.new |= dict.fromkeys(_TEMPORAL_PARTS, "they start as temporal_init says")


def _has_temporal_layers(weights: Weights) -> bool:
    return any(name.startswith(_TEMPORAL_PARTS) for name in weights)


def _keeps_temporal_layers(source: Source, shape: tuple[int, ...]) -> bool:
    """Their matrices are sized by the number of time steps."""
    stored_shape = source.settings["input_shape"]
    return _has_temporal_layers(source.weights) and _num_steps(shape[0]) == _num_steps(stored_shape[0])


def _num_steps(num_frames: int) -> int:
    return math.ceil(num_frames / 2)


def _check_chunk_lengths(source: Source, wanted: Call) -> None:
    widths = source.settings["widths"]
    fits_paper = all(width % length == 0 for width, length in zip(widths, CHUNK_LENGTHS, strict=True))
    if not fits_paper and not wanted.is_chosen("chunk_lengths"):
        raise UserError(
            f"The checkpoint {source.name} has the widths {widths}, which the paper's chunk lengths do not "
            "divide. Give the chunk_lengths that it was trained with."
        )


def _infer_frame_count(source: Source, wanted_shape: tuple[int, ...] | None) -> None:
    """A temporal matrix has steps x width / groups rows, so the count follows from the official groups."""
    if not _has_temporal_layers(source.weights):
        source.settings["input_shape"] = (224, 224, 3) if source.is_image else (16, 224, 224, 3)
        return
    widths = source.settings["widths"]
    sizes = [source.weights[f"{part}/mlp_t/bias"].shape[1] for part in _TEMPORAL_PARTS]

    def groups(num_frames: int) -> tuple[float, ...]:
        num_steps = _num_steps(num_frames)
        return tuple(num_steps * width / size for width, size in zip(widths, sizes, strict=True))

    fitting = [
        count
        for count in _OFFICIAL_FRAME_COUNTS
        if groups(count) == tuple(default_temporal_groups(width, count // 2) for width in widths)
    ]
    wanted = wanted_shape[0] if wanted_shape and len(wanted_shape) == 4 else None
    if wanted and (not fitting or 2 * _num_steps(wanted) in fitting):
        fitting = [wanted]
    if len(fitting) != 1 or any(count % 1 for count in groups(fitting[0])):
        if len(fitting) > 1:
            found = f"fit {listing(fitting)} frames alike"
        else:
            found = f"do not fit {wanted or '16 or 32'} frames"
        raise UserError(
            f"The temporal layers of the checkpoint {source.name} {found}. Give the num_frames that it was "
            "trained with."
        )
    source.settings["input_shape"] = (fitting[0], 224, 224, 3)
    source.settings["temporal_groups"] = tuple(map(int, groups(fitting[0])))
