"""One transformer encoder: positions, an optional class token, blocks and the final norm."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.layers import BlockStack, LayerNorm, Noise, TransformerShape, constrain_batch


class Encoder(nnx.Module):
    """The position table is stored on its (time, row, column) grid, so that a checkpoint can be resized."""

    def __init__(
        self,
        shape: TransformerShape,
        grid: tuple[int, int, int],
        make_block: Callable[..., nnx.Module],
        *,
        class_token: bool,
        stochastic_depth: float,
        rngs: nnx.Rngs,
    ):
        position_init = nnx.initializers.normal(0.02)
        self.positions = nnx.Param(position_init(rngs.params(), (*grid, shape.width)))
        self.class_token = nnx.Param(jnp.zeros(shape.width)) if class_token else None
        self.class_position = nnx.Param(position_init(rngs.params(), (shape.width,))) if class_token else None
        self.blocks = BlockStack(make_block, shape.depth, stochastic_depth=stochastic_depth, rngs=rngs)
        self.norm = LayerNorm(shape.width, epsilon=shape.norm_epsilon, rngs=rngs)

    def __call__(self, tokens: jax.Array, noise: Noise, *, first_only: bool = False) -> jax.Array:
        """Maps [B, ..., N, D] to the same, with the class token in front if there is one.

        With `first_only` the last block computes the first token alone, and [B, ..., 1, D] comes back.
        """
        tokens = constrain_batch(noise.at("positions").dropout(self.with_positions(tokens)))
        options = {"first_only": True} if first_only else {}
        return self.norm(self.blocks(tokens, noise, **options))

    def with_positions(self, tokens: jax.Array) -> jax.Array:
        *_, length, width = tokens.shape
        positions = self.positions[...].reshape(-1, length, width)  # One row of N, or one for each time.
        tokens += (positions[0] if len(positions) == 1 else positions).astype(tokens.dtype)
        if self.class_token is not None and self.class_position is not None:
            first = (self.class_token[...] + self.class_position[...]).astype(tokens.dtype)
            tokens = jnp.concatenate(
                [jnp.broadcast_to(first, (*tokens.shape[:-2], 1, width)), tokens], axis=-2
            )
        return tokens
