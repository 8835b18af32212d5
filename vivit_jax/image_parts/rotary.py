"""DINOv3's rotary positions, which know only rows and columns, and a table that adds time."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.errors import UserError
from vidjax.layers import TransformerShape
from vivit_jax.block import Attention
from vivit_jax.positions import Positions
from vivit_jax.tokens import TokenGrid
from vivit_jax.tube_dropping import of_kept_tokens


class SpatialRotaryAttention(Attention):
    """Rotates each patch's query and key by its row and column. The class token and registers stay still.

    A frame spans [-1, 1] on both axes at any size, so nothing needs resizing.

    Args:
        base: the wavelengths rise geometrically from 1 towards this.
    """

    allows_dropped_tokens = True

    def __init__(self, *, base: float = 100.0, shape: TransformerShape, **given: Any):
        head_size = shape.width // shape.num_heads
        if head_size % 4:
            raise UserError(f"Rotary positions need a head size that is a multiple of 4, not {head_size}.")
        if base <= 0:
            raise UserError(f"The base of rotary positions must be positive, not {base}.")
        super().__init__(shape=shape, **given)
        self.base = base

    def heads(self, tokens: jax.Array) -> list[jax.Array]:
        query, key, value = super().heads(tokens)
        angles = self._angles(query.shape[-1])
        return [_rotate(query, angles), _rotate(key, angles), value]

    def heads_of_kept(self, tokens: jax.Array, kept: jax.Array) -> list[jax.Array]:
        query, key, value = super().heads(tokens)
        angles = of_kept_tokens(self._angles(query.shape[-1]), kept)
        return [_rotate(query, angles), _rotate(key, angles), value]

    def _angles(self, head_size: int) -> jax.Array:
        """[N, 1, d / 2] or [time, N, 1, d / 2]: the row's angles, and then the column's."""
        num_frequencies = head_size // 4
        frequencies = self.base ** -(jnp.arange(num_frequencies) / num_frequencies)
        centres = (self.grid.coordinates()[..., 1:] + 0.5) / jnp.array(self.grid.size[1:])
        angles = 2 * jnp.pi * (2 * centres - 1)[..., None] * frequencies  # [..., patches, 2, d / 4]
        angles = angles.reshape(*angles.shape[:-2], 1, head_size // 2)
        prefix = jnp.zeros((*angles.shape[:-3], self.grid.num_prefix, *angles.shape[-2:]))
        return jnp.concatenate([prefix, angles], axis=-3)


def _rotate(vectors: jax.Array, angles: jax.Array) -> jax.Array:
    """Channel i of [..., d] pairs with channel i + d / 2."""
    first, second = jnp.split(vectors, 2, axis=-1)
    cos = jnp.cos(angles)
    sin = jnp.sin(angles)
    rotated = jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
    return rotated.astype(vectors.dtype)


class TimePositions(Positions):
    """One learned vector for each time. They start at zero, which leaves an image model as it was."""

    def __init__(self, *, shape: TransformerShape, grid: TokenGrid, rngs: nnx.Rngs):
        super().__init__(shape=shape, grid=grid, rngs=rngs)
        self.positions = nnx.Param(jnp.zeros((grid.size[0], 1, 1, shape.width)))

    def __call__(self, patches: jax.Array, table: jax.Array | None) -> jax.Array:
        positions = jnp.broadcast_to(self.positions[...], (*self.grid.size, patches.shape[-1]))
        return patches + self.grid.arrange(positions).astype(patches.dtype)
