"""The transformer block of all four models (equations 2 to 6), and its attention (equation 7)."""

from typing import ClassVar

import jax
from flax import nnx

from vidjax.errors import UserError
from vidjax.layers import MlpBranch, Noise, TransformerShape, attention
from vidjax.layers.transformer import Mlp, SelfAttention
from vivit_jax.factorised import AttentionStep, Factorisation
from vivit_jax.parts import Part, part_class
from vivit_jax.tokens import TokenGrid


class Attention(SelfAttention):
    """MSA(LN(z)), with the layers `norm`, `qkv` and `out`. The block adds the residual.

    Override `heads` to change the queries, keys or values, and `attend` to change how they combine.
    Both work in every variant.

    Attributes:
        allows_dropped_tokens: whether a subclass may train with `tube_dropping`. One that uses its tokens'
            places must then take them from `heads_of_kept` or `noise.kept_tokens`.
    """

    allows_dropped_tokens: ClassVar[bool] = False

    def __init__(
        self, *, shape: TransformerShape, grid: TokenGrid, factorisation: Factorisation, rngs: nnx.Rngs
    ):
        super().__init__(shape, rngs=rngs)
        self.grid = grid
        self.factorisation = factorisation

    def mix(self, query: jax.Array, key: jax.Array, value: jax.Array, noise: Noise) -> jax.Array:
        return self.factorisation(self.attend, query, key, value, noise)

    def attend(self, query: jax.Array, key: jax.Array, value: jax.Array, noise: Noise) -> jax.Array:
        """Equation 7, softmax(Q K^T / sqrt(d)) V, along the N of [B, ..., N, heads, d].

        N is space, time or both, as the variant says. Model 4 calls it on each half of the heads.
        """
        return attention(query, key, value, noise)


class Block(nnx.Module):
    """One attention, or two in Model 3, and then the MLP. Each is a residual branch.

    Attributes:
        branch_names: the attributes that hold the branches, in the order in which they run.
    """

    def __init__(
        self,
        *,
        shape: TransformerShape,
        grid: TokenGrid,
        steps: tuple[AttentionStep, ...],
        attention: Part,
        mlp: Part = Mlp,
        rngs: nnx.Rngs,
    ):
        if issubclass(part_class("mlp", mlp, Mlp), MlpBranch):
            raise UserError("MlpBranch adds its own residual, and so does the block. Use vivit_jax.Mlp.")
        self.steps = steps
        self.branch_names = (*(step.name for step in steps), "mlp")
        # By name, so that a seed gives the same weights whichever attention runs first.
        for step in sorted(steps, key=lambda step: step.name):
            layer = attention(shape=shape, grid=grid, factorisation=step.factorisation, rngs=rngs)
            setattr(self, step.name, layer)
        self.mlp = mlp(shape=shape, rngs=rngs)

    def __call__(self, tokens: jax.Array, noise: Noise, first_only: bool = False) -> jax.Array:
        """Maps [B, ..., N, D] to the same. Only a stock block is ever asked for `first_only`."""
        if first_only:
            return self._first_token(tokens, noise)
        for step in self.steps:
            tokens = self.run_branch(step.name, tokens, noise.at(step.noise_site))  # Equations 2, 4 and 5.
        return self.run_branch("mlp", tokens, noise.at("mlp"))  # Equations 3 and 6.

    def run_branch(self, name: str, tokens: jax.Array, noise: Noise) -> jax.Array:
        """Adds a branch's update to its input, unless stochastic depth drops it."""
        return tokens + noise.drop_branch(self.update(name, tokens, noise))

    def update(self, name: str, tokens: jax.Array, noise: Noise) -> jax.Array:
        """What the branch `name` adds to the tokens."""
        return getattr(self, name)(tokens, noise)

    def _first_token(self, tokens: jax.Array, noise: Noise) -> jax.Array:
        """The first token's output [B, ..., 1, D], without the cost of the others'."""
        (step,) = self.steps
        attention_noise = noise.at(step.noise_site)
        update = getattr(self, step.name)(tokens, attention_noise, first_only=True)
        first = tokens[..., :1, :] + attention_noise.drop_branch(update)
        return self.run_branch("mlp", first, noise.at("mlp"))


def is_stock(block: nnx.Module) -> bool:
    """Whether a block and all of its branches are the paper's."""
    if type(block) is not Block:
        return False
    attentions_are_stock = all(type(getattr(block, step.name)) is Attention for step in block.steps)
    return attentions_are_stock and type(block.mlp) is Mlp
