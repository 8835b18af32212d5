"""The augmentations of a config, in the order that they are applied."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from vidjax.augment.colour import colour_jitter, greyscale
from vidjax.augment.erasing import erase
from vidjax.augment.flip import mirrored_columns, random_flip
from vidjax.augment.mixing import cutmix, mixup
from vidjax.augment.randaugment import randaugment
from vidjax.errors import UserError
from vidjax.layers import per_shard

logger = logging.getLogger(__name__)


class Augment:
    """Flip, RandAugment, colour jitter, greyscale, erasing, mixup and CutMix. Everything is off by default.

    Args:
        class_names: what each column of the targets stands for.
        flip: mirrors half of the clips. Leave it off when a class depends on left and right.
        flip_swaps: pairs of words, such as ("left", "right"), that a flip exchanges in class names.
        randaugment_geometric: adds rotation, shear and translation to the operations.
        randaugment_increasing: takes timm's operations in place of the official ViViT's.
        colour_jitter: the share of clips whose colours are jittered.
        greyscale: the share of clips that are turned grey.
        erasing: the share of clips in which a box is filled with noise.
        mixup_alpha: 0 for no mixup.
        cutmix_alpha: 0 for no CutMix. With both, each batch gets one of them, at even odds.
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
        randaugment_increasing: bool = False,
        colour_jitter: float = 0.0,
        greyscale: float = 0.0,
        erasing: float = 0.0,
        mixup_alpha: float = 0.0,
        cutmix_alpha: float = 0.0,
    ):
        if not all(0 <= share <= 1 for share in (colour_jitter, greyscale, erasing)):
            raise UserError(
                "augment.colour_jitter, greyscale and erasing are shares of the clips, from 0 to 1."
            )
        if min(randaugment_operations, randaugment_magnitude, mixup_alpha, cutmix_alpha) < 0:
            raise UserError(
                "augment.mixup_alpha, cutmix_alpha and the RandAugment settings cannot be negative."
            )
        self.randaugment_operations, self.randaugment_magnitude = (
            randaugment_operations,
            randaugment_magnitude,
        )
        self.randaugment_geometric, self.randaugment_increasing = (
            randaugment_geometric,
            randaugment_increasing,
        )
        self.erasing, self.cutmix_alpha = erasing, cutmix_alpha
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
        """Takes clips [B, T, H, W, 3] or pictures [B, H, W, 3] in [0, 1], and targets [B, K] or masks.

        Of a dictionary, "video" is augmented and all is mixed. Sound and points can only be mixed.
        """
        self._check_fit(inputs, targets)
        pixels_key, mixing_key = jax.random.split(key)
        if isinstance(inputs, dict):
            video, targets = self._augment_pixels(pixels_key, inputs["video"], targets)
            inputs = inputs | {"video": video}
        else:
            inputs, targets = self._augment_pixels(pixels_key, inputs, targets)
        mixers = [
            functools.partial(mix, mixing_key, alpha=alpha)
            for mix, alpha in ((mixup, self.mixup_alpha), (cutmix, self.cutmix_alpha))
            if alpha
        ]
        if not mixers:
            return inputs, targets
        choice = jax.random.randint(jax.random.fold_in(key, 2), (), 0, len(mixers))
        return jax.lax.switch(choice, mixers, inputs, targets)

    @property
    def _changes_each_clip(self) -> bool:
        return bool(self.randaugment_operations or self.colour_jitter or self.greyscale or self.erasing)

    def _check_fit(self, inputs: Any, targets: jax.Array) -> None:
        if isinstance(inputs, dict):
            if self.cutmix_alpha:
                raise UserError("CutMix cannot mix a clip's sound. Set augment.cutmix_alpha to 0.")
        elif inputs.ndim < 4 and (self._changes_each_clip or self.cutmix_alpha or self.mirrors is not None):
            raise UserError(
                "Flips and colour changes need pictures or video. Leave only augment.mixup_alpha on."
            )
        swaps_classes = self.mirrors is not None and np.any(self.mirrors != np.arange(len(self.mirrors)))
        if targets.ndim > 2 and (
            self.mixup_alpha or self.cutmix_alpha or self.randaugment_geometric or swaps_classes
        ):
            raise UserError(
                "A mask would no longer fit its picture after augment.mixup_alpha, cutmix_alpha, "
                "randaugment_geometric or flip_swaps. Turn them off."
            )

    def _augment_pixels(
        self, key: jax.Array, pixels: jax.Array, targets: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        flip_key, clips_key = jax.random.split(key)
        if self.mirrors is not None:
            pixels, targets = random_flip(flip_key, pixels, targets, self.mirrors)
        if self._changes_each_clip:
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
                self.randaugment_increasing,
            )
        if self.colour_jitter:
            clip = jax.lax.cond(
                jitter_draw < self.colour_jitter, colour_jitter, lambda _, clip: clip, jitter_key, clip
            )
        if self.greyscale:
            clip = jax.lax.cond(grey_draw < self.greyscale, greyscale, lambda clip: clip, clip)
        if self.erasing:
            draw_key, erasing_key = jax.random.split(jax.random.fold_in(key, 3))
            clip = jax.lax.cond(
                jax.random.bernoulli(draw_key, self.erasing), erase, lambda _, clip: clip, erasing_key, clip
            )
        return clip
