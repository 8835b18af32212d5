"""The poolings of pretrained image transformers."""

from typing import Literal

import einops
import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.errors import check_choice
from vidjax.layers import Dense, LayerNorm, Mlp, Noise, TransformerShape, attention
from vivit_jax.parts import Part, part_class
from vivit_jax.pooling import Pool

Reduction = Literal["mean", "max", "mean_and_max"]
NormPlace = Literal["before", "after", "none"]


class PatchPool(Pool):
    """Reduces the patch tokens alone.

    Args:
        reduction: "mean_and_max" is the average of those two.
        norm: whether the final LayerNorm comes before the pooling, after it or not at all.
        class_token: the blocks have a class token, which the pooling leaves out.
    """

    def __init__(
        self,
        *,
        reduction: Reduction = "mean",
        norm: NormPlace = "after",
        class_token: bool = False,
        shape: TransformerShape,
        rngs: nnx.Rngs,
    ):
        check_choice("reduction", reduction, Reduction)
        check_choice("norm", norm, NormPlace)
        self.reduction = reduction
        self.uses_class_token = class_token
        self.uses_final_norm = norm == "before"
        self.norm = LayerNorm(shape.width, epsilon=shape.norm_epsilon, rngs=rngs) if norm == "after" else None

    def __call__(self, tokens: jax.Array) -> jax.Array:
        patches = self.unpooled(tokens)
        if self.reduction == "mean":
            pooled = patches.mean(axis=-2)
        elif self.reduction == "max":
            pooled = patches.max(axis=-2)
        else:
            pooled = (patches.mean(axis=-2) + patches.max(axis=-2)) / 2
        return pooled if self.norm is None else self.norm(pooled)


class ClassAndMeanPool(Pool):
    """The class token beside the mean of the patches, [B, 2 D], which DINOv2's classifiers read."""

    uses_class_token = True
    width_factor = 2

    def __call__(self, tokens: jax.Array) -> jax.Array:
        return jnp.concatenate([tokens[..., 0, :], tokens[..., 1:, :].mean(axis=-2)], axis=-1)

    def unpooled(self, tokens: jax.Array) -> jax.Array:
        """The class token beside each patch, so that their mean is the pooled features."""
        patches = super().unpooled(tokens)
        return jnp.concatenate([jnp.broadcast_to(tokens[..., :1, :], patches.shape), patches], axis=-1)


class LatentAttentionPool(Pool):
    """One learned query attends to the patches, and a residual MLP follows. This is SigLIP's MAP head.

    Args:
        class_token: the blocks have a class token, which the pooling leaves out.
    """

    def __init__(
        self, *, mlp: Part = Mlp, class_token: bool = False, shape: TransformerShape, rngs: nnx.Rngs
    ):
        part_class("mlp", mlp, Mlp)
        self.uses_class_token = class_token
        self.num_heads = shape.num_heads
        self.latent = nnx.Param(nnx.initializers.normal(shape.width**-0.5)(rngs.params(), (shape.width,)))
        self.query = Dense(shape.width, shape.width, rngs=rngs)
        self.key_value = Dense(shape.width, 2 * shape.width, rngs=rngs)
        self.out = Dense(shape.width, shape.width, rngs=rngs)
        self.mlp = mlp(shape=shape, rngs=rngs)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        patches = self.unpooled(tokens)
        latent = jnp.broadcast_to(self.latent[...].astype(tokens.dtype), patches[..., :1, :].shape)
        projections = (self.query(latent), *jnp.split(self.key_value(patches), 2, axis=-1))
        query, key, value = (
            einops.rearrange(projection, "... (heads d) -> ... heads d", heads=self.num_heads)
            for projection in projections
        )
        pooled = self.out(einops.rearrange(attention(query, key, value), "... 1 heads d -> ... (heads d)"))
        return pooled + self.mlp(pooled, Noise())
