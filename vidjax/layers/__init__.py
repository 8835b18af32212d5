"""Layers that the models share. Every choice of backend is made here.

Weights are float32. A layer computes in the dtype of its input, so one cast of the batch selects bfloat16.
Float32 inputs are multiplied in float32 on accelerators too.
"""

from vidjax.layers.attention import attention
from vidjax.layers.basic import Dense, Gelu, LayerNorm, gelu, unit_length
from vidjax.layers.batch_axis import constrain_batch, per_shard
from vidjax.layers.batch_norm import BatchNorm
from vidjax.layers.convolution import Conv3d, conv3d, max_pool
from vidjax.layers.embeddings import TubeletEmbedding, as_clips
from vidjax.layers.noise import Noise
from vidjax.layers.products import matmul
from vidjax.layers.stack import BlockStack
from vidjax.layers.transformer import (
    AttentionBranch,
    AttentionPattern,
    MlpBranch,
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
    "MlpBranch",
    "Noise",
    "TransformerBlock",
    "TransformerShape",
    "TubeletEmbedding",
    "as_clips",
    "attention",
    "constrain_batch",
    "conv3d",
    "gelu",
    "matmul",
    "max_pool",
    "per_shard",
    "unit_length",
]
