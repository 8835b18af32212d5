"""V-JEPA 2's rotary positions over time, rows and columns (Assran et al., 2025)."""

from typing import Any

import einops
import jax
import jax.numpy as jnp

from vidjax.errors import UserError
from vidjax.layers import TransformerShape
from vivit_jax.block import Attention
from vivit_jax.tube_dropping import of_kept_tokens

_BASE = 10_000
_NUM_AXES = 3


class VideoRotaryAttention(Attention):
    """Turns a third of each query and key by the patch's time, a third by its row, and a third by its column.

    Channels that are left over, and tokens before the patches, are not turned. Coordinates count patches,
    so a larger or longer clip extends them. Use it with `positions=Positions`, which adds none.
    """

    allows_dropped_tokens = True

    def __init__(self, *, shape: TransformerShape, **given: Any):
        super().__init__(shape=shape, **given)
        head_size = shape.width // shape.num_heads
        self.pairs_per_axis = head_size // (2 * _NUM_AXES)
        if not self.pairs_per_axis:
            raise UserError(
                f"VideoRotaryAttention needs heads of at least {2 * _NUM_AXES} channels, and width="
                f"{shape.width} with num_heads={shape.num_heads} gives {head_size}."
            )

    def heads(self, tokens: jax.Array) -> list[jax.Array]:
        query, key, value = super().heads(tokens)
        angles = self._angles()
        if angles.shape[-3] != tokens.shape[-2]:
            raise UserError(
                f"VideoRotaryAttention has positions for {angles.shape[-3]} tokens, but got "
                f"{tokens.shape[-2]}. It cannot follow a part that drops tokens; use tube_dropping."
            )
        return [_turn(query, angles), _turn(key, angles), value]

    def heads_of_kept(self, tokens: jax.Array, kept: jax.Array) -> list[jax.Array]:
        query, key, value = super().heads(tokens)
        angles = of_kept_tokens(self._angles(), kept)
        return [_turn(query, angles), _turn(key, angles), value]

    def _angles(self) -> jax.Array:
        """[..., N, 1, channels], for the channels that are turned."""
        frequencies = _BASE ** -(jnp.arange(self.pairs_per_axis) / self.pairs_per_axis)
        angles = self.grid.coordinates()[..., None] * frequencies
        # The frequencies are tiled (a b c a b c) although neighbouring channels are paired, so the two
        # channels of a pair get different angles. That is no true rotation, but the weights were trained so.
        angles = einops.repeat(angles, "... dim f -> ... (dim 2 f)")
        prefix = jnp.zeros((*angles.shape[:-2], self.grid.num_prefix, angles.shape[-1]))
        return jnp.concatenate([prefix, angles], axis=-2)[..., None, :]


def _turn(vectors: jax.Array, angles: jax.Array) -> jax.Array:
    """Maps [B, ..., N, heads, d] to the same. The float32 angles make the arithmetic float32."""
    turned, rest = jnp.split(vectors, [angles.shape[-1]], axis=-1)
    first, second = einops.rearrange(turned, "... (pair two) -> two ... pair", two=2)
    quarter_turn = einops.rearrange([-second, first], "two ... pair -> ... (pair two)")
    turned = turned * jnp.cos(angles) + quarter_turn * jnp.sin(angles)
    return jnp.concatenate([turned.astype(vectors.dtype), rest], axis=-1)
