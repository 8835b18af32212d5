"""The contrastive loss. Projections are [2N, D], and rows i and i + N are two clips of one video."""

import jax
import jax.numpy as jnp

from vidjax.errors import UserError
from vidjax.layers import constrain_batch, unit_length


def info_nce(projections: jax.Array, temperature: float = 0.1) -> jax.Array:
    """Each clip picks its partner among all the other clips of the global batch.

    As in the official code, this is the mean over the first clips plus the mean over the second.
    """
    scores = _similarities(projections, temperature)
    count, rows = len(scores), jnp.arange(len(scores))[:, None]
    totals = jax.nn.logsumexp(scores, axis=-1, where=rows != rows.T)
    partners = jnp.sum(scores, axis=-1, where=(rows + count // 2) % count == rows.T)
    return 2 * jnp.mean(totals - partners)


def contrast_metrics(projections: jax.Array, temperature: float) -> dict[str, jax.Array]:
    """Of the first clips against the second: how often the partner wins, and the softmax's entropy."""
    half = len(projections) // 2
    scores = _similarities(projections, temperature)[:half, half:]
    shares = jax.nn.softmax(scores)
    return {
        "accuracy": jnp.mean(scores.argmax(-1) == jnp.arange(half)),
        "entropy": -jnp.sum(shares * jnp.log(shares + 1e-8), axis=-1).mean(),
    }


def _similarities(projections: jax.Array, temperature: float) -> jax.Array:
    if projections.ndim != 2 or len(projections) % 2:
        raise UserError(f"The projections must be [2N, D], not {projections.shape}.")
    if len(projections) < 4:
        raise UserError(
            "A batch of one video has no negatives to contrast with. Use a batch_size of 2 or more."
        )
    directions = unit_length(jnp.asarray(projections, jnp.float32))
    return constrain_batch(jnp.matmul(directions, directions.T, precision="highest")) / temperature
