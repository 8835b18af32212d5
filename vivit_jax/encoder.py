"""One transformer encoder (section 3.1): positions, a class token, blocks, the final norm and pooling."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.layers import BlockStack, LayerNorm, Noise, TransformerShape, constrain_batch
from vidjax.layers.noise import StochasticModule
from vivit_jax.block import is_stock
from vivit_jax.factorised import AttentionStep
from vivit_jax.parts import Part
from vivit_jax.pooling import ClassTokenPool
from vivit_jax.tokens import TokenGrid
from vivit_jax.tube_dropping import choose_tokens, keep_tokens

_POSITION_INIT = nnx.initializers.normal(0.02)


class Encoder(StochasticModule):
    """The position table is stored on its (time, row, column) grid, so that a checkpoint can be resized."""

    def __init__(
        self,
        shape: TransformerShape,
        grid: TokenGrid,
        *,
        steps: tuple[AttentionStep, ...],
        attention: Part,
        block: Part,
        positions: Part,
        before_blocks: Part,
        pooling: Part,
        stochastic_depth: float,
        tube_dropping: float = 0.0,
        rngs: nnx.Rngs,
    ):
        self.pool = pooling(shape=shape, rngs=rngs)
        has_class_token = self.pool.uses_class_token
        self.class_token = nnx.Param(jnp.zeros(shape.width)) if has_class_token else None

        self.position_encoding = positions(shape=shape, grid=grid, rngs=rngs)
        has_table = self.position_encoding.uses_table
        self.positions = _table((*grid.size, shape.width), rngs) if has_table else None
        self.class_position = _table((shape.width,), rngs) if has_table and has_class_token else None

        grid = grid.with_more_prefix(int(has_class_token))
        self.before_blocks = before_blocks(shape=shape, grid=grid, rngs=rngs)
        grid = grid.with_more_prefix(self.before_blocks.num_added_tokens)
        self.grid = grid
        self.tube_dropping = tube_dropping

        def make_block(rngs: nnx.Rngs) -> nnx.Module:
            return block(shape=shape, grid=grid, steps=steps, attention=attention, rngs=rngs)

        self.blocks = BlockStack(make_block, shape.depth, stochastic_depth=stochastic_depth, rngs=rngs)
        has_norm = self.pool.uses_final_norm
        self.norm = LayerNorm(shape.width, epsilon=shape.norm_epsilon, rngs=rngs) if has_norm else None

    def __call__(self, patches: jax.Array, noise: Noise, *, for_pooling: bool = False) -> jax.Array:
        """Maps [B, ..., N, D] to the same, with the class token in front if there is one.

        With `for_pooling`, tokens that the pooling does not read may be left out, and so may tubes in
        training.
        """
        tokens = self.block_inputs(patches, noise)
        if for_pooling:
            tokens, noise = self._drop_tubes(tokens, noise)
        if for_pooling and self._can_compute_class_token_alone():
            tokens = self.blocks(tokens, noise, first_only=True)
        else:
            tokens = self._without_added_tokens(self.blocks(tokens, noise))
        return tokens if self.norm is None else self.norm(tokens)

    def pooled(self, patches: jax.Array, noise: Noise) -> jax.Array:
        """Maps [B, ..., N, D] to [B, ..., D]."""
        return self.pool(self(patches, noise, for_pooling=True))

    def block_inputs(self, patches: jax.Array, noise: Noise) -> jax.Array:
        """The tokens that the first block takes."""
        tokens = noise.at("positions").dropout(self.with_positions(patches))
        return constrain_batch(self.before_blocks(tokens, noise.at("before_blocks")))

    def with_positions(self, patches: jax.Array) -> jax.Array:
        """Equation 1: the class token, then the patches, each with its position."""
        table = None if self.positions is None else self.positions[...]
        patches = self.position_encoding(patches, table)
        if self.class_token is None:
            return patches
        class_token = self.class_token[...]
        if self.class_position is not None:
            class_token = class_token + self.class_position[...]
        class_tokens = jnp.broadcast_to(class_token.astype(patches.dtype), patches[..., :1, :].shape)
        return jnp.concatenate([class_tokens, patches], axis=-2)

    def _drop_tubes(self, tokens: jax.Array, noise: Noise) -> tuple[jax.Array, Noise]:
        self._require_key(noise.key, self.tube_dropping)
        key = noise.at("tubes").key
        if key is None or not self.tube_dropping:
            return tokens, noise
        kept = choose_tokens(key, len(tokens), self.grid, self.tube_dropping)
        tokens = constrain_batch(keep_tokens(tokens, kept, self.grid))
        return tokens, dataclasses.replace(noise, kept_tokens=kept)

    def _can_compute_class_token_alone(self) -> bool:
        """A changed block may mix its tokens in any way, so it always computes them all."""
        return type(self.pool) is ClassTokenPool and is_stock(self.blocks.stacked)

    def _without_added_tokens(self, tokens: jax.Array) -> jax.Array:
        if not self.before_blocks.num_added_tokens:
            return tokens
        start = int(self.class_token is not None)
        stop = start + self.before_blocks.num_added_tokens
        return jnp.concatenate([tokens[..., :start, :], tokens[..., stop:, :]], axis=-2)


def _table(shape: tuple[int, ...], rngs: nnx.Rngs) -> nnx.Param[jax.Array]:
    return nnx.Param(_POSITION_INIT(rngs.params(), shape))
