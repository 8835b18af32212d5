"""The pre-norm transformer block. Tokens are [B, ..., N, D], and attention runs along N."""

import dataclasses
from collections.abc import Callable

import einops
import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.errors import UserError, check_choice
from vidjax.layers.attention import attention
from vidjax.layers.basic import Dense, Gelu, LayerNorm, gelu
from vidjax.layers.noise import Noise

# Decides which tokens meet: takes query, key and value [B, ..., N, heads, d] and the noise.
AttentionPattern = Callable[[jax.Array, jax.Array, jax.Array, Noise], jax.Array]


@dataclasses.dataclass(frozen=True)
class TransformerShape:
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


class AttentionBranch(nnx.Module):
    """LayerNorm, then multi-head self-attention, added to its input."""

    def __init__(self, shape: TransformerShape, *, rngs: nnx.Rngs):
        # Equal to Xavier uniform on each of the three square matrices that `qkv` holds side by side.
        square_xavier = nnx.initializers.variance_scaling(1.0, "fan_in", "uniform")
        self.num_heads = shape.num_heads
        self.norm = LayerNorm(shape.width, epsilon=shape.norm_epsilon, rngs=rngs)
        self.qkv = Dense(shape.width, 3 * shape.width, kernel_init=square_xavier, rngs=rngs)
        self.out = Dense(shape.width, shape.width, kernel_init=square_xavier, rngs=rngs)

    def __call__(
        self, tokens: jax.Array, noise: Noise, pattern: AttentionPattern = attention, first_only: bool = False
    ) -> jax.Array:
        """With `first_only`, returns [B, ..., 1, D]: the first token, having attended to all."""
        query, key, value = self.heads(tokens)
        if first_only:
            tokens, query = tokens[..., :1, :], query[..., :1, :, :]
        attended = pattern(query, key, value, noise.at("weights"))
        branch = noise.at("out").dropout(self.out(attended.reshape(tokens.shape)))
        return tokens + noise.drop_branch(branch)

    def heads(self, tokens: jax.Array) -> list[jax.Array]:
        """Query, key and value, each [B, ..., N, heads, d]."""
        parts = jnp.split(self.qkv(self.norm(tokens)), 3, axis=-1)
        return [einops.rearrange(part, "... (h d) -> ... h d", h=self.num_heads) for part in parts]


class MlpBranch(nnx.Module):
    """LayerNorm, then Dense, GELU and Dense, added to its input."""

    def __init__(self, shape: TransformerShape, *, rngs: nnx.Rngs):
        def dense(inputs: int, outputs: int) -> Dense:
            kernel_init, bias_init = nnx.initializers.xavier_uniform(), nnx.initializers.normal(1e-6)
            return Dense(inputs, outputs, kernel_init=kernel_init, bias_init=bias_init, rngs=rngs)

        self.gelu = shape.gelu
        self.norm = LayerNorm(shape.width, epsilon=shape.norm_epsilon, rngs=rngs)
        self.hidden = dense(shape.width, shape.mlp_width)
        self.out = dense(shape.mlp_width, shape.width)

    def __call__(self, tokens: jax.Array, noise: Noise) -> jax.Array:
        hidden = gelu(self.hidden(self.norm(tokens)), self.gelu)
        branch = noise.at("out").dropout(self.out(noise.at("hidden").dropout(hidden)))
        return tokens + noise.drop_branch(branch)


class TransformerBlock(nnx.Module):
    def __init__(self, shape: TransformerShape, pattern: AttentionPattern = attention, *, rngs: nnx.Rngs):
        self.pattern = pattern
        self.attention = AttentionBranch(shape, rngs=rngs)
        self.mlp = MlpBranch(shape, rngs=rngs)

    def __call__(self, tokens: jax.Array, noise: Noise, first_only: bool = False) -> jax.Array:
        tokens = self.attention(tokens, noise.at("attention"), self.pattern, first_only)
        return self.mlp(tokens, noise.at("mlp"))

    def attentions(self) -> dict[str, tuple[AttentionBranch, AttentionPattern]]:
        """What comes before the MLP, in order."""
        return {"attention": (self.attention, self.pattern)}
