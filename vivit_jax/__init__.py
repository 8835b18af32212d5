"""ViViT in its four variants, its replaceable parts, and converters for public ViT and ViViT checkpoints."""

from vidjax.layers.transformer import Mlp
from vivit_jax import export, video_parts
from vivit_jax.block import Attention, Block
from vivit_jax.converting.converter import convert, from_pretrained
from vivit_jax.image_parts.before_blocks import NormBeforeBlocks, Registers
from vivit_jax.image_parts.layer_scale import LayerScaleBlock
from vivit_jax.image_parts.mlps import ActivationMlp, GatedMlp
from vivit_jax.image_parts.pooling import ClassAndMeanPool, LatentAttentionPool, PatchPool
from vivit_jax.image_parts.rotary import SpatialRotaryAttention, TimePositions
from vivit_jax.model import ViViT
from vivit_jax.pooling import ClassTokenPool, MaxPool, MeanPool, Pool, SumPool
from vivit_jax.positions import LearnedPositions, Positions
from vivit_jax.sizes import SIZES
from vivit_jax.tokens import BeforeBlocks, TokenGrid
from vivit_jax.video_parts import *  # noqa: F403

# Set here because the export builds on the converter, which builds on the model.
ViViT.write_transformers = export.write_transformers

__all__ = [
    "SIZES",
    "ActivationMlp",
    "Attention",
    "BeforeBlocks",
    "Block",
    "ClassAndMeanPool",
    "ClassTokenPool",
    "GatedMlp",
    "LatentAttentionPool",
    "LayerScaleBlock",
    "LearnedPositions",
    "MaxPool",
    "MeanPool",
    "Mlp",
    "NormBeforeBlocks",
    "PatchPool",
    "Pool",
    "Positions",
    "Registers",
    "SpatialRotaryAttention",
    "SumPool",
    "TimePositions",
    "TokenGrid",
    "ViViT",
    "convert",
    "from_pretrained",
]
__all__ += video_parts.__all__
