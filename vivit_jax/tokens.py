"""Where an encoder's tokens lie in the clip, and a part that changes them before the first block."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.layers import Noise, TransformerShape


@dataclasses.dataclass(frozen=True)
class TokenGrid:
    """The layout of one encoder's tokens. Patches are ordered by time, then row, then column.

    Attributes:
        size: (time, row, column). In Model 2, the spatial encoder has one time, and the temporal
            encoder has one row and one column.
        split_by_time: tokens are [B, time, N, D], one sequence for each time, and otherwise [B, N, D].
        num_prefix: tokens that come before the patches in each sequence, such as the class token.
    """

    size: tuple[int, int, int]
    split_by_time: bool
    num_prefix: int = 0

    @property
    def sequence_length(self) -> int:
        times, rows, columns = self.size
        return self.num_prefix + rows * columns * (1 if self.split_by_time else times)

    def arrange(self, values: jax.Array) -> jax.Array:
        """Lays out [time, row, column, C] so that it broadcasts against the patch tokens."""
        times, rows, columns = self.size
        if self.split_by_time:
            return values.reshape(times, rows * columns, -1)
        return values.reshape(times * rows * columns, -1)

    def coordinates(self) -> jax.Array:
        """Each patch's (time, row, column), as [N, 3] or [time, N, 3]."""
        return self.arrange(jnp.stack(jnp.indices(self.size, sparse=False), axis=-1))

    def with_more_prefix(self, count: int) -> "TokenGrid":
        return dataclasses.replace(self, num_prefix=self.num_prefix + count)


class BeforeBlocks(nnx.Module):
    """Changes the tokens after their positions are added, and before the first block. The paper has none.

    Attributes:
        num_added_tokens: how many tokens it inserts at `grid.num_prefix`, just before the patches.
            The encoder removes them after the last block.
    """

    num_added_tokens: int = 0

    def __init__(self, *, shape: TransformerShape, grid: TokenGrid, rngs: nnx.Rngs):
        self.grid = grid

    def __call__(self, tokens: jax.Array, noise: Noise) -> jax.Array:
        """Maps [B, ..., N, D] to [B, ..., M, D]. `noise.key` is None outside training."""
        return tokens
