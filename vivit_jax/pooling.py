"""Turns an encoder's tokens into one vector (section 3.1)."""

import abc

import jax
from flax import nnx

from vidjax.layers import TransformerShape


class Pool(nnx.Module, abc.ABC):
    """The base of all poolings.

    Attributes:
        uses_class_token: whether the encoder puts a class token before the patches.
        uses_final_norm: whether the encoder ends with its LayerNorm. A pooling that normalises its own
            result may do without.
        width_factor: the result's width, as a multiple of the tokens'.
    """

    uses_class_token: bool = False
    uses_final_norm: bool = True
    width_factor: int = 1

    def __init__(self, *, shape: TransformerShape, rngs: nnx.Rngs):
        """The stock poolings have no weights."""

    @abc.abstractmethod
    def __call__(self, tokens: jax.Array) -> jax.Array:
        """Maps [B, ..., N, D] to [B, ..., D]."""

    def unpooled(self, tokens: jax.Array) -> jax.Array:
        """Each patch's features, as wide as the pooled ones."""
        return tokens[..., 1:, :] if self.uses_class_token else tokens


class ClassTokenPool(Pool):
    uses_class_token = True

    def __call__(self, tokens: jax.Array) -> jax.Array:
        return tokens[..., 0, :]


class MeanPool(Pool):
    def __call__(self, tokens: jax.Array) -> jax.Array:
        return tokens.mean(axis=-2)


class MaxPool(Pool):
    def __call__(self, tokens: jax.Array) -> jax.Array:
        return tokens.max(axis=-2)


class SumPool(Pool):
    def __call__(self, tokens: jax.Array) -> jax.Array:
        return tokens.sum(axis=-2)


NAMED_POOLS: dict[str, type[Pool]] = {"cls": ClassTokenPool, "mean": MeanPool, "max": MaxPool, "sum": SumPool}
