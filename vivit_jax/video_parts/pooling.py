"""The ways in which VideoMAE pools. It has no class token."""

import jax
from flax import nnx

from vidjax.layers import LayerNorm, TransformerShape
from vivit_jax.pooling import MeanPool, Pool


class FirstPatchPool(Pool):
    """The first patch's token, which a VideoMAE classifier reads if it does not use mean pooling."""

    def __call__(self, tokens: jax.Array) -> jax.Array:
        return tokens[..., 0, :]


class MeanThenNormPool(MeanPool):
    """The mean of the last block's tokens, and then a LayerNorm, with the blocks' epsilon unless given."""

    uses_final_norm = False

    def __init__(self, *, norm_epsilon: float | None = None, shape: TransformerShape, rngs: nnx.Rngs):
        epsilon = shape.norm_epsilon if norm_epsilon is None else norm_epsilon
        self.norm = LayerNorm(shape.width, epsilon=epsilon, rngs=rngs)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        return self.norm(super().__call__(tokens))
