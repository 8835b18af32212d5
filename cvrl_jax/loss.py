"""The InfoNCE loss. Projections are [2N, D], and rows i and i + N are two clips of one video.

With z the projections at unit length and s(i, k) = z_i . z_k / temperature, the loss of clip i is

    -s(i, positive) + log(sum of exp(s(i, k)) over the positive and all negatives k).
"""

import jax
import jax.numpy as jnp

from vidjax.errors import UserError
from vidjax.layers import constrain_batch, unit_length


def info_nce(
    projections: jax.Array, temperature: float = 0.1, recordings: jax.Array | None = None
) -> jax.Array:
    """A clip's positive is the other clip of its video. Its negatives are the clips of all other recordings.

    As in the official code, the result is the mean over the first clips plus the mean over the second,
    which is twice the mean over all clips.

    Args:
        recordings: an id for each video, [N]. Videos with the same id come from one recording, and so are
            not each other's negatives. By default all are different.
    """
    similarities = _similarities(projections, temperature)
    num_clips = len(similarities)
    num_videos = num_clips // 2

    clips = jnp.arange(num_clips)
    positives = (clips + num_videos) % num_clips
    is_positive = positives[:, None] == clips[None, :]
    is_negative = jnp.tile(_from_different_recordings(recordings, num_videos), (2, 2))

    log_denominators = jax.nn.logsumexp(similarities, axis=-1, where=is_positive | is_negative)
    positive_similarities = jnp.sum(similarities, axis=-1, where=is_positive)
    return 2 * jnp.mean(log_denominators - positive_similarities)


def contrast_metrics(
    projections: jax.Array, temperature: float, recordings: jax.Array | None = None
) -> dict[str, jax.Array]:
    """The official metrics, which compare each first clip with the second clips only.

    They are how often the positive is the most similar, and the entropy of the softmax.
    """
    num_videos = len(projections) // 2
    similarities = _similarities(projections, temperature)[:num_videos, num_videos:]
    is_positive = jnp.eye(num_videos, dtype=bool)
    is_negative = _from_different_recordings(recordings, num_videos)
    similarities = jnp.where(is_positive | is_negative, similarities, -jnp.inf)

    accuracy = jnp.mean(similarities.argmax(axis=-1) == jnp.arange(num_videos))
    probabilities = jax.nn.softmax(similarities)
    entropies = -jnp.sum(probabilities * jnp.log(probabilities + 1e-8), axis=-1)
    return {"accuracy": accuracy, "entropy": entropies.mean()}


def _similarities(projections: jax.Array, temperature: float) -> jax.Array:
    """Cosine similarities [2N, 2N] divided by the temperature, in float32."""
    if projections.ndim != 2 or len(projections) % 2:
        raise UserError(f"The projections must be [2N, D], not {projections.shape}.")
    if len(projections) < 4:
        raise UserError(
            "A batch of one video has no negatives to contrast with. Use a batch_size of 2 or more."
        )
    normalised = unit_length(jnp.asarray(projections, jnp.float32))
    cosines = jnp.matmul(normalised, normalised.T, precision="highest")
    return constrain_batch(cosines) / temperature


def _from_different_recordings(recordings: jax.Array | None, num_videos: int) -> jax.Array:
    """[N, N], true for each two videos that may be each other's negatives."""
    ids = jnp.arange(num_videos) if recordings is None else jnp.asarray(recordings)
    return ids[:, None] != ids[None, :]
