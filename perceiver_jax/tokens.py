"""The Perceiver's input array, with position features stored once for each axis and not for each token."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

type Array = jax.Array | np.ndarray


class Tokens(struct.PyTreeNode):
    """Tokens on a grid.

    The token at (i, j, ...) concatenates `data[:, i, j, ...]`, `axes[0][i]`, `axes[1][j]` and so on.

    Attributes:
        data: [B, *grid, channels], the channels that differ between examples.
        axes: for each axis of the grid, the features [length, any width] that depend on that axis alone.
        order: if given, channel `k` of a token is channel `order[k]` of the concatenation.
    """

    data: jax.Array
    axes: Sequence[Array]
    order: tuple[int, ...] | None = struct.field(pytree_node=False, default=None)

    @classmethod
    def unstructured(cls, tokens: jax.Array) -> "Tokens":
        """Wraps any array of tokens [B, M, C], as a grid with one axis that has no features."""
        no_features = np.zeros((tokens.shape[1], 0), np.float32)
        return cls(tokens, [no_features])

    @property
    def widths(self) -> list[int]:
        """The number of channels in the data, and then in each axis's features."""
        return [self.data.shape[-1], *(features.shape[-1] for features in self.axes)]

    def with_suffix(self, vector: jax.Array) -> "Tokens":
        """Appends the same channels to every token. They are stored with the last axis's features."""
        *other_axes, last_axis = self.axes
        suffix = jnp.broadcast_to(vector, (len(last_axis), len(vector)))
        last_axis = jnp.concatenate([last_axis, suffix], axis=-1)
        order = self.order
        if order is not None:
            order = (*order, *range(len(order), len(order) + len(vector)))
        return Tokens(self.data, [*other_axes, last_axis], order)

    def dense(self) -> jax.Array:
        """All channels of all tokens, [B, M, C], with the grid flattened in row-major order."""
        parts = [self.data]
        for axis, features in enumerate(self.axes):
            aligned = align_with_axis(features, axis, len(self.axes), trailing=1)
            parts.append(jnp.broadcast_to(aligned, (*self.data.shape[:-1], features.shape[-1])))
        tokens = jnp.concatenate(parts, axis=-1).reshape(len(self.data), -1, sum(self.widths))
        return tokens if self.order is None else tokens[..., np.array(self.order)]


def concatenate_groups(groups: Sequence[Tokens]) -> jax.Array:
    """The tokens of all groups as one array [B, M, C]."""
    return jnp.concatenate([tokens.dense() for tokens in groups], axis=1)


def align_with_axis(array: Array, axis: int, num_axes: int, trailing: int = 0) -> jax.Array:
    """Reshapes [..., length, *trailing axes] so that `length` broadcasts along one axis of a grid."""
    length_axis = array.ndim - 1 - trailing
    grid = [1] * num_axes
    grid[axis] = array.shape[length_axis]
    return jnp.reshape(array, (*array.shape[:length_axis], *grid, *array.shape[length_axis + 1 :]))
