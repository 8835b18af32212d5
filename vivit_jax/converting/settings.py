"""Settles a converted model's arguments from what the caller asks for and what the checkpoint says."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from vidjax.errors import UserError, check_choice
from vivit_jax.converting.source import ENCODER, KERNEL, TEMPORAL_ENCODER, Source, is_square
from vivit_jax.model import PAPER_INPUT_SHAPE, PAPER_TUBELET_SIZE
from vivit_jax.sizes import SIZES, Size

_POSITIONS = f"{ENCODER}/positions"
_TENSOR_SIZES = ("width", "depth", "mlp_width", "num_heads")


def settle(
    source: Source, requested: Mapping[str, Any], source_shape: tuple[int, ...] | None, for_training: bool
) -> dict[str, Any]:
    """The arguments for `ViViT`. It also puts the source's position tables on their grids."""
    wanted = {name: value for name, value in requested.items() if value is not None}
    for name, length in (("input_shape", 4), ("tubelet_size", 3)):
        if name in wanted:
            wanted[name] = tuple(wanted[name])
            if len(wanted[name]) != length or min(wanted[name]) < 1:
                raise UserError(f"{name} must be {length} positive numbers, not {wanted[name]}.")
    _place_on_grid(source, wanted, source_shape)
    settings = wanted | _transformer(source, wanted) | _tokens(source, wanted)
    if not source.is_image:
        return settings | _video_structure(source, wanted, for_training)
    return settings if f"{ENCODER}/class_token" in source.weights else {"pooling": "mean"} | settings


def _transformer(source: Source, wanted: Mapping[str, Any]) -> dict[str, Any]:
    if "size" in wanted:
        check_choice("size", wanted["size"], Size)
        named = dataclasses.asdict(SIZES[wanted["size"]])
        wanted = {**{name: named[name] for name in _TENSOR_SIZES}, **wanted}
    settings = {}
    for name in (*_TENSOR_SIZES, "gelu", "norm_epsilon"):
        stated = source.settings.get(name)
        if name in _TENSOR_SIZES and stated is not None and wanted.get(name, stated) != stated:
            raise UserError(
                f"The checkpoint {source.name} has {name}={stated}, but the model asks for "
                f"{wanted[name]}{f' (size {size})' if (size := wanted.get('size')) else ''}. Use a "
                "checkpoint of that size, or leave the size unset."
            )
        settings[name] = wanted.get(name, stated or source.guesses.get(name))
        if settings[name] is None:
            raise UserError(
                f"The checkpoint {source.name} does not store its {name}, and has no config.json beside it. "
                f"Give {name}."
            )
        if name not in wanted and stated is None:
            source.assumed.append(f"{name}={settings[name]}")
    return settings


def _tokens(source: Source, wanted: Mapping[str, Any]) -> dict[str, Any]:
    t, h, w, channels, _ = source.weights[KERNEL].shape
    times, rows, columns, _ = source.weights[_POSITIONS].shape
    if f"{TEMPORAL_ENCODER}/positions" in source.weights:
        times = len(source.weights[f"{TEMPORAL_ENCODER}/positions"])
    elif source.is_image or source.settings.get("variant") == "factorised_encoder":
        times = None  # No table runs along time.
    samples_frames = source.settings.get("embedding") == "uniform_frames"
    embedding = wanted.get("embedding") or (
        "uniform_frames" if samples_frames or "num_sampled_frames" in wanted else "tubelet"
    )
    tubelet_size = wanted.get("tubelet_size", (PAPER_TUBELET_SIZE[0] if source.is_image else t, h, w))
    num_frames = times * t if times and not samples_frames else PAPER_INPUT_SHAPE[0]
    input_shape = (
        wanted.get("input_shape")
        or source.settings.get("input_shape")
        or (num_frames, rows * h, columns * w, channels)
    )
    if tubelet_size[1:] != (h, w) or (t > 1 and (tubelet_size[0] != t or embedding != "tubelet")):
        raise UserError(
            f"The checkpoint {source.name} embeds {f'tubelets of {t}x' if t > 1 else 'patches of '}{h}x{w}, "
            f"which cannot become {embedding} of {tubelet_size}. Leave tubelet_size and embedding unset."
        )
    if input_shape[3] != channels:
        raise UserError(
            f"The checkpoint {source.name} takes {channels} channels, but input_shape is {input_shape}."
        )
    settings = {"embedding": embedding, "tubelet_size": tubelet_size, "input_shape": input_shape}
    if samples_frames and embedding == "uniform_frames" and "num_sampled_frames" not in wanted:
        settings["num_sampled_frames"] = times
    return settings


def _video_structure(source: Source, wanted: Mapping[str, Any], for_training: bool) -> dict[str, Any]:
    has_class_token = f"{ENCODER}/class_token" in source.weights
    stated = dict(source.settings)
    if has_class_token:
        stated = {"variant": "spatio_temporal", "pooling": "cls"} | stated
    if "variant" not in stated:
        if wanted.get("variant") not in ("spatio_temporal", "factorised_dot_product"):
            raise UserError(
                f"The checkpoint {source.name} is either factorised_dot_product or spatio_temporal with mean "
                f"pooling; their weights look alike. Give one of those as the variant."
            )
        stated["variant"] = wanted["variant"]
    if wanted.get("variant", stated["variant"]) != stated["variant"]:
        raise UserError(
            f"The checkpoint {source.name} is a {stated['variant']} model, not {wanted['variant']}. Use that "
            "variant."
        )
    if "pooling" not in stated:
        stated["pooling"] = "mean" if wanted.get("pooling", "cls") == "cls" else wanted["pooling"]
    if stated["variant"] == "factorised_self_attention" and "attention_order" not in {*stated, *wanted}:
        source.assumed.append("attention_order=space_time")

    settings = {}
    for name in ("variant", "pooling", "attention_order", "temporal_depth"):
        settings[name] = wanted.get(name, stated.get(name))
        too_deep = name == "temporal_depth" and 0 < stated.get(name, 0) < (settings[name] or 0)
        if name in stated and settings[name] != stated[name] and (too_deep or not for_training):
            advice = f"Leave {name} unset" + ("" if too_deep else ", or fine-tune with a new head")
            raise UserError(
                f"The checkpoint {source.name} has {name}={stated[name]!r}, not {settings[name]!r}. {advice}."
            )
    return settings


def _place_on_grid(source: Source, wanted: Mapping[str, Any], source_shape: tuple[int, ...] | None) -> None:
    """A file that stores no grid takes it from `source_shape`, or from the clip shape if that fits."""
    weights = source.weights
    if (temporal := weights.get(f"{TEMPORAL_ENCODER}/positions")) is not None:
        weights[f"{TEMPORAL_ENCODER}/positions"] = temporal.reshape(-1, 1, 1, temporal.shape[-1])
    if weights[_POSITIONS].ndim == 4:
        return
    length, (t, h, w, _, _) = len(weights[_POSITIONS]), weights[KERNEL].shape
    shape = source_shape or wanted.get("input_shape", PAPER_INPUT_SHAPE)
    rows, columns = max(shape[1] // h, 1), max(shape[2] // w, 1)
    if source.is_image is None:
        frames_asked = wanted.get("embedding") == "uniform_frames" or "num_sampled_frames" in wanted
        if length == rows * columns:
            source.is_image = True
        elif frames_asked or source_shape or not is_square(length):
            source.is_image, source.settings["embedding"] = False, "uniform_frames"

    grid = None
    if source.is_image or source.settings.get("variant") == "factorised_encoder":
        # An image ViT was not trained at the clip's shape, so for it a square is the better guess.
        fits = length == rows * columns
        if is_square(length) and not source_shape and (source.is_image or not fits):
            grid = (1, math.isqrt(length), math.isqrt(length))
        elif fits:
            grid = (1, rows, columns)
    elif source.settings.get("embedding") == "uniform_frames":
        times = length // (rows * columns)
        if source_shape or wanted.get("num_sampled_frames", times) == times:
            grid = (times, rows, columns)
    elif source.is_image is not None:
        grid = (shape[0] // t, rows, columns)
    if grid is None or math.prod(grid) != length:
        raise UserError(
            f"The checkpoint {source.name} has {length} positions and does not store their grid, and a clip "
            f"of {tuple(shape[:3])} does not give that many. Give the (T, H, W) that it was trained on, as "
            "source_shape (in a config, init.source_shape)."
        )
    weights[_POSITIONS] = weights[_POSITIONS].reshape(*grid, -1)
