"""Runs many blocks of one kind."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from vidjax.layers.batch_axis import constrain_batch
from vidjax.layers.noise import Noise


def is_stacked(weight_name: str) -> bool:
    """Whether a weight's leading axis counts the blocks of a `BlockStack`."""
    return "stacked" in weight_name.split("/")


class BlockStack(nnx.Module):
    """Blocks whose weights are stacked along a leading axis. A block holds parameters and no other state.

    `stochastic_depth` is each block's drop rate, or the last block's, rising from 0 at the first.

    Two attributes change how it runs but not what it computes; set them with `set_attributes`:
    `scan_layers` compiles one block for any depth, and `remat` recomputes each block in the backward pass.
    """

    def __init__(
        self,
        make_block: Callable[..., nnx.Module],
        depth: int,
        *,
        stochastic_depth: float | Sequence[float],
        rngs: nnx.Rngs,
    ):
        self.depth = depth
        rates = (
            stochastic_depth
            if isinstance(stochastic_depth, Sequence)
            else np.linspace(0, stochastic_depth, depth)
        )
        self.drop_rates = tuple(map(float, rates))
        self.scan_layers = True
        self.remat = False
        self.stacked = nnx.vmap(lambda key: make_block(rngs=nnx.Rngs(key)))(
            jax.random.split(rngs.params(), depth)
        )

    def __call__(self, tokens: jax.Array, noise: Noise, **last_block_options: Any) -> jax.Array:
        """Calls `block(tokens, noise)` on each block in turn; the last also gets `last_block_options`."""
        if not self.scan_layers:
            return self.unrolled()(tokens, noise, **last_block_options)
        layers = (nnx.state(self.stacked), self._noise_per_block(noise))
        run, num_inner = self._block_function(in_loop=True), self.depth - bool(last_block_options)
        if noise.key is None:
            # Indexing in the loop spares a copy of all the inner blocks' weights, but has a costly gradient.
            tokens = jax.lax.fori_loop(
                0, num_inner, lambda index, tokens: run(tokens, _take(layers, index)), tokens
            )
        else:
            inner = _take(layers, slice(num_inner))
            tokens, _ = jax.lax.scan(lambda tokens, layer: (run(tokens, layer), None), tokens, inner)
        if last_block_options:
            return self._block_function(**last_block_options)(tokens, _take(layers, -1))
        return tokens

    def unrolled(self) -> Callable[..., jax.Array]:
        """The same function without a loop. The weights are taken apart here, once for all of its calls."""
        # One split per weight: its gradient is a concatenation, where indexing would pad and add.
        leaves, structure = jax.tree.flatten(nnx.state(self.stacked))
        blocks = [
            jax.tree.unflatten(structure, block) for block in zip(*map(jnp.unstack, leaves), strict=True)
        ]
        run = jax.jit(self._block_function())

        def run_all(tokens: jax.Array, noise: Noise, **last_block_options: Any) -> jax.Array:
            noises = self._noise_per_block(noise)
            *inner, last = ((block, _take(noises, index)) for index, block in enumerate(blocks))
            run_last = self._block_function(**last_block_options) if last_block_options else run
            return run_last(functools.reduce(run, inner, tokens), last)

        return run_all

    def unstacked(self) -> list[Any]:
        """Each block as a module of its own."""
        graph, weights = nnx.split(self.stacked)
        return [nnx.merge(graph, _take(weights, index)) for index in range(self.depth)]

    def _block_function(self, *, in_loop: bool = False, **options: Any) -> Callable[..., jax.Array]:
        graph = nnx.graphdef(self.stacked)

        def run(tokens: jax.Array, layer: tuple[nnx.State, Noise]) -> jax.Array:
            return constrain_batch(nnx.merge(graph, layer[0])(tokens, layer[1], **options))

        return jax.checkpoint(run, prevent_cse=not in_loop) if self.remat else run

    def _noise_per_block(self, noise: Noise) -> Noise:
        if noise.key is None:
            return noise
        ramp = jnp.array(self.drop_rates) if any(self.drop_rates) else None
        return dataclasses.replace(noise, key=jax.random.split(noise.key, self.depth), branch_drop_rate=ramp)


def _take(stacked: Any, index: Any) -> Any:
    return jax.tree.map(operator.itemgetter(index), stacked)
