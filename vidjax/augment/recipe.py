"""The augmentations of a config, in the order that they are applied."""

import logging
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vidjax.augment import colour
from vidjax.augment.erasing import erase
from vidjax.augment.flip import mirrored_columns, random_flip
from vidjax.augment.mixing import cutmix_or_mixup, mixup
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
        randaugment_operations: the number of operations on each clip, or 0 for no RandAugment.
        randaugment_magnitude: their strength, usually from 0 to 10.
        randaugment_geometric: adds rotation, shear and translation to the operations.
        randaugment_increasing: takes timm's operations in place of the official ViViT's.
        colour_jitter: the probability that a clip's colours are jittered.
        greyscale: the probability that a clip is turned grey.
        erasing: the probability that a box in a clip is filled with noise.
        mixup_alpha: 0 for no mixup.
        cutmix_alpha: 0 for no CutMix. With both, each batch gets one of them, with equal probability.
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
        probabilities = {"colour_jitter": colour_jitter, "greyscale": greyscale, "erasing": erasing}
        for name, probability in probabilities.items():
            if not 0 <= probability <= 1:
                raise UserError(f"augment.{name} is a probability, from 0 to 1, not {probability}.")
        if min(randaugment_operations, randaugment_magnitude, mixup_alpha, cutmix_alpha) < 0:
            raise UserError(
                "augment.mixup_alpha, cutmix_alpha and the RandAugment settings cannot be negative."
            )
        self.randaugment_operations = randaugment_operations
        self.randaugment_magnitude = randaugment_magnitude
        self.randaugment_geometric = randaugment_geometric
        self.randaugment_increasing = randaugment_increasing
        self.colour_jitter = colour_jitter
        self.greyscale = greyscale
        self.erasing = erasing
        self.mixup_alpha = mixup_alpha
        self.cutmix_alpha = cutmix_alpha

        # For each class, the class of its mirror image. None turns flips off.
        self.mirrors = mirrored_columns(class_names, flip_swaps) if flip else None
        if flip and flip_swaps and not self._flips_change_classes:
            # The config expects classes that depend on direction, but their names do not show which they are.
            logger.warning(f"Flips are off: no class name holds a word of augment.flip_swaps {flip_swaps}.")
            self.mirrors = None

    def __call__(self, key: jax.Array, inputs: Any, targets: jax.Array) -> tuple[Any, jax.Array]:
        """Takes clips [B, T, H, W, 3] or images [B, H, W, 3] in [0, 1], and targets [B, K] or masks.

        Audio and point clouds allow only mixup. In a dictionary of inputs, "video" gets the other
        augmentations, and mixup applies to all entries.
        """
        self._check_inputs(inputs)
        self._check_targets(targets)
        pixels_key, mixing_key = jax.random.split(key)
        if isinstance(inputs, dict):
            video, targets = self._augment_pixels(pixels_key, inputs["video"], targets)
            inputs = inputs | {"video": video}
        else:
            inputs, targets = self._augment_pixels(pixels_key, inputs, targets)

        if self.cutmix_alpha:
            is_cutmix = jnp.array(True)
            if self.mixup_alpha:
                is_cutmix = jax.random.randint(jax.random.fold_in(key, 2), (), 0, 2) == 1
            alpha = jnp.where(is_cutmix, self.cutmix_alpha, self.mixup_alpha)
            return cutmix_or_mixup(mixing_key, inputs, targets, alpha, is_cutmix)
        if self.mixup_alpha:
            return mixup(mixing_key, inputs, targets, self.mixup_alpha)
        return inputs, targets

    def check_numeric_targets(self) -> None:
        """For regression, where no column's name can say what a mirror image does to its number."""
        if self._flips_change_classes:
            raise UserError(
                "augment.flip_swaps exchanges classes, and would make these numeric columns wrong. Set "
                "augment.flip=False, or augment.flip_swaps=() if a mirror image has the same numbers."
            )

    def _augment_pixels(
        self, key: jax.Array, pixels: jax.Array, targets: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        flip_key, clips_key = jax.random.split(key)
        if self.mirrors is not None:
            pixels, targets = random_flip(flip_key, pixels, targets, self.mirrors)
        if self._has_clip_operations:
            clips = pixels.reshape(len(pixels), -1, *pixels.shape[-3:])  # An image is a clip of one frame.
            keys = jax.random.split(clips_key, len(clips))
            pixels = per_shard(jax.vmap(self._augment_clip), keys, clips).reshape(pixels.shape)
        return pixels, targets

    def _augment_clip(self, key: jax.Array, clip: jax.Array) -> jax.Array:
        """What a clip draws sets parameters and never picks a branch, so the batch runs as one."""
        operations_key, jitter_key, choice_key = jax.random.split(key, 3)
        jitter_draw, grey_draw = jax.random.uniform(choice_key, (2,))
        planes = colour.to_planes(clip)
        if self.randaugment_operations:
            planes = randaugment(
                operations_key,
                planes,
                self.randaugment_operations,
                self.randaugment_magnitude,
                self.randaugment_geometric,
                self.randaugment_increasing,
            )
        if self.colour_jitter:
            jittered = colour.colour_jitter(jitter_key, planes)
            planes = colour.where_drawn(jitter_draw < self.colour_jitter, jittered, planes)
        if self.greyscale:
            planes = colour.where_drawn(grey_draw < self.greyscale, colour.greyscale(planes), planes)
        clip = colour.from_planes(planes)
        if self.erasing:
            draw_key, erasing_key = jax.random.split(jax.random.fold_in(key, 3))
            clip = erase(erasing_key, clip, jax.random.bernoulli(draw_key, self.erasing))
        return clip

    @property
    def _has_clip_operations(self) -> bool:
        return bool(self.randaugment_operations or self.colour_jitter or self.greyscale or self.erasing)

    @property
    def _flips_change_classes(self) -> bool:
        if self.mirrors is None:
            return False
        return not np.array_equal(self.mirrors, np.arange(len(self.mirrors)))

    def _check_inputs(self, inputs: Any) -> None:
        if isinstance(inputs, dict):
            if self.cutmix_alpha:
                raise UserError("CutMix cannot mix a clip's audio. Set augment.cutmix_alpha to 0.")
            return
        needs_pixels = self._has_clip_operations or self.cutmix_alpha or self.mirrors is not None
        if needs_pixels and inputs.ndim < 4:
            raise UserError(
                "Flips and colour changes need images or video. Leave only augment.mixup_alpha on."
            )

    def _check_targets(self, targets: jax.Array) -> None:
        are_masks = targets.ndim > 2
        mixes = self.mixup_alpha or self.cutmix_alpha
        if are_masks and (mixes or self.randaugment_geometric or self._flips_change_classes):
            raise UserError(
                "A mask would no longer fit its image after augment.mixup_alpha, cutmix_alpha, "
                "randaugment_geometric or flip_swaps. Turn them off."
            )
