"""Layers that the models share. `kernels` holds every per-platform implementation.

Weights are float32. A layer computes in the dtype of its input, so one cast of the batch selects bfloat16.
Float32 inputs are multiplied in float32 on accelerators too.
"""

from vidjax.layers.attention import attention, plain_attention
from vidjax.layers.basic import Dense, Gelu, LayerNorm, gelu, unit_length
from vidjax.layers.batch_axis import constrain_batch, per_shard
from vidjax.layers.batch_norm import BatchNorm
from vidjax.layers.convolution import Conv3d, conv3d, max_pool
from vidjax.layers.embeddings import TubeletEmbedding, as_clips
from vidjax.layers.kernels.platforms import portable
from vidjax.layers.matmuls import matmul
from vidjax.layers.noise import Noise, StochasticModule
from vidjax.layers.stack import BlockStack, is_capturing
from vidjax.layers.transformer import (
    AttentionBranch,
    AttentionPattern,
    Mlp,
    MlpBranch,
    SelfAttention,
    TransformerBlock,
    TransformerShape,
)

__all__ = [
    "AttentionBranch",
    "AttentionPattern",
    "BatchNorm",
    "BlockStack",
    "Conv3d",
    "Dense",
    "Gelu",
    "LayerNorm",
    "Mlp",
    "MlpBranch",
    "Noise",
    "SelfAttention",
    "StochasticModule",
    "TransformerBlock",
    "TransformerShape",
    "TubeletEmbedding",
    "as_clips",
    "attention",
    "constrain_batch",
    "conv3d",
    "gelu",
    "is_capturing",
    "matmul",
    "max_pool",
    "per_shard",
    "plain_attention",
    "portable",
    "unit_length",
]
