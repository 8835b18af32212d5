"""The paper's baselines, which get the same tokens as the Perceiver (tables 1, 2 and 4)."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from perceiver_jax.model import NORM_EPSILON
from vidjax.errors import UserError
from vidjax.layers import BlockStack, Dense, Noise, TransformerBlock, TransformerShape
from vidjax.model.calls import Call


class OnGrid(nnx.Module):
    """Lays a modality's tokens out on a square, in their order, as a one-frame clip for a video backbone."""

    def __init__(self, *, input_shape: tuple[int, ...], modality: Call, network: Call, rngs: nnx.Rngs):
        self.modality = modality.build(input_shape=input_shape, rngs=rngs)
        count = jax.eval_shape(
            lambda inputs: self.modality.dense(inputs, None),
            jax.ShapeDtypeStruct((1, *input_shape), jnp.float32),
        ).shape[1]
        self.side = math.isqrt(count)
        if self.side**2 != count:
            raise UserError(
                f"{count} tokens do not fill a square. Use {self.side**2} or {(self.side + 1) ** 2}."
            )
        self.network = network.build(input_shape=(1, self.side, self.side, self.modality.channels), rngs=rngs)
        self.width, self.compute_dtype = self.network.width, jnp.float32

    def __call__(self, inputs: Any, *, key: jax.Array | None = None) -> jax.Array:
        tokens = self.modality.dense(inputs, Noise(key).at("modality").key).astype(self.compute_dtype)
        return self.network(tokens.reshape(len(tokens), 1, self.side, self.side, -1), key=key)


class PlainTransformer(nnx.Module):
    """Self-attention over all tokens: a linear projection, the Perceiver's latent blocks, and the mean.

    The paper does not give its size.
    """

    def __init__(
        self,
        *,
        input_shape: tuple[int, ...],
        modality: Call,
        width: int = 512,
        depth: int = 12,
        num_heads: int = 8,
        rngs: nnx.Rngs,
    ):
        shape = TransformerShape(width, depth, num_heads, width, norm_epsilon=NORM_EPSILON)
        self.width, self.compute_dtype = width, jnp.float32
        self.modality = modality.build(input_shape=input_shape, rngs=rngs)
        self.projection = Dense(self.modality.channels, width, rngs=rngs)
        self.blocks = BlockStack(
            functools.partial(TransformerBlock, shape), depth, stochastic_depth=0.0, rngs=rngs
        )

    def __call__(self, inputs: Any, *, key: jax.Array | None = None) -> jax.Array:
        tokens = self.modality.dense(inputs, Noise(key).at("modality").key).astype(self.compute_dtype)
        return self.blocks(self.projection(tokens), Noise(key)).mean(axis=1)
