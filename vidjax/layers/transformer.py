"""The pre-norm transformer block. Tokens are [B, ..., N, D], and attention runs along N."""

import dataclasses
import functools
from collections.abc import Callable

import einops
import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.errors import UserError, check_choice
from vidjax.layers.attention import attention
from vidjax.layers.basic import Dense, Gelu, LayerNorm, gelu
from vidjax.layers.noise import Noise

# Maps query, key and value [B, ..., N, heads, d], and the noise, to the attended values.
type AttentionPattern = Callable[[jax.Array, jax.Array, jax.Array, Noise], jax.Array]


@dataclasses.dataclass(frozen=True)
class TransformerShape:
    """The sizes and numerics that all blocks of one transformer have in common."""

    width: int
    depth: int
    num_heads: int
    mlp_width: int
    gelu: Gelu = "tanh"
    norm_epsilon: float = 1e-6

    def __post_init__(self) -> None:
        check_choice("gelu", self.gelu, Gelu)
        for field in ("width", "depth", "num_heads", "mlp_width", "norm_epsilon"):
            if getattr(self, field) <= 0:
                raise UserError(f"{field} must be positive, not {getattr(self, field)}.")
        if self.width % self.num_heads:
            raise UserError(f"num_heads={self.num_heads} does not divide width={self.width}.")


class SelfAttention(nnx.Module):
    """LayerNorm, then multi-head self-attention. It returns the update, without the residual."""

    def __init__(self, shape: TransformerShape, *, rngs: nnx.Rngs):
        # Equal to Xavier uniform on each of the three square matrices that `qkv` holds side by side.
        square_xavier = nnx.initializers.variance_scaling(1.0, "fan_in", "uniform")
        self.num_heads = shape.num_heads
        self.norm = LayerNorm(shape.width, epsilon=shape.norm_epsilon, rngs=rngs)
        self.qkv = Dense(shape.width, 3 * shape.width, kernel_init=square_xavier, rngs=rngs)
        self.out = Dense(shape.width, shape.width, kernel_init=square_xavier, rngs=rngs)

    def __call__(self, tokens: jax.Array, noise: Noise, first_only: bool = False) -> jax.Array:
        """Maps [B, ..., N, D] to the same, or with `first_only` to the first token's [B, ..., 1, D]."""
        if noise.kept_tokens is None:
            query, key, value = self.heads(tokens)
        else:
            query, key, value = self.heads_of_kept(tokens, noise.kept_tokens)
        if first_only:
            query = query[..., :1, :, :]
        attended = self.mix(query, key, value, noise.at("weights"))
        joined = einops.rearrange(attended, "... heads d -> ... (heads d)")
        return noise.at("out").dropout(self.out(joined))

    def heads(self, tokens: jax.Array) -> list[jax.Array]:
        """Query, key and value, each [B, ..., N, heads, d]."""
        projections = jnp.split(self.qkv(self.norm(tokens)), 3, axis=-1)
        return [
            einops.rearrange(projection, "... (heads d) -> ... heads d", heads=self.num_heads)
            for projection in projections
        ]

    def heads_of_kept(self, tokens: jax.Array, kept: jax.Array) -> list[jax.Array]:
        """`heads`, after other tokens were dropped. `kept` [B, N] has these tokens' original indices."""
        return self.heads(tokens)

    def mix(self, query: jax.Array, key: jax.Array, value: jax.Array, noise: Noise) -> jax.Array:
        """Each query's weighted sum of the values, [B, ..., N, heads, d]."""
        return attention(query, key, value, noise)


class Mlp(nnx.Module):
    """LayerNorm, then Dense, GELU and Dense. It returns the update, without the residual."""

    def __init__(self, shape: TransformerShape, *, rngs: nnx.Rngs):
        dense = functools.partial(
            Dense,
            kernel_init=nnx.initializers.xavier_uniform(),
            bias_init=nnx.initializers.normal(1e-6),
            rngs=rngs,
        )
        self.gelu = shape.gelu
        self.norm = LayerNorm(shape.width, epsilon=shape.norm_epsilon, rngs=rngs)
        self.hidden = dense(shape.width, shape.mlp_width)
        self.out = dense(shape.mlp_width, shape.width)

    def __call__(self, tokens: jax.Array, noise: Noise) -> jax.Array:
        hidden = self.activate(self.hidden(self.norm(tokens)))
        hidden = noise.at("hidden").dropout(hidden)
        return noise.at("out").dropout(self.out(hidden))

    def activate(self, hidden: jax.Array) -> jax.Array:
        return gelu(hidden, self.gelu)


class AttentionBranch(SelfAttention):
    """Self-attention added to its input."""

    def __call__(self, tokens: jax.Array, noise: Noise, first_only: bool = False) -> jax.Array:
        update = super().__call__(tokens, noise, first_only)
        if first_only:
            tokens = tokens[..., :1, :]
        return tokens + noise.drop_branch(update)


class MlpBranch(Mlp):
    """The MLP added to its input."""

    def __call__(self, tokens: jax.Array, noise: Noise) -> jax.Array:
        return tokens + noise.drop_branch(super().__call__(tokens, noise))


class TransformerBlock(nnx.Module):
    """Self-attention, then the MLP, each added to its input."""

    def __init__(self, shape: TransformerShape, *, rngs: nnx.Rngs):
        self.attention = AttentionBranch(shape, rngs=rngs)
        self.mlp = MlpBranch(shape, rngs=rngs)

    def __call__(self, tokens: jax.Array, noise: Noise, first_only: bool = False) -> jax.Array:
        tokens = self.attention(tokens, noise.at("attention"), first_only)
        return self.mlp(tokens, noise.at("mlp"))
