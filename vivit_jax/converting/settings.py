"""Works out the arguments of `ViViT` that a checkpoint shows only together with the config."""

import math
from collections.abc import Mapping
from typing import Any

from vidjax.converting.source import Source
from vidjax.errors import UserError
from vidjax.model.calls import Call, defaults
from vivit_jax.converting.source import ENCODER, KERNEL, TEMPORAL_ENCODER, is_square
from vivit_jax.image_parts.pooling import ClassAndMeanPool
from vivit_jax.model import PAPER_INPUT_SHAPE, PAPER_TUBELET_SIZE, WITHOUT_CLASS_TOKEN, ViViT

_POSITIONS = f"{ENCODER}/positions"
_CLASS_TOKEN = f"{ENCODER}/class_token"


def infer_settings(source: Source, request: Call, source_shape: tuple[int, ...] | None) -> None:
    """Completes `source.settings`, and puts the source's position tables on their grids."""
    if source.description:
        _complete_own(source)
    # A shipped config's values count only where the checkpoint is silent.
    wanted = {name: value for name, value in request.given_arguments().items() if name not in source.settings}
    wanted |= request.chosen_arguments()
    if request.arguments.get("input_shape") is not None:
        wanted["input_shape"] = request.arguments["input_shape"]
    for name, length in (("input_shape", 4), ("tubelet_size", 3)):
        if name in wanted:
            wanted[name] = tuple(wanted[name])
            if len(wanted[name]) != length or min(wanted[name]) < 1:
                raise UserError(f"{name} must be {length} positive numbers, not {wanted[name]}.")

    if KERNEL in source.weights:  # A user's subclass may embed in another way.
        if _POSITIONS in source.weights:
            _place_on_grid(source, wanted, source_shape)
        _infer_tokens(source, wanted, is_tubelet_chosen=request.is_chosen("tubelet_size"))
    if not source.is_image:
        _infer_video_structure(source, wanted, is_variant_chosen=request.is_chosen("variant"))
    else:
        _infer_image_pooling(source, wanted)


def _infer_image_pooling(source: Source, wanted: Mapping[str, Any]) -> None:
    """The source's pooling, as far as the variant can have it."""
    pooling = source.settings.get("pooling")
    if not isinstance(pooling, Call):
        if _CLASS_TOKEN not in source.weights and "pooling" not in wanted:
            source.settings.setdefault("pooling", "mean")
        return
    variant = wanted.get("variant")
    if pooling.factory is ClassAndMeanPool:
        has_temporal_encoder = variant == "factorised_encoder" and wanted.get("temporal_depth") != 0
        if variant in WITHOUT_CLASS_TOKEN or has_temporal_encoder:
            del source.settings["pooling"]
            source.drop("head/", f"it reads the class token beside the mean, which {variant} does not give")
            source.class_names = None
            source.task = None
    elif variant in WITHOUT_CLASS_TOKEN and "class_token" in pooling.arguments:
        source.settings["pooling"] = pooling.with_arguments(class_token=False)


def _complete_own(source: Source) -> None:
    """One of our runs stores None for what the constructor works out."""
    settings = source.settings
    source.is_image = False
    settings["variant"] = settings.get("variant") or "spatio_temporal"
    settings["embedding"] = settings.get("embedding") or "tubelet"
    settings["pooling"] = settings.get("pooling") or ("cls" if _CLASS_TOKEN in source.weights else "mean")
    if settings["variant"] == "factorised_encoder":
        blocks = f"{TEMPORAL_ENCODER}/blocks/"
        depths = (len(array) for name, array in source.weights.items() if name.startswith(blocks))
        settings["temporal_depth"] = next(depths, 0)


def _infer_tokens(source: Source, wanted: Mapping[str, Any], *, is_tubelet_chosen: bool) -> None:
    """The embedding, the tubelet size and the clip shape."""
    stated = source.settings
    t, h, w, channels, _ = source.weights[KERNEL].shape
    times: int | None = None
    rows = PAPER_INPUT_SHAPE[1] // h
    columns = PAPER_INPUT_SHAPE[2] // w
    if _POSITIONS in source.weights:
        times, rows, columns, _ = source.weights[_POSITIONS].shape
    if f"{TEMPORAL_ENCODER}/positions" in source.weights:
        times = len(source.weights[f"{TEMPORAL_ENCODER}/positions"])
    elif source.is_image or stated.get("variant") == "factorised_encoder":
        times = None  # No table runs along time.

    samples_frames = stated.get("embedding") == "uniform_frames"
    usual_embedding = "uniform_frames" if samples_frames or "num_sampled_frames" in wanted else "tubelet"
    embedding = wanted.get("embedding", usual_embedding)

    if is_tubelet_chosen:
        tubelet_size = wanted["tubelet_size"]
    elif source.is_image:
        tubelet_size = (wanted.get("tubelet_size", PAPER_TUBELET_SIZE)[0], h, w)
    else:
        tubelet_size = stated.get("tubelet_size") or (t, h, w)
    if tubelet_size[1:] != (h, w) or (t > 1 and (tubelet_size[0] != t or embedding != "tubelet")):
        raise UserError(
            f"The checkpoint {source.name} embeds {f'tubelets of {t}x' if t > 1 else 'patches of '}{h}x{w}, "
            f"which cannot become {embedding} of {tubelet_size}. Leave tubelet_size and embedding unset."
        )
    if "input_shape" in wanted and wanted["input_shape"][3] != channels:
        raise UserError(
            f"The checkpoint {source.name} takes {channels} channels, but input_shape is "
            f"{wanted['input_shape']}."
        )

    knows_frame_count = times is not None and not samples_frames
    num_frames = times * t if knows_frame_count else PAPER_INPUT_SHAPE[0]
    stated.setdefault("input_shape", (num_frames, rows * h, columns * w, channels))
    if knows_frame_count and source.trained_shape is None:
        source.trained_shape = stated["input_shape"]
    stated["tubelet_size"] = tubelet_size
    stated.setdefault("embedding", embedding)
    if embedding != "uniform_frames":
        stated["num_sampled_frames"] = None
    elif samples_frames and times is not None:
        stated["num_sampled_frames"] = times


def _infer_video_structure(source: Source, wanted: Mapping[str, Any], *, is_variant_chosen: bool) -> None:
    stated = source.settings
    if _CLASS_TOKEN in source.weights:
        stated.setdefault("variant", "spatio_temporal")
        stated.setdefault("pooling", "cls")
    if "variant" not in stated:
        if wanted.get("variant") not in ("spatio_temporal", "factorised_dot_product"):
            raise UserError(
                f"The checkpoint {source.name} is either factorised_dot_product or spatio_temporal with mean "
                f"pooling; their weights look alike. Give one of those as the variant."
            )
        stated["variant"] = wanted["variant"]
    if is_variant_chosen and wanted["variant"] != stated["variant"]:
        raise UserError(
            f"The checkpoint {source.name} is a {stated['variant']} model, not {wanted['variant']}. Use that "
            "variant."
        )
    if "pooling" not in stated:
        stated["pooling"] = "mean" if wanted.get("pooling", "cls") == "cls" else wanted["pooling"]

    if stated["variant"] != "factorised_self_attention":
        stated.setdefault("attention_order", defaults(ViViT)["attention_order"])
    elif "attention_order" not in stated and "attention_order" not in wanted:
        source.guesses["attention_order"] = "space_time"

    if stated["variant"] != "factorised_encoder":
        stated.setdefault("temporal_depth", defaults(ViViT)["temporal_depth"])
    elif 0 < stated["temporal_depth"] < wanted.get("temporal_depth", 0):
        raise UserError(
            f"The checkpoint {source.name} has temporal_depth={stated['temporal_depth']}, not "
            f"{wanted['temporal_depth']}. Leave temporal_depth unset."
        )


def _place_on_grid(source: Source, wanted: Mapping[str, Any], source_shape: tuple[int, ...] | None) -> None:
    """A file that stores no grid takes it from `source_shape`, or from the clip shape if that fits."""
    weights = source.weights
    if (temporal := weights.get(f"{TEMPORAL_ENCODER}/positions")) is not None:
        weights[f"{TEMPORAL_ENCODER}/positions"] = temporal.reshape(-1, 1, 1, temporal.shape[-1])
    if weights[_POSITIONS].ndim == 4:
        return
    length = len(weights[_POSITIONS])
    t, h, w, _, _ = weights[KERNEL].shape
    shape = source_shape or wanted.get("input_shape", PAPER_INPUT_SHAPE)
    rows, columns = max(shape[1] // h, 1), max(shape[2] // w, 1)
    if source.is_image is None:
        frames_asked = wanted.get("embedding") == "uniform_frames" or "num_sampled_frames" in wanted
        if length == rows * columns:
            source.is_image = True
        elif frames_asked or source_shape or not is_square(length):
            source.is_image = False
            source.settings["embedding"] = "uniform_frames"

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
