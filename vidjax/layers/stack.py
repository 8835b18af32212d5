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
        graph, weights = nnx.split(self.stacked)

        def run(tokens: jax.Array, layer: tuple[nnx.State, Noise], **options: Any) -> jax.Array:
            return constrain_batch(nnx.merge(graph, layer[0])(tokens, layer[1], **options))

        run_inner: Callable[..., jax.Array] = run
        run_last: Callable[..., jax.Array] = functools.partial(run, **last_block_options)
        if self.remat:
            run_inner = jax.checkpoint(run_inner, prevent_cse=not self.scan_layers)
            run_last = jax.checkpoint(run_last)

        layers = (weights, self._noise_per_block(noise))
        num_inner = self.depth - bool(last_block_options)
        last = jax.tree.map(lambda leaf: leaf[-1], layers)
        if self.scan_layers and noise.key is None:
            # Indexing in the loop spares a copy of all the inner blocks' weights, but has a costly gradient.
            tokens = jax.lax.fori_loop(
                0,
                num_inner,
                lambda index, tokens: run_inner(tokens, jax.tree.map(lambda leaf: leaf[index], layers)),
                tokens,
            )
        elif self.scan_layers:
            inner = jax.tree.map(lambda leaf: leaf[:num_inner], layers)
            tokens, _ = jax.lax.scan(lambda tokens, layer: (run_inner(tokens, layer), None), tokens, inner)
        else:
            # One split per weight: its gradient is a concatenation, where indexing would pad and add.
            leaves, structure = jax.tree.flatten(layers)
            unstacked = [
                jax.tree.unflatten(structure, layer) for layer in zip(*map(jnp.unstack, leaves), strict=True)
            ]
            tokens = functools.reduce(jax.jit(run_inner), unstacked[:num_inner], tokens)
            last = unstacked[-1]
        return run_last(tokens, last) if last_block_options else tokens

    def unstacked(self) -> list[Any]:
        """Each block as a module of its own."""
        graph, weights = nnx.split(self.stacked)
        return [
            nnx.merge(graph, jax.tree.map(operator.itemgetter(index), weights)) for index in range(self.depth)
        ]

    def _noise_per_block(self, noise: Noise) -> Noise:
        if noise.key is None:
            return noise
        ramp = jnp.array(self.drop_rates) if any(self.drop_rates) else None
        return dataclasses.replace(noise, key=jax.random.split(noise.key, self.depth), branch_drop_rate=ramp)
