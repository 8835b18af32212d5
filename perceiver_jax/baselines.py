"""The paper's baselines on ImageNet and ModelNet40, which get the same tokens as the Perceiver."""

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
    """Arranges a modality's tokens in a square, as a clip of one frame for `network`, a ResNet or a ViT."""

    def __init__(self, *, input_shape: tuple[int, ...], modality: Call, network: Call, rngs: nnx.Rngs):
        self.modality = modality(input_shape=input_shape, rngs=rngs)
        example = jax.ShapeDtypeStruct((1, *input_shape), jnp.float32)
        tokens = jax.eval_shape(lambda inputs: self.modality.dense(inputs, None), example)
        num_tokens = tokens.shape[1]
        self.side = math.isqrt(num_tokens)
        if self.side**2 != num_tokens:
            raise UserError(
                f"{num_tokens} tokens do not fill a square. Use {self.side**2} or {(self.side + 1) ** 2}."
            )
        self.network = network(input_shape=(1, self.side, self.side, self.modality.channels), rngs=rngs)
        self.width = self.network.width
        self.compute_dtype = jnp.float32

    def __call__(self, inputs: Any, *, key: jax.Array | None = None) -> jax.Array:
        tokens = self.modality.dense(inputs, Noise(key).at("modality").key)
        clips = tokens.astype(self.compute_dtype).reshape(len(tokens), 1, self.side, self.side, -1)
        return self.network(clips, key=key)


class PlainTransformer(nnx.Module):
    """Self-attention over all tokens: a linear projection, the Perceiver's latent blocks, and the mean.

    The default size is our choice.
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
        shape = TransformerShape(width, depth, num_heads, mlp_width=width, norm_epsilon=NORM_EPSILON)
        self.width = width
        self.compute_dtype = jnp.float32
        self.modality = modality(input_shape=input_shape, rngs=rngs)
        self.projection = Dense(self.modality.channels, width, rngs=rngs)
        make_block = functools.partial(TransformerBlock, shape)
        self.blocks = BlockStack(make_block, depth, stochastic_depth=0.0, rngs=rngs)

    def __call__(self, inputs: Any, *, key: jax.Array | None = None) -> jax.Array:
        noise = Noise(key)
        tokens = self.modality.dense(inputs, noise.at("modality").key)
        tokens = self.projection(tokens.astype(self.compute_dtype))
        return self.blocks(tokens, noise).mean(axis=1)
