"""Runs many blocks of one kind."""

import dataclasses
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from vidjax.errors import UserError
from vidjax.layers.batch_axis import constrain_batch
from vidjax.layers.kernels.grouping import unrolls_layers
from vidjax.layers.noise import Noise, StochasticModule

# What `nnx.capture` attaches to every module while it runs.
_CAPTURED = nnx.Any(nnx.Intermediate, nnx.Perturbation)


def is_stacked(weight_name: str) -> bool:
    """Whether a weight's leading axis counts the blocks of a `BlockStack`."""
    return "stacked" in weight_name.split("/")


def is_capturing(module: nnx.Module) -> bool:
    """Whether `nnx.capture` is recording the module. If so, call its layers outside any `jax.lax.scan`."""
    return any(_CAPTURED(path, node) for path, node in nnx.iter_graph(module))


class BlockStack(StochasticModule):
    """Blocks whose weights are stacked along a leading axis. A block holds parameters and no other state.

    `stack[i]` is a copy of block i, and `stack[i] = block` writes a block's weights back. Under
    `nnx.capture`, what the blocks sow is found under `stacked`, as a tuple with an entry for each block.

    Two attributes change how it runs but not what it computes; set them with `set_attributes`:
    `scan_layers` compiles one block for any depth, and `remat` recomputes each block in the backward pass.
    While `scan_layers` is None, the blocks are unrolled on GPUs and scanned elsewhere.

    Args:
        make_block: takes `rngs`, and returns a module that is called as `block(tokens, noise)`.
        stochastic_depth: each block's drop probability, or the last block's, rising from 0 at the first.
    """

    def __init__(
        self,
        make_block: Callable[..., nnx.Module],
        depth: int,
        *,
        stochastic_depth: float | Sequence[float],
        rngs: nnx.Rngs,
    ):
        if not isinstance(stochastic_depth, Sequence):
            stochastic_depth = np.linspace(0, stochastic_depth, depth).tolist()
        self.depth = depth
        self.drop_rates = tuple(map(float, stochastic_depth))
        self.scan_layers: bool | None = None
        self.remat = False
        keys = jax.random.split(rngs.params(), depth)
        self.stacked = nnx.vmap(lambda key: make_block(rngs=nnx.Rngs(key)))(keys)
        if nnx.state(self.stacked, nnx.BatchStat):
            raise UserError(
                f"{type(self.stacked).__name__} holds batch statistics, which a BlockStack cannot update. "
                "Use a LayerNorm, or keep the blocks in an nnx.List."
            )

    def __call__(self, tokens: jax.Array, noise: Noise, **last_block_options: Any) -> jax.Array:
        """Calls `block(tokens, noise)` on each block in turn; the last also gets `last_block_options`."""
        if is_capturing(self) or unrolls_layers(self.scan_layers):
            return self._unroll()(tokens, noise, **last_block_options)
        return self._run_scanned(tokens, noise, **last_block_options)

    def __len__(self) -> int:
        return self.depth

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(self.depth))

    def __getitem__(self, index: int) -> Any:
        position = self._position(index)
        # Not `nnx.split`: while an `nnx.List` is being captured, Flax cannot sort its state.
        graph, variables = nnx.graph.flatten(self.stacked)
        # The captured variables are shared and not sliced, so every block appends to the same record.
        leaves = [leaf if _CAPTURED(path, leaf) else _take(leaf, position) for path, leaf in variables]
        return nnx.merge(graph, leaves)

    def __setitem__(self, index: int, block: nnx.Module) -> None:
        position = self._position(index)
        if _layer_types(block) != _layer_types(self.stacked):
            raise UserError("The blocks of a stack differ only in their weights, not in their layers.")
        updated = jax.tree.map(
            lambda stacked, new: jnp.asarray(stacked).at[position].set(new),
            nnx.state(self.stacked),
            nnx.state(block),
        )
        nnx.update(self.stacked, updated)

    def keep_first(self, count: int) -> None:
        """Drops the later blocks, in place."""
        graph, weights = nnx.split(self.stacked)
        self.stacked = nnx.merge(graph, _take(weights, slice(count)))
        self.depth = count
        self.drop_rates = self.drop_rates[:count]

    def unstacked(self) -> list[Any]:
        """A copy of each block, as a module of its own."""
        return list(self)

    def unrolled(self) -> Callable[..., jax.Array]:
        """The same function without a loop. The weights are taken apart here, once for all of its calls."""
        return self._unroll()

    def _position(self, index: int) -> int:
        """JAX would clamp an index that is out of range."""
        if not -self.depth <= operator.index(index) < self.depth:
            raise IndexError(f"A stack of {self.depth} blocks has no block {index}.")
        return index % self.depth

    def _run_scanned(self, tokens: jax.Array, noise: Noise, **last_block_options: Any) -> jax.Array:
        layers = (nnx.state(self.stacked), self._noise_per_block(noise))
        run = self._block_function(in_loop=True)
        num_scanned = self.depth - 1 if last_block_options else self.depth
        if noise.key is None:
            # Indexing in the loop spares a copy of the scanned blocks' weights, but has a costly gradient.
            tokens = jax.lax.fori_loop(
                0, num_scanned, lambda index, tokens: run(tokens, *_take(layers, index)), tokens
            )
        else:
            scanned = _take(layers, slice(num_scanned))
            tokens, _ = jax.lax.scan(lambda tokens, layer: (run(tokens, *layer), None), tokens, scanned)
        if last_block_options:
            tokens = self._block_function(**last_block_options)(tokens, *_take(layers, -1))
        return tokens

    def _unroll(self) -> Callable[..., jax.Array]:
        # The result is a pytree, because `nnx.tabulate` jits every public method, and so `unrolled`.
        if is_capturing(self):
            return jax.tree_util.Partial(self._run_capturing)
        run_block = jax.jit(self._block_function())  # Traced once for all the blocks.

        def run_all(
            blocks: list[nnx.State], tokens: jax.Array, noise: Noise, **last_block_options: Any
        ) -> jax.Array:
            noises = self._noise_per_block(noise)
            for index, weights in enumerate(blocks):
                has_options = last_block_options and index == self.depth - 1
                run = self._block_function(**last_block_options) if has_options else run_block
                tokens = run(tokens, weights, _take(noises, index))
            return tokens

        # One split per weight: its gradient is a concatenation, where indexing would pad and add.
        leaves, structure = jax.tree.flatten(nnx.state(self.stacked))
        leaves_per_block = zip(*map(jnp.unstack, leaves), strict=True)
        blocks = [jax.tree.unflatten(structure, block_leaves) for block_leaves in leaves_per_block]
        return jax.tree_util.Partial(run_all, blocks)

    def _run_capturing(self, tokens: jax.Array, noise: Noise, **last_block_options: Any) -> jax.Array:
        """Plain calls, since sown values could not leave a scan, a jit or a remat."""
        noises = self._noise_per_block(noise)
        for index, block in enumerate(self):
            options = last_block_options if index == self.depth - 1 else {}
            tokens = constrain_batch(block(tokens, _take(noises, index), **options))
        return tokens

    def _block_function(self, *, in_loop: bool = False, **options: Any) -> Callable[..., jax.Array]:
        """(tokens, one block's weights, its noise) to tokens."""
        graph = nnx.graphdef(self.stacked)

        def run(tokens: jax.Array, weights: nnx.State, noise: Noise) -> jax.Array:
            block = nnx.merge(graph, weights)
            return constrain_batch(block(tokens, noise, **options))

        if self.remat:
            return jax.checkpoint(run, prevent_cse=not in_loop)
        return run

    def _noise_per_block(self, noise: Noise) -> Noise:
        """The same noise, with a leading axis of blocks on each of its arrays."""
        self._require_key(noise.key, noise.dropout_rate, noise.attention_dropout_rate, *self.drop_rates)
        if noise.key is None:
            return noise
        keys = jax.random.split(noise.key, self.depth)
        drop_rates = jnp.array(self.drop_rates) if any(self.drop_rates) else None
        kept = noise.kept_tokens
        if kept is not None:
            kept = jnp.broadcast_to(kept, (self.depth, *kept.shape))
        return dataclasses.replace(noise, key=keys, branch_drop_rate=drop_rates, kept_tokens=kept)


def _take(stacked: Any, index: Any) -> Any:
    return jax.tree.map(operator.itemgetter(index), stacked)


def _layer_types(module: nnx.Module) -> dict[Any, type]:
    return {path: type(layer) for path, layer in nnx.iter_modules(module)}
