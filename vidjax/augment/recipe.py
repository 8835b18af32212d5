"""The augmentations of a config, in the order that they are applied."""

import logging
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from vidjax.augment.colour import colour_jitter, greyscale
from vidjax.augment.flip import mirrored_columns, random_flip
from vidjax.augment.mixing import mixup
from vidjax.augment.randaugment import randaugment
from vidjax.errors import UserError
from vidjax.layers import per_shard

logger = logging.getLogger(__name__)


class Augment:
    """Flip, RandAugment, colour jitter, greyscale and mixup. Everything is off by default.

    Args:
        class_names: what each column of the targets stands for.
        flip: mirrors half of the clips. Leave it off when a class depends on left and right.
        flip_swaps: pairs of words, such as ("left", "right"), that a flip exchanges in class names.
        randaugment_geometric: adds rotation, shear and translation to the operations.
        colour_jitter: the share of clips whose colours are jittered.
        greyscale: the share of clips that are turned grey.
        mixup_alpha: 0 for no mixup.
    """

    def __init__(
        self,
        *,
        class_names: Sequence[str],
        flip: bool = False,
        flip_swaps: tuple[tuple[str, str], ...] = (),
        randaugment_operations: int = 0,
        randaugment_magnitude: float = 10.0,
        randaugment_geometric: bool = False,
        colour_jitter: float = 0.0,
        greyscale: float = 0.0,
        mixup_alpha: float = 0.0,
    ):
        if not (0 <= colour_jitter <= 1 and 0 <= greyscale <= 1):
            raise UserError(
                "augment.colour_jitter and augment.greyscale are shares of the clips, from 0 to 1."
            )
        if min(randaugment_operations, randaugment_magnitude, mixup_alpha) < 0:
            raise UserError("augment.mixup_alpha and the RandAugment settings cannot be negative.")
        self.randaugment_operations, self.randaugment_magnitude = (
            randaugment_operations,
            randaugment_magnitude,
        )
        self.randaugment_geometric = randaugment_geometric
        self.colour_jitter, self.greyscale, self.mixup_alpha = colour_jitter, greyscale, mixup_alpha
        self.mirrors = mirrored_columns(class_names, flip_swaps) if flip else None
        if (
            self.mirrors is not None
            and flip_swaps
            and np.array_equal(self.mirrors, np.arange(len(class_names)))
        ):
            # The config expects direction classes, so they must go by names that it cannot recognise.
            logger.warning(f"Flips are off: no class name holds a word of augment.flip_swaps {flip_swaps}.")
            self.mirrors = None

    def __call__(self, key: jax.Array, inputs: Any, targets: jax.Array) -> tuple[Any, jax.Array]:
        """Takes clips [B, T, H, W, 3] or pictures [B, H, W, 3] in [0, 1], and targets [B, K].

        Of a dictionary, "video" is augmented and all is mixed. Sound and points can only be mixed.
        """
        pixels_key, mixup_key = jax.random.split(key)
        if isinstance(inputs, dict):
            video, targets = self._augment_pixels(pixels_key, inputs["video"], targets)
            inputs = inputs | {"video": video}
        else:
            inputs, targets = self._augment_pixels(pixels_key, inputs, targets)
        return mixup(mixup_key, inputs, targets, self.mixup_alpha) if self.mixup_alpha else (inputs, targets)

    def _augment_pixels(
        self, key: jax.Array, pixels: jax.Array, targets: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        changes_colours = self.randaugment_operations or self.colour_jitter or self.greyscale
        if pixels.ndim < 4 and (changes_colours or self.mirrors is not None):
            raise UserError(
                "Flips and colour changes need pictures or video. Leave only augment.mixup_alpha on."
            )
        flip_key, clips_key = jax.random.split(key)
        if self.mirrors is not None:
            pixels, targets = random_flip(flip_key, pixels, targets, self.mirrors)
        if changes_colours:
            # A loop, because under `vmap` each clip would pay for every operation that any clip might draw.
            pixels = per_shard(
                lambda *shard: jax.lax.map(lambda item: self._augment_clip(*item), shard),
                jax.random.split(clips_key, len(pixels)),
                pixels.reshape(len(pixels), -1, *pixels.shape[-3:]),
            ).reshape(pixels.shape)
        return pixels, targets

    def _augment_clip(self, key: jax.Array, clip: jax.Array) -> jax.Array:
        operations_key, jitter_key, choice_key = jax.random.split(key, 3)
        jitter_draw, grey_draw = jax.random.uniform(choice_key, (2,))
        if self.randaugment_operations:
            clip = randaugment(
                operations_key,
                clip,
                self.randaugment_operations,
                self.randaugment_magnitude,
                self.randaugment_geometric,
            )
        if self.colour_jitter:
            clip = jax.lax.cond(
                jitter_draw < self.colour_jitter, colour_jitter, lambda _, clip: clip, jitter_key, clip
            )
        if self.greyscale:
            clip = jax.lax.cond(grey_draw < self.greyscale, greyscale, lambda clip: clip, clip)
        return clip
