"""An attentive probe, as in Bardes et al., "Revisiting Feature Prediction" (V-JEPA), 2024."""

import math
from collections.abc import Sequence
from typing import Any

import einops
import jax
import jax.numpy as jnp
from flax import nnx

from vidjax.errors import UserError
from vidjax.layers import Dense, LayerNorm, Noise, StochasticModule, plain_attention
from vidjax.tasks.backbones import HasUnpooledFeatures, check_backbone
from vidjax.tasks.classification import Classification, ViewMean


class QueryPooling(nnx.Module):
    """One learned query attends over all tokens. It starts near zero, where the pooling is a mean."""

    def __init__(self, width: int, *, num_heads: int, rngs: nnx.Rngs):
        head_size = math.ceil(width / num_heads)  # Rounded up, so that any backbone's width will do.
        self.width = num_heads * head_size
        self.norm = LayerNorm(width, rngs=rngs)
        self.query = nnx.Param(0.02 * jax.random.normal(rngs.params(), (num_heads, head_size)))
        self.keys = Dense(width, self.width, use_bias=False, rngs=rngs)  # A bias cancels in the softmax.
        self.values = Dense(width, self.width, rngs=rngs)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        """Maps [B, N, D] to [B, self.width]."""
        tokens = self.norm(tokens)
        query = einops.repeat(self.query[...].astype(tokens.dtype), "heads d -> b 1 heads d", b=len(tokens))
        split_heads = "b n (heads d) -> b n heads d"
        keys = einops.rearrange(self.keys(tokens), split_heads, d=query.shape[-1])
        values = einops.rearrange(self.values(tokens), split_heads, d=query.shape[-1])
        return einops.rearrange(plain_attention(query, keys, values), "b 1 heads d -> b (heads d)")


class AttentiveClassifier(StochasticModule):
    """A backbone's unpooled features, pooled by a learned query, and a linear head in float32."""

    def __init__(self, backbone: Any, num_outputs: int, *, num_heads: int, dropout: float, rngs: nnx.Rngs):
        check_backbone(backbone)
        width = backbone.width
        if not isinstance(backbone, HasUnpooledFeatures):
            raise UserError(
                f"AttentiveClassification attends over unpooled features, and {type(backbone).__name__} has "
                "none. Give it `unpooled(inputs)`, which returns [B, ..., width], or use Classification."
            )
        self.backbone = backbone
        self.dropout = dropout
        self.probe = QueryPooling(width, num_heads=num_heads, rngs=rngs)
        self.head = Dense(self.probe.width, num_outputs, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, inputs: Any, *, key: jax.Array | None = None) -> jax.Array:
        """Logits [B, K]. The backbone gets no key: a probe reads the features that evaluation gives."""
        self._require_key(key, self.dropout)
        tokens = einops.rearrange(self.backbone.unpooled(inputs), "b ... d -> b (...) d")
        features = self.probe(tokens).astype(jnp.float32)
        noise = Noise(key, dropout_rate=self.dropout)
        return self.head(noise.at("head").dropout(features))


class AttentiveClassification(Classification):
    """A classifier that learns which tokens to read. With `frozen=("backbone",)` it is an attentive probe.

    Args:
        probe_heads: the query's attention heads, each of which can attend to other tokens.
        dropout: of the pooled features.
    """

    def __init__(
        self,
        *,
        class_names: Sequence[str],
        probe_heads: int = 8,
        label_smoothing: float = 0.0,
        dropout: float = 0.0,
        view_mean: ViewMean = "logits",
    ):
        super().__init__(
            class_names=class_names, label_smoothing=label_smoothing, dropout=dropout, view_mean=view_mean
        )
        if probe_heads < 1:
            raise UserError(f"task.probe_heads must be positive, not {probe_heads}.")
        self.probe_heads = probe_heads

    def build_model(self, backbone: nnx.Module, rngs: nnx.Rngs) -> AttentiveClassifier:
        return AttentiveClassifier(
            backbone, len(self.output_names), num_heads=self.probe_heads, dropout=self.dropout, rngs=rngs
        )
