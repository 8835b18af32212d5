"""Dropout and stochastic depth, driven by an explicit key so that training has no random state."""

import dataclasses
import zlib

import jax
import jax.numpy as jnp
from flax import nnx, struct

from vidjax.errors import UserError
from vidjax.layers.tabulating import let_tabulate_print_any_pytree


@struct.dataclass
class Noise:
    """The randomness of one layer. With no key, as in evaluation, nothing is dropped."""

    key: jax.Array | None = None
    branch_drop_rate: jax.Array | None = None  # Traced, because it differs between scanned layers.
    kept_tokens: jax.Array | None = None  # If tokens were dropped: the others' indices [B, kept] among all.
    dropout_rate: float = struct.field(pytree_node=False, default=0.0)
    attention_dropout_rate: float = struct.field(pytree_node=False, default=0.0)

    def at(self, site: str) -> "Noise":
        """Independent noise for a named place in the layer."""
        if self.key is None:
            return self
        return dataclasses.replace(self, key=jax.random.fold_in(self.key, zlib.crc32(site.encode())))

    @property
    def drops_attention(self) -> bool:
        return self.key is not None and self.attention_dropout_rate > 0

    def dropout(self, values: jax.Array) -> jax.Array:
        return self._drop(values, self.dropout_rate)

    def attention_dropout(self, weights: jax.Array) -> jax.Array:
        return self._drop(weights, self.attention_dropout_rate)

    def drop_branch(self, branch: jax.Array, *, rescale: bool = False) -> jax.Array:
        """Stochastic depth: zeroes whole examples of [B, ...]. Scenic leaves the survivors as they are."""
        if self.key is None or self.branch_drop_rate is None:
            return branch
        mask_shape = (len(branch),) + (1,) * (branch.ndim - 1)
        is_dropped = jax.random.bernoulli(self.key, self.branch_drop_rate, mask_shape)
        if rescale:
            branch = branch / (1 - self.branch_drop_rate).astype(branch.dtype)
        return jnp.where(is_dropped, 0, branch)

    def _drop(self, values: jax.Array, rate: float) -> jax.Array:
        if self.key is None or rate == 0:
            return values
        is_dropped = jax.random.bernoulli(self.key, rate, values.shape)
        return jnp.where(is_dropped, 0, values / (1 - rate))


NO_NOISE = Noise()

let_tabulate_print_any_pytree()


class StochasticModule(nnx.Module):
    """A module that drops values at random when it is given a key.

    It holds no random state, so after `model.train()` it asks for a key rather than drop nothing.
    """

    # Flax's `train` sets this to False, and `eval` to True.
    deterministic: bool | None = None

    def _require_key(self, key: jax.Array | None, *rates: float) -> None:
        """Call this with the probabilities of everything that the module drops."""
        if self.deterministic is False and key is None and any(rates):
            raise UserError(
                "After model.train(), dropout and stochastic depth need a random key. Call "
                "model(inputs, key=jax.random.key(step)), or call model.eval() to turn them off."
            )
