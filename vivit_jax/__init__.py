"""ViViT in its four variants, with converters for public ViT and ViViT checkpoints."""

from vivit_jax.converting.converter import convert, from_pretrained
from vivit_jax.model import ViViT
from vivit_jax.sizes import SIZES

__all__ = ["SIZES", "ViViT", "convert", "from_pretrained"]
