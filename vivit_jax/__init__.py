"""ViViT in its four variants, its replaceable parts, and converters for public ViT and ViViT checkpoints."""

from vidjax.layers.transformer import Mlp
from vivit_jax import export, video_parts
from vivit_jax.block import Attention, Block
from vivit_jax.converting.converter import convert, from_pretrained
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
    "Attention",
    "BeforeBlocks",
    "Block",
    "ClassTokenPool",
    "LearnedPositions",
    "MaxPool",
    "MeanPool",
    "Mlp",
    "Pool",
    "Positions",
    "SumPool",
    "TokenGrid",
    "ViViT",
    "convert",
    "from_pretrained",
]
__all__ += video_parts.__all__
