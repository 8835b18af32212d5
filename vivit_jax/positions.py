"""Tells the tokens where they lie: the `p` of equation 1."""

from typing import ClassVar

import jax
from flax import nnx

from vidjax.layers import TransformerShape
from vivit_jax.tokens import TokenGrid


class Positions(nnx.Module):
    """The base of all positions. It adds none, which suits positions that act inside the attention.

    Attributes:
        uses_table: whether the encoder keeps a learned table for this part. The table is the encoder's
            own weight, `positions`, because checkpoints store it under that name.
    """

    uses_table: ClassVar[bool] = False

    def __init__(self, *, shape: TransformerShape, grid: TokenGrid, rngs: nnx.Rngs):
        self.grid = grid

    def __call__(self, patches: jax.Array, table: jax.Array | None) -> jax.Array:
        """Maps patch tokens [B, ..., N, D] to the same. `table` is [time, row, column, D], if it has one."""
        return patches


class LearnedPositions(Positions):
    """One learned vector for each place in the grid (section 3.1)."""

    uses_table = True

    def __call__(self, patches: jax.Array, table: jax.Array | None) -> jax.Array:
        assert table is not None
        return patches + self.grid.arrange(table).astype(patches.dtype)
