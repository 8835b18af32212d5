"""Trains on a random part of each clip's tokens. It is not in the paper.

A tube is one place in the frame at all times, as in VideoMAE's masks (Tong et al., 2022). Dropping whole
tubes leaves every kept patch its past and future, and so suits the factorised models too.
"""

import einops
import jax
import jax.numpy as jnp

from vidjax.errors import UserError
from vivit_jax.block import Attention
from vivit_jax.pooling import Pool, SumPool
from vivit_jax.tokens import TokenGrid


def choose_tokens(key: jax.Array, batch_size: int, grid: TokenGrid, fraction: float) -> jax.Array:
    """The indices [B, kept] of a sequence's prefix and of its kept tubes' patches, in their usual order."""
    times, rows, columns = grid.size
    num_tubes = rows * columns
    num_kept = max(1, round(num_tubes * (1 - fraction)))
    shuffled = jnp.argsort(jax.random.uniform(key, (batch_size, num_tubes)))
    patches = jnp.sort(shuffled[:, :num_kept])
    if not grid.split_by_time:
        time_offsets = num_tubes * jnp.arange(times)
        patches = einops.rearrange(time_offsets[:, None] + patches[:, None], "b time tube -> b (time tube)")
    prefix = einops.repeat(jnp.arange(grid.num_prefix), "n -> b n", b=batch_size)
    return jnp.concatenate([prefix, grid.num_prefix + patches], axis=-1)


def keep_tokens(tokens: jax.Array, kept: jax.Array, grid: TokenGrid) -> jax.Array:
    """Maps [B, ..., N, D] to [B, ..., kept, D]."""
    if tokens.shape[-2] != grid.sequence_length:
        raise UserError("tube_dropping cannot follow a before_blocks part that drops tokens itself.")
    return jax.vmap(lambda example, indices: example[..., indices, :])(tokens, kept)


def of_kept_tokens(table: jax.Array, kept: jax.Array) -> jax.Array:
    """Maps a value for each token, [..., N, heads, C], to each example's [B, ..., kept, heads, C]."""
    return jax.vmap(lambda indices: table[..., indices, :, :])(kept)


def check_parts(attention: type[Attention], pool: Pool) -> None:
    """Refuses parts that would compute something else in training than on whole clips."""
    if attention is not Attention and not attention.allows_dropped_tokens:
        raise UserError(
            f"With tube_dropping, a token's index no longer tells its place, and {attention.__name__} may "
            "rely on that. If it does not, give the class `allows_dropped_tokens = True`."
        )
    if isinstance(pool, SumPool):
        raise UserError("With tube_dropping, a sum would grow after training. Use pooling='mean'.")
