"""Dropout and stochastic depth, driven by an explicit key so that training has no random state."""

import dataclasses
import zlib

import jax
import jax.numpy as jnp
from flax import struct


@struct.dataclass
class Noise:
    """The randomness of one layer. With no key, as in evaluation, nothing is dropped."""

    key: jax.Array | None = None
    branch_drop_rate: jax.Array | None = None  # Traced, because it differs between scanned layers.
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
        shape = (len(branch),) + (1,) * (branch.ndim - 1)
        kept = branch / (1 - self.branch_drop_rate).astype(branch.dtype) if rescale else branch
        return jnp.where(jax.random.bernoulli(self.key, self.branch_drop_rate, shape), 0, kept)

    def _drop(self, values: jax.Array, rate: float) -> jax.Array:
        if self.key is None or rate == 0:
            return values
        return jnp.where(jax.random.bernoulli(self.key, rate, values.shape), 0, values / (1 - rate))


NO_NOISE = Noise()
