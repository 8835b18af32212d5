"""The contrastive loss. Projections are [2N, D], and rows i and i + N are two clips of one video."""

import jax
import jax.numpy as jnp

from vidjax.errors import UserError
from vidjax.layers import constrain_batch, unit_length


def info_nce(
    projections: jax.Array, temperature: float = 0.1, recordings: jax.Array | None = None
) -> jax.Array:
    """Each clip picks its partner among the clips of all other recordings in the global batch.

    As in the official code, this is the mean over the first clips plus the mean over the second.

    Args:
        recordings: [N]. Videos with equal numbers are one recording, and so not each other's negatives.
            Unset, all are distinct.
    """
    scores = _similarities(projections, temperature)
    num_videos = len(scores) // 2
    rows = jnp.arange(len(scores))[:, None]
    is_partner = (rows + num_videos) % len(scores) == rows.T
    is_negative = _are_different(jnp.tile(_numbers(recordings, num_videos), 2))
    totals = jax.nn.logsumexp(scores, axis=-1, where=is_partner | is_negative)
    partners = jnp.sum(scores, axis=-1, where=is_partner)
    return 2 * jnp.mean(totals - partners)


def contrast_metrics(
    projections: jax.Array, temperature: float, recordings: jax.Array | None = None
) -> dict[str, jax.Array]:
    """Of the first clips against the second: how often the partner wins, and the softmax's entropy."""
    num_videos = len(projections) // 2
    scores = _similarities(projections, temperature)[:num_videos, num_videos:]
    is_candidate = jnp.eye(num_videos, dtype=bool) | _are_different(_numbers(recordings, num_videos))
    scores = jnp.where(is_candidate, scores, -jnp.inf)
    probabilities = jax.nn.softmax(scores)
    return {
        "accuracy": jnp.mean(scores.argmax(-1) == jnp.arange(num_videos)),
        "entropy": -jnp.sum(probabilities * jnp.log(probabilities + 1e-8), axis=-1).mean(),
    }


def _numbers(recordings: jax.Array | None, num_videos: int) -> jax.Array:
    return jnp.arange(num_videos) if recordings is None else jnp.asarray(recordings)


def _are_different(numbers: jax.Array) -> jax.Array:
    return numbers[:, None] != numbers[None, :]


def _similarities(projections: jax.Array, temperature: float) -> jax.Array:
    if projections.ndim != 2 or len(projections) % 2:
        raise UserError(f"The projections must be [2N, D], not {projections.shape}.")
    if len(projections) < 4:
        raise UserError(
            "A batch of one video has no negatives to contrast with. Use a batch_size of 2 or more."
        )
    directions = unit_length(jnp.asarray(projections, jnp.float32))
    return constrain_batch(jnp.matmul(directions, directions.T, precision="highest")) / temperature
