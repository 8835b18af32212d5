"""What some image transformers do to their tokens before the first block."""

import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.errors import UserError
from vidjax.layers import LayerNorm, Noise, TransformerShape
from vivit_jax.tokens import BeforeBlocks, TokenGrid


class Registers(BeforeBlocks):
    """Learned tokens with no position: Darcet et al., "Vision Transformers Need Registers", 2024.

    Each sequence gets `count` of them, so in Models 2 to 4 each time does.
    """

    def __init__(self, *, count: int = 4, shape: TransformerShape, grid: TokenGrid, rngs: nnx.Rngs):
        if count < 1:
            raise UserError(f"The count of registers must be positive, not {count}.")
        super().__init__(shape=shape, grid=grid, rngs=rngs)
        self.num_added_tokens = count
        self.register_tokens = nnx.Param(nnx.initializers.normal(0.02)(rngs.params(), (count, shape.width)))

    def __call__(self, tokens: jax.Array, noise: Noise) -> jax.Array:
        registers = self.register_tokens[...].astype(tokens.dtype)
        registers = jnp.broadcast_to(registers, (*tokens.shape[:-2], *registers.shape))
        prefix, patches = jnp.split(tokens, [self.grid.num_prefix], axis=-2)
        return jnp.concatenate([prefix, registers, patches], axis=-2)


class NormBeforeBlocks(BeforeBlocks):
    """A LayerNorm of the embedded tokens, as in CLIP."""

    def __init__(self, *, shape: TransformerShape, grid: TokenGrid, rngs: nnx.Rngs):
        super().__init__(shape=shape, grid=grid, rngs=rngs)
        self.norm = LayerNorm(shape.width, epsilon=shape.norm_epsilon, rngs=rngs)

    def __call__(self, tokens: jax.Array, noise: Noise) -> jax.Array:
        return self.norm(tokens)
