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
    exchange = {a.lower(): b.lower() for pair in swaps for a, b in (pair, pair[::-1])}
    words = [_words(name) for name in names]
    columns = {name: column for column, name in enumerate(words)}
    mirrors = [tuple(exchange.get(word, word) for word in name) for name in words]
    return np.array(
        [
            own if mirror == words[own] else columns.get(mirror, NO_MIRROR)
            for own, mirror in enumerate(mirrors)
        ]
    )


def random_flip(
    key: jax.Array, clips: jax.Array, targets: jax.Array, mirrors: np.ndarray
) -> tuple[jax.Array, jax.Array]:
    """Flips half of the clips [B, T, H, W, C] and their targets [B, K], unless the class has no mirror.

    Targets [B, H, W] are masks, and are mirrored with their pictures.
    """
    if targets.ndim == 3:
        flipped = jax.random.bernoulli(key, 0.5, (len(clips), 1, 1))
        return jnp.where(flipped[..., None], jnp.flip(clips, 2), clips), jnp.where(
            flipped, jnp.flip(targets, 2), targets
        )
    has_mirror = mirrors != NO_MIRROR
    flipped = jax.random.bernoulli(key, 0.5, (len(clips),)) & jnp.all(has_mirror | (targets == 0), axis=-1)
    return (
        jnp.where(jnp.expand_dims(flipped, range(1, clips.ndim)), jnp.flip(clips, -2), clips),
        jnp.where(flipped[:, None] & has_mirror, targets[:, mirrors], targets),
    )


def _words(name: str) -> tuple[str, ...]:
    """Splits at spaces, punctuation and capitals, so that "TurnLeft" and "turn_left" read alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return tuple(word.lstrip("0") or "0" for word in re.findall(r"\d+|[^\W\d_]+", spaced))
