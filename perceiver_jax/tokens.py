"""Tokens on a grid, kept in factors so that the array of all their channels is never needed."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


@dataclasses.dataclass(frozen=True)
class Tokens:
    """The token at grid point (i, j, ...) is [data[:, i, j, ...] | axes[0][i] | axes[1][j] | ...].

    Attributes:
        data: [B, *grid, channels], the channels that differ between examples.
        axes: for each axis of the grid, the channels [length, any width] that depend on it alone.
        order: if given, channel `k` of a token is channel `order[k]` of that concatenation.
    """

    data: jax.Array
    axes: Sequence[Any]
    order: np.ndarray | None = None

    @classmethod
    def unstructured(cls, tokens: jax.Array) -> "Tokens":
        """Any tokens [B, M, C]."""
        return cls(tokens, [np.zeros((tokens.shape[1], 0), np.float32)])

    @property
    def widths(self) -> list[int]:
        return [self.data.shape[-1], *(axis.shape[-1] for axis in self.axes)]

    def with_suffix(self, vector: jax.Array) -> "Tokens":
        """Appends the same channels to every token. They travel with the last axis."""
        *others, last = self.axes
        last = jnp.concatenate([last, jnp.broadcast_to(vector, (len(last), len(vector)))], axis=-1)
        order = (
            None if self.order is None else np.append(self.order, len(self.order) + np.arange(len(vector)))
        )
        return Tokens(self.data, [*others, last], order)

    def dense(self) -> jax.Array:
        """All channels of all tokens, [B, M, C], in row-major order."""
        parts = [
            jnp.broadcast_to(
                along(axis, index, len(self.axes), trailing=1), (*self.data.shape[:-1], axis.shape[-1])
            )
            for index, axis in enumerate(self.axes)
        ]
        tokens = jnp.concatenate([self.data, *parts], axis=-1).reshape(len(self.data), -1, sum(self.widths))
        return tokens if self.order is None else tokens[..., self.order]


def along(array: Any, axis: int, num_axes: int, trailing: int = 0) -> Any:
    """Reshapes [..., length, *trailing] so that `length` broadcasts along one axis of a grid."""
    split = array.ndim - 1 - trailing
    grid = [array.shape[split] if index == axis else 1 for index in range(num_axes)]
    return array.reshape(*array.shape[:split], *grid, *array.shape[split + 1 :])
