"""Brings a config's inputs into line with a checkpoint, apart from the fields that the user set."""

import logging

from vidjax.converting.source import Source
from vidjax.errors import UserError
from vidjax.model.calls import Call, parameters

logger = logging.getLogger(__name__)


def with_pixel_range(inputs: Call, source: Source) -> Call:
    for name, value in (("mean", source.mean), ("std", source.std)):
        if name not in parameters(inputs.factory):
            continue
        if inputs.arguments.get(name) is None:
            inputs = inputs.with_arguments(**{name: value})
        elif inputs.arguments[name] != value:
            logger.info(f"inputs.{name} is {inputs.arguments[name]}, where {source.name} had {value}.")
    return inputs


def with_frame_spacing(inputs: Call, source: Source) -> Call:
    """`stride` and `fps` mean something only together, so a user who sets one keeps the config's other."""
    spacing = {"stride": source.stride, "fps": source.fps}
    stated = {name: value for name, value in spacing.items() if value is not None}
    current = inputs.with_defaults().arguments
    if not stated.keys() <= current.keys() or all(current[name] == stated[name] for name in stated):
        return inputs
    theirs = " and ".join(f"inputs.{name}={value}" for name, value in stated.items())
    ours = " and ".join(str(current[name]) for name in stated)
    if any(inputs.is_chosen(name) for name in spacing):
        logger.info(f"{source.name} was trained with {theirs}. As set, this model has {ours}.")
        return inputs
    logger.warning(f"{source.name} gives the frame spacing: {theirs} in place of {ours}.")
    return inputs.with_arguments(**stated)


def with_crop(inputs: Call, source: Source, input_shape: tuple[int, ...] | None) -> Call:
    """`input_shape` is [..., H, W, C], from `Family.fit_input_shape`."""
    if input_shape is None or "crop_size" not in parameters(inputs.factory):
        return inputs
    height, width = input_shape[-3:-1]
    if inputs.build().shape[-3:-1] == (height, width):
        return inputs
    fitting = height if height == width else (height, width)
    asked = inputs.with_defaults().arguments["crop_size"]
    if inputs.is_chosen("crop_size"):
        raise UserError(
            f"inputs.crop_size={asked} is not a multiple of the patch size of {source.name}. Use {fitting}."
        )
    logger.warning(f"To hold whole patches of {source.name}, inputs.crop_size={fitting} in place of {asked}.")
    return inputs.with_arguments(crop_size=fitting)
