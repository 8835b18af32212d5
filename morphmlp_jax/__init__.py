"""MorphMLP for video and images, with a converter for the official checkpoints."""

from morphmlp_jax.converting.converter import convert, from_pretrained
from morphmlp_jax.model import MorphMLP

__all__ = ["MorphMLP", "convert", "from_pretrained"]
