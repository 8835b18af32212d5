"""Horizontal flips that never contradict a label."""

import re
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

NO_MIRROR = -1


def mirrored_columns(names: Sequence[str], swaps: Sequence[tuple[str, str]]) -> np.ndarray:
    """For each class, the class that its mirror image belongs to, or `NO_MIRROR` if that is not in `names`.

    The mirror's name is the class's own with the words of each pair in `swaps` exchanged.
    """
    opposites = {}
    for first, second in swaps:
        opposites[first.lower()] = second.lower()
        opposites[second.lower()] = first.lower()

    class_words = [_words(name) for name in names]
    column_of = {words: column for column, words in enumerate(class_words)}
    mirrors = []
    for column, words in enumerate(class_words):
        mirrored_words = tuple(opposites.get(word, word) for word in words)
        if mirrored_words == words:
            mirrors.append(column)
        else:
            mirrors.append(column_of.get(mirrored_words, NO_MIRROR))
    return np.array(mirrors)


def random_flip(
    key: jax.Array, clips: jax.Array, targets: jax.Array, mirrors: np.ndarray
) -> tuple[jax.Array, jax.Array]:
    """Flips each clip [B, T, H, W, C] or image [B, H, W, C] with probability 0.5, and its target with it.

    Class targets [B, K] move to their mirror classes, and an example whose class has no mirror is never
    flipped. Targets [B, H, W] are segmentation masks, which are flipped like their images.
    """
    is_flipped = jax.random.bernoulli(key, 0.5, (len(clips),))
    if targets.ndim == 3:
        flipped_targets = jnp.flip(targets, axis=-1)
    else:
        has_mirror = mirrors != NO_MIRROR
        can_flip = jnp.all(has_mirror | (targets == 0), axis=-1)
        is_flipped = is_flipped & can_flip
        flipped_targets = jnp.where(has_mirror, targets[:, mirrors], targets)
    clips = _where_examples(is_flipped, jnp.flip(clips, axis=-2), clips)
    targets = _where_examples(is_flipped, flipped_targets, targets)
    return clips, targets


def _where_examples(condition: jax.Array, if_true: jax.Array, if_false: jax.Array) -> jax.Array:
    """`jnp.where` with one condition for each example in the batch."""
    return jnp.where(jnp.expand_dims(condition, range(1, if_true.ndim)), if_true, if_false)


def _words(name: str) -> tuple[str, ...]:
    """Splits at spaces, punctuation and capitals, so that "TurnLeft" and "turn_left" read alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = re.findall(r"\d+|[^\W\d_]+", spaced)  # Runs of digits, and runs of letters.
    return tuple(word.lstrip("0") or "0" for word in words)  # "07" is the same number as "7".
