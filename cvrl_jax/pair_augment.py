"""The paper's temporally consistent spatial augmentation: each random value is drawn once for a whole clip.

It runs on the device. The first step, the random crop, has already been done by `ClipPairs`.
"""

from collections.abc import Sequence

import einops
import jax
import jax.numpy as jnp

from cvrl_jax import colour
from vidjax.augment.colour import from_planes, greyscale, to_planes, where_drawn
from vidjax.errors import UserError
from vidjax.layers import per_shard

_NO_BLUR = 1e-3  # At this sigma, every neighbour has a weight of exactly zero.


class PairAugment:
    """Flip, colour jitter, greyscale, blur and solarisation, in that order. The defaults are official.

    Args:
        flip: the probability that a clip is flipped.
        colour_jitter: the probability that its colours are jittered.
        greyscale: the probability that it is turned grey.
        strength: scales the ranges of the colour jitter.
        blur: the probabilities that the first and the second clip of a pair are blurred.
        solarise: the same for solarisation.
        consistent: False draws afresh for every frame, which is the paper's ablation.
    """

    def __init__(
        self,
        *,
        class_names: Sequence[str] = (),
        flip: float = 0.5,
        colour_jitter: float = 0.8,
        strength: float = 1.0,
        greyscale: float = 0.2,
        blur: tuple[float, float] = (1.0, 0.1),
        solarise: tuple[float, float] = (0.0, 0.2),
        consistent: bool = True,
    ):
        settings = {
            "flip": [flip],
            "colour_jitter": [colour_jitter],
            "strength": [strength],
            "greyscale": [greyscale],
            "blur": blur,
            "solarise": solarise,
        }
        for name, values in settings.items():
            for value in values:
                if not 0 <= value <= 1:
                    raise UserError(f"augment.{name} must be from 0 to 1, not {value}.")

        # For each clip of a pair, the probability of each operation in `_augment_clip`.
        self.probabilities = [
            (flip, colour_jitter, greyscale, clip_blur, clip_solarise)
            for clip_blur, clip_solarise in zip(blur, solarise, strict=True)
        ]
        self.strength = strength
        self.consistent = consistent

    def __call__(self, key: jax.Array, pairs: jax.Array, targets: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Augments pairs of clips [B, 2, T, H, W, 3] in [0, 1]. The targets are returned as they are."""
        if pairs.ndim != 6:
            raise UserError("PairAugment needs two clips of each video: set inputs to bind(ClipPairs).")
        batch_size, _, num_frames = pairs.shape[:3]
        draws_per_clip = 1 if self.consistent else num_frames
        keys = jax.random.split(key, (batch_size, 2, draws_per_clip))
        probabilities = einops.repeat(
            jnp.array(self.probabilities), "two p -> b two draws p", b=batch_size, draws=draws_per_clip
        )
        return per_shard(self._augment_shard, keys, probabilities, pairs), targets

    def _augment_shard(self, keys: jax.Array, probabilities: jax.Array, pairs: jax.Array) -> jax.Array:
        """Augments one device's pairs. If each frame has its own key, it is treated as a clip of its own."""
        num_clips = keys.size
        clips = pairs.reshape(num_clips, -1, *pairs.shape[3:])
        clips = jax.vmap(self._augment_clip)(keys.ravel(), probabilities.reshape(num_clips, -1), clips)
        return clips.reshape(pairs.shape)

    def _augment_clip(self, key: jax.Array, probabilities: jax.Array, clip: jax.Array) -> jax.Array:
        """What a clip draws sets parameters and never picks a branch, so the batch runs as one."""
        choice_key, jitter_key, blur_key = jax.random.split(key, 3)
        are_drawn = jax.random.bernoulli(choice_key, probabilities)
        is_flipped, is_jittered, is_grey, is_blurred, is_solarised = are_drawn
        sigma = jax.random.uniform(blur_key, minval=0.1, maxval=2.0)

        planes = to_planes(jnp.where(is_flipped, jnp.flip(clip, axis=-2), clip))
        planes = where_drawn(is_jittered, colour.jitter(jitter_key, self.strength, planes), planes)
        # Blur and greyscale commute. In this order, greyscale needs no pass over memory of its own.
        planes = colour.blur(planes, jnp.where(is_blurred, sigma, _NO_BLUR))
        planes = where_drawn(is_grey, greyscale(planes), planes)
        clip = from_planes(planes)
        clip = jnp.where(is_solarised, colour.solarise(clip), clip)
        return jnp.clip(clip, 0, 1)
